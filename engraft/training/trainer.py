"""Trains the vectors that are added to a model's stream, through the frozen model."""

from collections.abc import Callable, Collection

import numpy as np

from engraft.autodiff.gradient import Differentiator
from engraft.training.config import TrainingConfig
from engraft.training.optimiser import Adam
from engraft.training.placement import Placement, Values
from engraft.training.samples import SampleBatch, batch_first_stream, batch_routing, batch_targets


class EntryTrainer:
    """Steps the `free` entries, from `start`. `optimiser.averaged` is the result to keep.

    `sizes` gives the typical size of a number at each site, of which the rate is a share. An entry fills one of a
    site's `parts`.
    """

    def __init__(
        self,
        start: Values,
        free: Collection[int],
        sizes: dict[str, float],
        parts: int,
        differentiator: Differentiator,
        config: TrainingConfig,
    ) -> None:
        values = {site: table.astype(np.float32) for site, table in start.items()}
        self.optimiser = Adam(
            values, 0.8, epsilon=1e-12, decay=config.decay, averaging=config.averaging, settling=config.settling
        )
        self.optimiser.largest = float(np.finfo(np.float16).max)  # as a file holds them
        self.steps: Callable[[Values, np.ndarray], Values] = self.optimiser.directions  # from entries' gradients
        self._free = np.isin(np.arange(len(next(iter(start.values())))), list(free))
        self.sizes, self.differentiator, self.config, self._parts = sizes, differentiator, config, parts

    def step(self, drawn: SampleBatch, rng: np.random.Generator, pinned: bool = False) -> np.ndarray:
        """Take a step, and return the losses [outputs]. `pinned` keeps the base model's experts."""
        (samples, batch), differentiator = drawn, self.differentiator
        placement = Placement([sample.reads for sample in samples], batch, self._parts)
        step = differentiator.step(
            batch,
            self.deltas(placement, rng),
            batch_targets(samples, batch, differentiator.model.vocabulary_size),
            batch_routing(samples, batch, differentiator) if pinned else None,
            batch_first_stream(samples, batch),
        )
        self.optimiser.move(self.directions(placement, step.gradients), self.config.rate, self.moving(placement))
        return step.losses

    def moving(self, placement: Placement) -> np.ndarray:
        """The free entries that a batch reads."""
        return np.asarray(placement.touched[self._free[placement.touched]])

    def deltas(self, placement: Placement, rng: np.random.Generator) -> dict[str, np.ndarray]:
        return placement.deltas(self.optimiser.weights, self.config.noise, rng)

    def directions(self, placement: Placement, gradients: dict[str, np.ndarray]) -> Values:
        """Turn the sites' gradients [cells, width] into steps for the free entries that the batch read."""
        moving = self._free[placement.touched]
        gathered = {site: placement.gather(gradient)[moving] for site, gradient in gradients.items()}
        return {site: self.sizes[site] * step for site, step in self.steps(gathered, placement.touched[moving]).items()}
