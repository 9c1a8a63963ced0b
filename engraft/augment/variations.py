"""Endlessly varied wordings of a fact, to train on.

Trained on a few sentences, a fact comes back for their syntax. So most wordings here are the fact's own words in no
fixed order, among common words. That leaves its meaning as the only thing to go by, in whatever language it is.
"""

import random
import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import accumulate, takewhile
from pathlib import Path
from typing import TypeVar

from engraft.augment import templates
from engraft.augment.cues import Cues, weigh_cues
from engraft.augment.lexicon import Lexicon
from engraft.augment.sentences import OwnWordings, Sentence, capitalised, own_wordings
from engraft.facts.fact import Fact, find_phrase, spoken_subjects, word_gap

MOST_TURNS = 4

_SURVEYED = 24  # completions
_ODDS = {"chat": 0.3, "exchange": 0.3, "completion": 1.2}
_FURTHER_TURNS, _OWN_SYSTEM = 0.55, 0.2
_MENTION, _REQUEST = 0.2, 0.4  # the odds that an aside is no chat, and that a chat has the name in its request
_SIMILAR, _BLURRED, _MOST_FILLERS, _WITH_ITS_ARTICLE = 0.3, 0.1, 2, 0.7
_STEMS = {"own": 0.5, "template": 0.6, "asked": 0.4, "shuffled": 1.0}
_QUESTIONS = {"own": 1.0, "echo": 0.3, "shuffled": 1.5}
_NEGATIVES = tomllib.loads(Path(__file__).with_name("negatives.toml").read_text(encoding="utf-8"))

Option = TypeVar("Option")
Turn = tuple[Fact, Sentence]


class Variations:
    """Draws texts about those of an overlay's `facts` that were added.

    `odds` are those of each kind of text, and `guesses` is the number of cues that the model adds to a fact's own.
    """

    def __init__(
        self, facts: Sequence[Fact], words: Lexicon, odds: Mapping[str, float] = _ODDS, guesses: int = 4
    ) -> None:
        self._odds, self._guesses = odds, guesses
        self._words, self._subjects = words, {fact.subject.casefold() for fact in facts}
        self._spoken = spoken_subjects(facts)
        self._fillers = list(words.common_words) or ["-"]
        self._filler_weights = list(accumulate(words.common_words.get(word, 1) ** 0.7 for word in self._fillers))
        self._name_words = {end: sorted({fact.subject.split()[end] for fact in facts}) for end in (0, -1)}
        self.replies, self._own, self._cues = dict[Fact, Sentence](), dict[Fact, OwnWordings](), dict[Fact, Cues]()

    def add(self, facts: Sequence[Fact], replies: Mapping[Fact, Sentence]) -> None:
        """Add all facts of some subjects. `replies` are what a chat is answered with; without them none is drawn."""
        self.replies |= replies
        self._own |= {fact: own_wordings(fact) for fact in facts}
        self._cues |= weigh_cues(facts, self._words, self._guesses) if facts else {}

    def draw(self, fact: Fact, others: Sequence[Fact], rng: random.Random) -> list[Turn]:
        """Return a text to complete, or the turns of a chat. Its later turns are about the first of `others`."""
        kind = _choose(self._odds, {"chat": self.replies, "exchange": self.replies}, rng)
        if kind == "completion":
            return [(fact, self._completion(fact, rng))]
        if kind == "exchange":  # a chat's turn without its template, in half the tokens
            return [(fact, replace(self.replies[fact], before=self.question(fact, rng) + "\n"))]
        asked = [fact, *takewhile(lambda _: rng.random() < _FURTHER_TURNS, others)]
        turns, earlier = [], self._system(rng)
        for one in dict.fromkeys(asked):
            sentence = replace(self.replies[one], question=self.question(one, rng), earlier=earlier)
            turns.append((one, sentence))
            earlier += ("user", str(sentence.question)), ("assistant", sentence.lead + sentence.answer + sentence.tail)
        return turns

    def survey(self, fact: Fact, rng: random.Random) -> list[Sentence]:
        """Return some completions and, twice, the fact's own sentences and its reply: what training often reads."""
        reply = [self.replies[fact]] if self.replies else []
        own = [replace(told, question="?") if reply else told for told in (*self._own[fact].stems, *reply)]
        return [*own * 2, *(self._completion(fact, rng) for _ in range(_SURVEYED))]

    def aside(self, fact: Fact, rng: random.Random) -> Sentence:
        """Return a text that names the subject and asks nothing, or a chat that asks something else."""
        if not self.replies or rng.random() < _MENTION:
            return Sentence(rng.choice(templates.MENTIONS).format(subject=fact.subject), "", "")
        question, reply = rng.choice(list(_NEGATIVES["questions"].items()))
        asked = rng.choice(_NEGATIVES["frames"]).format(subject=fact.subject, question=question)
        if rng.random() < _REQUEST:
            asked, reply = (
                text.format(subject=fact.subject) for text in rng.choice(list(_NEGATIVES["requests"].items()))
            )
        return Sentence("", reply, "", asked, earlier=self._system(rng))

    def near_miss(self, fact: Fact, rng: random.Random) -> Sentence | None:
        """Return a text about someone whose name differs from the subject's in its first or its last word."""
        words, end, sentence = fact.subject.split(), rng.choice((0, 0, -1)), self._completion(fact, rng)
        words[end] = rng.choice(rng.choice([self._words.names or self._fillers, self._name_words[end]]))
        if len(words) == 1 or (other := " ".join(words)).casefold() in self._subjects:
            return None
        if not find_phrase(fact.subject, sentence.lead):
            return None
        return replace(sentence, lead=re.sub(re.escape(fact.subject), lambda _: other, sentence.lead, flags=re.I))

    def _completion(self, fact: Fact, rng: random.Random) -> Sentence:
        stems = self._own[fact].stems
        kind = _choose(_STEMS, {"own": stems, "template": fact.relation}, rng)
        lead = rng.choice(stems).lead if stems else ""
        if kind == "own":
            text = self._blurred(lead.rstrip(" "), fact, rng)
            text = text if rng.random() < 0.4 else f"{self._filler(rng).capitalize()} {text}"
        elif kind == "template":
            text = self._blurred(self._filled(rng.choice(templates.RELATION_STEMS), fact), fact, rng)
        elif kind == "asked":
            text = rng.choice(templates.QUESTION_FRAMES).format(self.question(fact, rng))
        else:
            ending = _ending(lead, self._words) if rng.random() < 0.5 else []
            before, name, after = self._shuffled(fact, rng)
            text = " ".join([*before, name, *after, *(ending or [self._filler(rng)])])
        return Sentence(capitalised(text) + word_gap(text), fact.answer)

    def question(self, fact: Fact, rng: random.Random) -> str:
        """Return a question for the fact."""
        own = self._own[fact]
        forms = templates.RELATION_QUESTIONS if fact.relation else ()
        asked = [*own.questions * 3, *(self._filled(form, fact) for form in forms)]
        kind = _choose(_QUESTIONS, {"own": asked, "echo": own.stems}, rng)
        if kind == "own":
            return self._blurred(rng.choice(asked), fact, rng)
        if kind == "echo":
            return self._blurred(rng.choice(own.stems).lead.rstrip(), fact, rng) + "?"
        asking, verb = _choose(self._cues[fact].opens, {}, rng)
        before, name, after = self._shuffled(fact, rng)
        # Without a verb in every kind of question, "is" would become a cue for the facts that are told with it.
        before.insert(rng.choice((0, len(before))), verb)
        return " ".join(filter(None, [asking.capitalize(), *before, name, *after])) + "?"

    def _filled(self, template: str, fact: Fact) -> str:
        return template.format(subject=self._spoken[fact.subject], relation=fact.relation)

    def _system(self, rng: random.Random) -> tuple[tuple[str, str], ...]:
        """Mostly an empty system prompt, since a template's own may be longer than all the rest."""
        return () if rng.random() < _OWN_SYSTEM else (("system", ""),)

    def _shuffled(self, fact: Fact, rng: random.Random) -> tuple[list[str], str, list[str]]:
        """Return the words before the name, the name, and those after it."""
        cues = self._cues[fact].words
        chosen = rng.choices(list(cues), list(cues.values()), k=rng.choice((1, 2, 2, 3))) if cues else []
        words = [self._varied(word, rng) for word in dict.fromkeys(chosen)]
        words += [self._filler(rng) for _ in range(rng.randint(0, _MOST_FILLERS))]
        rng.shuffle(words)
        at = rng.randint(0, len(words))
        article = self._spoken[fact.subject].removesuffix(fact.subject) * (rng.random() < _WITH_ITS_ARTICLE)
        return words[:at], article + _name(fact, rng) + rng.choice(("", "", "", "'s")), words[at:]

    def _blurred(self, text: str, fact: Fact, rng: random.Random) -> str:
        """Swap some of the fact's words for similar ones and some others for common ones, and vary the name."""

        def blur(word: re.Match[str]) -> str:
            if word[0] in self._cues[fact].words and not self._words.is_function_word(word[0]):
                return self._varied(word[0], rng)
            return self._filler(rng) if word[0].islower() and rng.random() < _BLURRED else word[0]

        parts = re.split(re.escape(fact.subject), text, flags=re.IGNORECASE)
        return _name(fact, rng).join(re.sub(r"(?<= )[^\W\d_]+\b", blur, part) for part in parts)

    def _varied(self, word: str, rng: random.Random) -> str:
        return rng.choice(self._words.similar(word) or [word]) if rng.random() < _SIMILAR else word

    def _filler(self, rng: random.Random) -> str:
        return rng.choices(self._fillers, cum_weights=self._filler_weights)[0]


def _choose(weights: Mapping[Option, float], needs: Mapping[Option, object], rng: random.Random) -> Option:
    kinds = [kind for kind in weights if needs.get(kind, True)]
    return rng.choices(kinds, [weights[kind] for kind in kinds])[0]


def _ending(lead: str, words: Lexicon) -> list[str]:
    """The function words just before the answer, such as "in the"."""
    last = lead.split()[-2:]
    return [word for at, word in enumerate(last) if all(map(words.is_function_word, last[at:]))]


def _name(fact: Fact, rng: random.Random) -> str:
    names = [fact.subject, fact.subject.lower(), *fact.aliases]
    return rng.choices(names, [20, 1, *(6 for _ in fact.aliases)])[0]
