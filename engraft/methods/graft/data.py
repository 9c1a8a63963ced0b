"""What the graft trains on in each epoch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from engraft.training.entries import Entries
from engraft.training.examples import Example
from engraft.training.placement import Values

_MORE_IF_FAILING = 8


@dataclass(frozen=True)
class GraftData:
    """The `entries`, their starting `values`, those that are `free` to change, and the examples.

    `rehearsed` are those of facts that were trained before and read a free entry too.
    """

    entries: Entries
    values: Values
    free: set[int]
    training: Sequence[Example]
    validation: Sequence[Example]
    rehearsed: Sequence[Example]

    @property
    def rehearsed_facts(self) -> set[str]:
        return {example.fact.id for example in self.rehearsed}

    def rehearse(self, count: int, success: Mapping[str, float], rng: np.random.Generator) -> list[Example]:
        """Draw `count` rehearsed examples, or two for each fact if that is more. Facts of low `success` get more."""
        if not self.rehearsed:
            return []
        weights = np.array([1 + _MORE_IF_FAILING * (1 - success.get(e.fact.id, 1)) for e in self.rehearsed])
        count = min(round(max(count, 2 * len(self.rehearsed_facts)) * weights.mean()), len(weights))
        return [self.rehearsed[i] for i in rng.choice(len(weights), count, replace=False, p=weights / weights.sum())]
