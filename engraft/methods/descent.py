"""The entries' values: adding them into a batch, and moving them down its gradient."""

from collections.abc import Collection, Sequence

import numpy as np

from engraft.methods.reads import Reads
from engraft.methods.recipe import Recipe
from engraft.runtime.batch import Batch

Values = dict[str, np.ndarray]  # by site, [entries, width of a part]

_MOMENTUM, _VARIANCE_MEMORY = 0.8, 0.98


class Placement:
    """Where the entries go in a batch whose lines have these reads."""

    def __init__(self, reads: Sequence[Reads], batch: Batch, parts: int) -> None:
        found = [
            (cells[read.positions] * parts + read.parts, read.entries)
            for read, cells in zip(reads, batch.cells, strict=True)
        ]
        # Lines that share a cell read its entries once between them.
        self._places, self._entries = np.unique(np.concatenate(found, axis=1), axis=1)
        self._cells, self._parts = len(batch.tokens), parts
        self.touched, self._among_touched = np.unique(self._entries, return_inverse=True)

    def deltas(
        self, values: Values, noise: float = 0.0, rng: np.random.Generator | None = None
    ) -> dict[str, np.ndarray]:
        """By site, [cells, width]. The values are rounded as the overlay's file will round them."""
        deltas = {}
        for site, table in values.items():
            spread = np.zeros((self._cells * self._parts, table.shape[1]), np.float32)
            read = table[self._entries].astype(np.float16).astype(np.float32)
            if rng and noise:
                size = np.sqrt(np.square(read).mean(1, keepdims=True))
                read += noise * size * rng.standard_normal(read.shape, np.float32)
            np.add.at(spread, self._places, read)
            deltas[site] = spread.reshape(self._cells, -1)
        return deltas

    def gather(self, gradient: np.ndarray) -> np.ndarray:
        """From a site's gradient [cells, width], that of each touched entry."""
        by_part = gradient.reshape(self._cells * self._parts, -1)
        gathered = np.zeros((len(self.touched), by_part.shape[1]), np.float32)
        np.add.at(gathered, self._among_touched, by_part[self._places])
        return gathered


class Descent:
    """Adam on the `free` entries that a batch read, each with a clock of its own. `averaged` is the result to keep."""

    def __init__(self, start: Values, free: Collection[int], sizes: dict[str, float], recipe: Recipe) -> None:
        self.values, self.averaged = (
            {site: table.astype(np.float32) for site, table in start.items()} for _ in range(2)
        )
        self._mean, self._square = (
            {site: np.zeros(table.shape, np.float32) for site, table in start.items()} for _ in range(2)
        )
        count = len(next(iter(start.values())))
        self._free = np.isin(np.arange(count), list(free))
        self._steps = np.zeros((count, 1), np.float32)
        self.sizes, self._recipe = sizes, recipe

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        """All that changes, by name. They are the arrays themselves."""
        kinds = {"values": self.values, "averaged": self.averaged, "mean": self._mean, "square": self._square}
        named = {f"{kind} {site}": table for kind, tables in kinds.items() for site, table in tables.items()}
        return named | {"steps": self._steps}

    def step(self, placement: Placement, gradients: dict[str, np.ndarray], pace: float = 1.0) -> None:
        """`pace` scales the recipe's rate."""
        moving, recipe = self._free[placement.touched], self._recipe
        rows = placement.touched[moving]
        self._steps[rows] += 1
        steps = self._steps[rows]
        # The average's memory grows with an entry's age, so that one seldom read is not held at zero.
        memory = np.minimum(recipe.averaging, steps / (steps + 5))
        # What is added at one layer stays in the stream for all later ones. Stepping in those running sums gives each
        # layer a step of its own, where otherwise all would follow the few with the largest gradients.
        sites, in_sums, below = list(gradients), recipe.drills, np.zeros((), np.float32)
        for site, above in zip(sites, [*sites[1:], None], strict=True):
            whole = gradients[site] - gradients[above] if in_sums and above else gradients[site]
            gradient = placement.gather(whole)[moving]
            mean = self._mean[site][rows] = _MOMENTUM * self._mean[site][rows] + (1 - _MOMENTUM) * gradient
            square = self._square[site][rows] = (
                _VARIANCE_MEMORY * self._square[site][rows] + (1 - _VARIANCE_MEMORY) * gradient**2
            )
            direction = mean / (1 - _MOMENTUM**steps) / (np.sqrt(square / (1 - _VARIANCE_MEMORY**steps)) + 1e-12)
            values = self.values[site][rows]
            move = self.sizes[site] * direction
            values -= pace * recipe.rate * (move - below + recipe.decay * values)
            below = move if in_sums else below
            self.values[site][rows] = values
            self.averaged[site][rows] = memory * self.averaged[site][rows] + (1 - memory) * values
