"""What the graft trains on in each epoch."""

import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from engraft.facts.fact import Fact
from engraft.methods.graft.config import GraftConfig
from engraft.training.dataset import Dataset
from engraft.training.entries import Entries
from engraft.training.examples import Example
from engraft.training.placement import Values

_LEAST_LESSONS, _LEAST_IF_ALONE = 128, 256  # in an epoch: a few facts get more each, and most if none is rehearsed
_FEWEST, _MOST = 0.4, 2.0  # lessons of a fact, as a share of the usual
_MORE_IF_FAILING = 8


@dataclass(frozen=True)
class GraftData:
    """The `entries`, their starting `values`, those that are `free` to change, and the `facts` to train.

    `named` is true for the entries inside a name. `rehearsed` facts were trained before and read a free entry too.
    `validation` is held out, for both kinds, and `near_misses` are the same sentences about strangers.
    """

    dataset: Dataset
    entries: Entries
    values: Values
    free: set[int]
    named: np.ndarray
    facts: Sequence[Fact]
    rehearsed: Sequence[Fact]
    validation: Sequence[Example]
    near_misses: Sequence[Example]

    def draw(
        self, losses: Mapping[str, float], success: Mapping[str, float], config: GraftConfig, seed: int
    ) -> list[Example]:
        """Draw an epoch's lessons and guards. Facts with high `losses` or low `success`, by their ids, get more."""
        least = _LEAST_LESSONS if self.rehearsed else _LEAST_IF_ALONE
        usual, rng = max(config.lessons, least / len(self.facts)), random.Random(seed)
        needs = np.sqrt([losses.get(fact.id, 1.0) + 1e-3 for fact in self.facts])
        counts = dict(zip(self.facts, usual * np.clip(needs / needs.mean(), _FEWEST, _MOST), strict=True))
        for fact in self.rehearsed:
            share = max(usual * len(self.facts) / len(self.rehearsed), 2)
            counts[fact] = min(share * (1 + _MORE_IF_FAILING * (1 - success.get(fact.id, 1))), usual)
        drawn = (e for fact, count in counts.items() for e in self._of_fact(fact, round(count), config, rng))
        return [example for example in drawn if self._reads_a_free_entry(example)]

    def _of_fact(self, fact: Fact, count: int, config: GraftConfig, rng: random.Random) -> Iterator[Example]:
        curriculum, encode = self.dataset.curriculum, self.dataset.encode
        for lesson in curriculum.lessons(self.dataset.worded[fact], rng.getrandbits(32), count):
            yield encode(fact, lesson)
            if rng.random() < config.near_misses and (missed := curriculum.near_miss(fact, lesson, rng)):
                guard = encode(fact, missed)
                # Past the answer's first token, its own n-grams lead on, whoever it is told of.
                yield replace(guard, tokens=guard.tokens[: guard.answer.start + 1], reply=range(0))
            if rng.random() < config.asides:
                yield self.dataset.unchanged(fact, curriculum.aside(fact, rng))

    def _reads_a_free_entry(self, example: Example) -> bool:
        before = example.answer.stop - 1 if example.reply else len(example.tokens) - 1
        return not self.free.isdisjoint(self.entries.reads(example.tokens[:before]).entries.tolist())
