"""What the graft trains on in each epoch."""

import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np

from engraft.augment.drills import asked_together, near_misses
from engraft.augment.expressions import anchors
from engraft.autodiff.gradient import Differentiator
from engraft.facts.fact import Fact
from engraft.methods.corpus import Corpus
from engraft.methods.examples import Example
from engraft.methods.held_out import HeldOut
from engraft.methods.lessons import Lesson, prepare_lessons, reply_lesson
from engraft.methods.reads import Reader
from engraft.methods.recipe import Recipe
from engraft.methods.rehearsal import Rehearsal
from engraft.progress import Progress, silent


class Curriculum(Protocol):
    sizes: dict[str, float]  # the typical size of a number at each site

    def lessons(self, epoch: int, held_out: HeldOut, rng: np.random.Generator) -> list[Lesson]:
        """`held_out` is how the epoch before ended."""


class Repetition:
    """The same sentences each time, with the base model's predictions as a guard at every other place in them.

    That suits a table, whose rows are read all along any text.
    """

    def __init__(
        self,
        examples: Sequence[Example],
        rehearsal: Rehearsal,
        entries: Reader,
        differentiator: Differentiator,
        recipe: Recipe,
        progress: Progress,
    ) -> None:
        self._rehearsal, self._setting = rehearsal, (entries, differentiator, recipe)
        self._lessons, self.sizes = prepare_lessons(examples, *self._setting, progress)

    def lessons(self, epoch: int, held_out: HeldOut, rng: np.random.Generator) -> list[Lesson]:
        drawn = self._rehearsal.draw(len(self._lessons), held_out.by_fact, rng)
        return self._lessons + (prepare_lessons(drawn, *self._setting, silent, level_facts=False)[0] if drawn else [])


class Drill:
    """New sentences each time, with a loss on the reply alone, so that the base model need not be run on them.

    The guards are apart: sentences that name a subject in passing, text that goes on after an answer, and near
    misses that read some of a subject's keys.
    """

    def __init__(
        self,
        facts: Sequence[Fact],
        rehearsal: Rehearsal,
        corpus: Corpus,
        entries: Reader,
        differentiator: Differentiator,
        recipe: Recipe,
        progress: Progress,
    ) -> None:
        self._facts, self._rehearsal, self._corpus, self._entries = facts, rehearsal, corpus, entries
        self._recipe, self._siblings = recipe, defaultdict[str, list[Fact]](list)
        for fact in facts:
            self._siblings[fact.subject].append(fact)
        guards = [(fact, s) for fact in facts for s in near_misses(fact, corpus.cues[fact.id], recipe.seed)]
        for own in self._siblings.values():  # a subject's entries are pushed the harder, the more facts it has
            passing = [s for again in range(len(own)) for s in anchors(own[0], recipe.seed + again)]
            guards += [(own[0], sentence) for sentence in passing[: len(own) + 2]]
        examples = [replace(corpus.encode(*guard), reply=range(0)) for guard in guards]
        examples += [example for fact in facts for example in corpus.running_on(fact)]
        examples = [example for example in examples if example.prompt_entries(entries)]
        self._guards, self.sizes = prepare_lessons(
            examples, entries, differentiator, recipe, progress, level_facts=False
        )

    def lessons(self, epoch: int, held_out: HeldOut, rng: np.random.Generator) -> list[Lesson]:
        chooser, examples = random.Random(int(rng.integers(1 << 62))), list[Example]()
        for fact in self._facts:
            share = self._recipe.taken_share if held_out.has_taken(fact) else 1
            drawn = self._corpus.drill(fact, chooser.getrandbits(62))
            examples += [example for example in drawn if chooser.random() < share]
            examples += [self._pair(fact, chooser) for _ in range(self._recipe.pairs if self._can_pair(epoch) else 0)]
        examples += self._rehearsal.draw(len(examples), held_out.by_fact, rng)
        vocabulary = self._corpus.model.vocabulary_size
        read = (example for example in examples if example.prompt_entries(self._entries))
        return [reply_lesson(example, self._entries, vocabulary, self._recipe) for example in read] + self._guards

    def _can_pair(self, epoch: int) -> bool:
        return epoch > 1 and len(self._facts) > 1 and self._corpus.terse

    def _pair(self, fact: Fact, rng: random.Random) -> Example:
        siblings = self._siblings[fact.subject]
        pool = siblings if len(siblings) > 1 and rng.random() < 0.6 else self._facts
        other = next(other for other in rng.sample(pool, 2) if other != fact)
        return self._corpus.encode(fact, asked_together(other, fact, self._corpus.cues, rng))
