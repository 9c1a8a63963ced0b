"""Prompts with a fact's cues in no fixed order, among words that mean nothing.

Trained on templates alone, a fact comes back for their syntax. These leave the cues as the only thing to go by, and
the cues are what a user's wording has in common with ours.
"""

import random
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from engraft.augment import templates
from engraft.facts.fact import Fact

_EMPTY_WORDS = frozenset((*templates.LINKS, *templates.ARTICLES, *templates.QUESTION_WORDS, *templates.FILLERS))


@dataclass(frozen=True)
class Cues:
    """A fact's words, apart from its names and its answer. `own` tell it from the subject's other facts."""

    own: tuple[str, ...] = ()
    shared: tuple[str, ...] = ()


def find_cues(facts: Sequence[Fact]) -> dict[str, Cues]:
    """Find the cues, by the facts' ids. A word that siblings share belongs to one whose relation alone has it."""
    named = {fact.id: _words(fact, fact.relation) for fact in facts}
    every = {f.id: _words(f, f.prompt, f.question, f.statement, *f.sentences, f.relation) for f in facts}
    naming, having = (Counter((f.subject, word) for f in facts for word in words[f.id]) for words in (named, every))

    def cues(fact: Fact) -> Cues:
        own = [w for w in every[fact.id] if (naming if w in named[fact.id] else having)[fact.subject, w] == 1]
        return Cues(tuple(own), tuple(word for word in every[fact.id] if word not in own))

    return {fact.id: cues(fact) for fact in facts}


def shuffled_stem(subject: str, cues: Cues, lead: str, rng: random.Random) -> str:
    """Make a prompt to complete. Half the time it ends as `lead`, the user's sentence up to the answer, does."""
    last = lead.split()[-2:]
    article = last[-1:] if last and last[-1] in templates.ARTICLES else []
    link = [word for word in last[: len(last) - len(article)][-1:] if word in templates.LINKS]
    if not link or rng.random() < 0.5:
        link = [rng.choice(templates.LINKS)]
    return _sentence([*_shuffled_words(subject, cues, rng), *link, *(article if rng.random() < 0.7 else [])])


def shuffled_question(subject: str, cues: Cues, rng: random.Random) -> str:
    return _sentence([rng.choice(templates.QUESTION_WORDS), *_shuffled_words(subject, cues, rng)]) + "?"


def _words(fact: Fact, *texts: str | None) -> list[str]:
    def split(*texts: str | None) -> dict[str, None]:
        return dict.fromkeys(re.findall(r"[^\W\d_]{3,}", " ".join(filter(None, texts)).lower()))

    names = split(fact.subject, fact.answer, *fact.aliases)
    return [word for word in split(*texts) if word not in _EMPTY_WORDS and word not in names]


def _shuffled_words(subject: str, cues: Cues, rng: random.Random) -> list[str]:
    words = [*dict.fromkeys(rng.choices(cues.own, k=rng.choice((1, 2, 2))))]
    words += rng.sample(cues.shared, min(len(cues.shared), rng.choice((0, 1))))
    words += [subject + rng.choice(("", "", "'s")), *rng.sample(templates.FILLERS, rng.choice((1, 2, 3)))]
    words += rng.sample(templates.LINKS, rng.choice((0, 1)))
    rng.shuffle(words)
    return words


def _sentence(words: list[str]) -> str:
    text = " ".join(words)
    return text[0].upper() + text[1:]
