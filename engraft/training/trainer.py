"""Trains the vectors that are added to a model's stream, through the frozen model."""

from collections.abc import Collection
from typing import Any

import numpy as np

from engraft.autodiff.gradient import Differentiator
from engraft.autodiff.loss import Targets
from engraft.training.config import TrainingConfig
from engraft.training.optimiser import Adam
from engraft.training.placement import Placement, Values
from engraft.training.samples import SampleBatch


class EntryTrainer:
    """Steps the `free` entries, from `start`. `optimiser.averaged` is the result to keep.

    `sizes` gives the typical size of a number at each site, of which the rate is a share. An entry fills one of a
    site's `parts`. `adam` has further options of the optimiser.
    """

    def __init__(
        self,
        start: Values,
        free: Collection[int],
        sizes: dict[str, float],
        parts: int,
        differentiator: Differentiator,
        config: TrainingConfig,
        **adam: Any,
    ) -> None:
        values = {site: table.astype(np.float32) for site, table in start.items()}
        options: dict[str, Any] = {
            "momentum": 0.8,
            "epsilon": 1e-12,
            "largest": float(np.finfo(np.float16).max),
        } | adam  # files hold F16
        self.optimiser = Adam(
            values, decay=config.decay, averaging=config.averaging, settling=config.settling, **options
        )
        self._free = np.isin(np.arange(len(next(iter(start.values())))), list(free))
        self.sizes, self.differentiator, self.config, self._parts = sizes, differentiator, config, parts

    def step(self, drawn: SampleBatch, pinned: bool = False) -> np.ndarray:
        """Take a step, and return the losses [outputs]. `pinned` keeps the base model's experts."""
        (samples, batch), differentiator = drawn, self.differentiator
        placement = Placement([sample.reads for sample in samples], batch, self._parts)
        targets = Targets.of_batch([sample.targets for sample in samples], batch, differentiator.model.vocabulary_size)
        routing = differentiator.forward(batch, {}).routing if pinned else None
        step = differentiator.step(batch, self.deltas(placement), targets, routing)
        self.optimiser.move(self.directions(placement, step.gradients), self.config.rate, self.moving(placement))
        return step.losses

    def moving(self, placement: Placement) -> np.ndarray:
        """The free entries that a batch reads."""
        return np.asarray(placement.touched[self._free[placement.touched]])

    def deltas(self, placement: Placement) -> dict[str, np.ndarray]:
        return placement.deltas(self.optimiser.weights)

    def directions(self, placement: Placement, gradients: dict[str, np.ndarray]) -> Values:
        """Turn the sites' gradients [cells, width] into steps for the free entries that the batch read."""
        moving = self._free[placement.touched]
        gathered = {site: placement.gather(gradient)[moving] for site, gradient in gradients.items()}
        return {site: self.sizes[site] * step for site, step in self.steps(gathered, placement.touched[moving]).items()}

    def steps(self, gradients: Values, entries: np.ndarray) -> Values:
        """Turn these entries' gradients into steps of about unit size."""
        return self.optimiser.directions(gradients, entries)
