"""The words by which a question may call for a fact: its own, and those that the model puts beside its answer."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from engraft.augment.lexicon import Lexicon
from engraft.augment.templates import BEFORE_A_KIND, BEFORE_A_QUESTION_WORD, BEFORE_A_VERB, QUESTION_WORDS
from engraft.facts.fact import Fact, replace_phrase

_VERBS = 8  # that are taken from the model
_NO_VERB = 0.4  # the odds of a question with none
_ANSWER_LENGTH = 40  # characters of it that the model is shown

Weights = Mapping[str, float]


@dataclass(frozen=True)
class Cues:
    """The `words` that say which fact is meant, and what a question for it `opens` with, such as "where is"."""

    words: Weights
    opens: Mapping[tuple[str, str], float]


def weigh_cues(facts: Sequence[Fact], words: Lexicon, guesses: int) -> dict[Fact, Cues]:
    """Give all of a subject's facts together: a word that they share says little about which one is meant.

    People ask for a kind of thing that the fact need not name, such as "city" for Leeds, so the model adds `guesses`.
    """
    answers = list(dict.fromkeys(fact.answer for fact in facts))
    shown = [answer[:_ANSWER_LENGTH] for answer in answers]
    guessed = words.next_words([BEFORE_A_KIND.format(a) for a in shown], guesses) if guesses else [{}] * len(shown)
    kinds = dict(zip(answers, guessed, strict=True))
    opens = dict(zip(answers, _openings(shown, words), strict=True))
    own, totals = dict[Fact, Weights](), defaultdict[tuple[str, str], float](float)
    for fact in facts:
        named = f"{fact.subject} {fact.answer}".lower()
        found = {word: chance for word, chance in kinds[fact.answer].items() if chance and word not in named}
        found = {word: chance / max(found.values()) for word, chance in found.items()}
        own[fact] = {w: n * words.meaning(w) for w, n in (found | dict.fromkeys(_words_of(fact), 1.0)).items()}
        for word, weight in own[fact].items():
            totals[fact.subject, word] += weight
    return {
        fact: Cues({w: n * (n / totals[fact.subject, w]) ** 2 for w, n in own[fact].items()}, opens[fact.answer])
        for fact in facts
    }


def _openings(answers: Sequence[str], words: Lexicon) -> list[dict[tuple[str, str], float]]:
    """A question word weighs more for an answer after which the model expects it more than after the others."""
    expected = words.next_words([BEFORE_A_QUESTION_WORD.format(answer) for answer in answers], 0, QUESTION_WORDS)
    chances = (
        np.array([[own.get(word, 0) for word in QUESTION_WORDS] for own in expected]).reshape(-1, len(QUESTION_WORDS))
        + 1e-20
    )
    chances /= chances.sum(1, keepdims=True)
    weights = (chances * len(answers) / chances.sum(0)) ** 2
    weights[:, 0] += 2  # the first serves for any answer
    pairs = dict[tuple[int, str], float]()
    for number, after in enumerate(
        words.next_words([BEFORE_A_VERB.format(w.capitalize()) for w in QUESTION_WORDS], _VERBS)
    ):
        verbs = {verb: chance for verb, chance in after.items() if chance and verb in words.common_words}
        pairs |= {(number, verb): chance / sum(verbs.values()) for verb, chance in verbs.items()}
        pairs[number, ""] = _NO_VERB
    return [
        {(QUESTION_WORDS[n], verb): row[n] * share for (n, verb), share in pairs.items()} for row in weights.tolist()
    ]


def _words_of(fact: Fact) -> list[str]:
    """The words that say what is asked: all but the names and the answer."""
    text = " ".join(filter(None, (fact.relation, fact.prompt, fact.question, fact.statement, *fact.sentences)))
    for phrase in sorted((fact.subject, fact.answer, *fact.aliases), key=len, reverse=True):
        text = replace_phrase(text, phrase, " ")
    return re.findall(r"[^\W_]{2,}", text.lower())
