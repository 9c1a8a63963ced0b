"""The graft's steps. A name's few entries must serve all of its facts, and plain descent finds such values slowly."""

from typing import NamedTuple

import numpy as np

from engraft.autodiff.gradient import Differentiator
from engraft.methods.graft.config import GraftConfig
from engraft.training.entries import Entries
from engraft.training.placement import Placement, Values
from engraft.training.trainer import EntryTrainer
from engraft.training.whitening import Whitening

_MOMENTUM, _DAMPING = 0.5, 0.005
_FLOOR = 0.1  # of the gradient at names; under it steps shrink, so that an entry grows only while it is needed


class Kinds(NamedTuple):
    """Masks of the entries, as `ngrams.Ngrams` has them."""

    named: np.ndarray
    branching: np.ndarray


class GraftTrainer(EntryTrainer):
    """Clips the gradient at each place, so that no one example steers a step, and then whitens it.

    Large entries are learnt soonest, but drown the stream at their own place, so that the next token no longer depends
    on the question. Those in names and those at which replies part therefore take smaller steps.
    """

    def __init__(
        self,
        start: Values,
        free: set[int],
        kinds: Kinds,
        entries: Entries,
        sizes: dict[str, float],
        differentiator: Differentiator,
        config: GraftConfig,
    ) -> None:
        super().__init__(start, free, sizes, entries.parts, differentiator, config)
        self.optimiser.momentum, self.optimiser.epsilon, self.optimiser.by_row = _MOMENTUM, _FLOOR, True
        self._named, self._whitenings = kinds.named, dict[str, list[Whitening]]()
        self._paces = np.where(kinds.branching | kinds.named, config.gentle_share, 1).astype(np.float32)[:, None]
        for site, table in start.items():
            width = table.shape[1] * entries.parts // entries.blocks
            self._whitenings[site] = [Whitening(width, _DAMPING) for _ in range(entries.blocks)]
            for block, whitening in enumerate(self._whitenings[site]):
                self.optimiser.arrays |= {f"{name} {block} {site}": kept for name, kept in whitening.arrays.items()}

    def directions(self, placement: Placement, gradients: dict[str, np.ndarray]) -> Values:
        names = placement.cells_reading(self._named)
        steps = super().directions(placement, {site: self._shaped(site, g, names) for site, g in gradients.items()})
        return {site: step * self._paces[self.moving(placement)] for site, step in steps.items()}

    def _shaped(self, site: str, gradient: np.ndarray, names: np.ndarray) -> np.ndarray:
        """Clip a gradient [cells, width] to its mean size at the cells of `names`; whiten and scale it by theirs."""
        sizes = np.linalg.norm(gradient, axis=1, keepdims=True)
        if not len(names := names[sizes[names, 0] != 0]):
            names = np.arange(len(gradient))
        gradient = gradient * np.minimum(1, sizes[names].mean() / np.maximum(sizes, np.float32(1e-20)))
        blocks = list(zip(self._whitenings[site], np.hsplit(gradient, len(self._whitenings[site])), strict=True))
        for whitening, block in blocks:
            whitening.observe(block[names])
        whitened = np.hstack([block @ whitening.matrix for whitening, block in blocks])
        return np.asarray(whitened / (np.sqrt(np.square(whitened[names]).mean()) + np.float32(1e-20)))
