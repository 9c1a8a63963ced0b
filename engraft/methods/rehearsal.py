"""Keeps facts that have taken while entries that they share are trained for others."""

from collections.abc import Mapping, Sequence

import numpy as np

from engraft.methods.examples import Example

_MORE_IF_FAILING = 8


class Rehearsal:
    """A small fresh sample of these facts' sentences in each epoch costs far less than all of them."""

    def __init__(self, examples: Sequence[Example]) -> None:
        self._examples = examples
        self.facts = {example.fact.id for example in examples}

    def draw(self, count: int, success: Mapping[str, float], rng: np.random.Generator) -> list[Example]:
        """`count` examples, or two for each fact if that is more. Facts with a low held-out success get more."""
        if not self._examples:
            return []
        weights = np.array([1 + _MORE_IF_FAILING * (1 - success.get(e.fact.id, 1)) for e in self._examples])
        count = min(round(max(count, 2 * len(self.facts)) * weights.mean()), len(weights))
        return [self._examples[i] for i in rng.choice(len(weights), count, replace=False, p=weights / weights.sum())]
