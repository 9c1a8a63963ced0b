"""The graft's steps. A name's few entries must serve all of its facts, and plain descent finds such values slowly."""

import numpy as np

from engraft.autodiff.gradient import Differentiator
from engraft.methods.graft.config import GraftConfig
from engraft.training.entries import Entries
from engraft.training.placement import Placement, Values
from engraft.training.trainer import EntryTrainer
from engraft.training.whitening import Whitening

_MOMENTUM, _DAMPING = 0.5, 0.005
_MEMORY = 0.9  # of Adam's variance, and of the usual size of a gradient at names
_CLIP = 1.5  # times that size
_FLOOR = 0.03  # of that size; under it steps shrink, so that an entry grows only while it is needed
_TINY = np.float32(1e-20)


class GraftTrainer(EntryTrainer):
    """Clips the gradient at each place, so that no one example steers a step, and then whitens it.

    `named` is a mask of the entries that lie in a name.
    """

    def __init__(
        self,
        start: Values,
        free: set[int],
        named: np.ndarray,
        entries: Entries,
        sizes: dict[str, float],
        differentiator: Differentiator,
        config: GraftConfig,
    ) -> None:
        super().__init__(start, free, sizes, entries.parts, differentiator, config)
        optimiser = self.optimiser
        optimiser.momentum, optimiser.variance_memory, optimiser.epsilon = _MOMENTUM, _MEMORY, _FLOOR
        optimiser.by_row = True
        self._named, self._whitenings = named, dict[str, list[Whitening]]()
        self._paces = np.where(named, config.name_pace, 1).astype(np.float32)[:, None]
        self._usual = {site: np.zeros(1, np.float32) for site in start}
        for site, table in start.items():
            width = table.shape[1] * entries.parts // entries.blocks
            self._whitenings[site] = [Whitening(width, _DAMPING) for _ in range(entries.blocks)]
            optimiser.arrays[f"usual {site}"] = self._usual[site]
            for block, whitening in enumerate(self._whitenings[site]):
                optimiser.arrays |= {f"{name} {block} {site}": kept for name, kept in whitening.arrays.items()}

    def directions(self, placement: Placement, gradients: dict[str, np.ndarray]) -> Values:
        names = placement.cells_reading(self._named)
        steps = super().directions(placement, {site: self._shaped(site, g, names) for site, g in gradients.items()})
        return {site: step * self._paces[self.moving(placement)] for site, step in steps.items()}

    def _shaped(self, site: str, gradient: np.ndarray, names: np.ndarray) -> np.ndarray:
        """Clip and whiten a gradient [cells, width], in units of its usual size at the cells of `names`.

        That size is a moving average, so that a batch which is already learnt takes a small step.
        """
        sizes, usual = np.linalg.norm(gradient, axis=1, keepdims=True), self._usual[site]
        if not len(names := names[sizes[names, 0] != 0]):
            names = np.arange(len(gradient))
        usual += (sizes[names].mean() - usual) * (1 - _MEMORY if usual[0] else 1)
        gradient = gradient * np.minimum(1, _CLIP * usual / np.maximum(sizes, _TINY))
        blocks = list(zip(self._whitenings[site], np.hsplit(gradient, len(self._whitenings[site])), strict=True))
        for whitening, block in blocks:
            whitening.observe(block[names])
        whitened = np.hstack([block @ whitening.matrix for whitening, block in blocks])
        gain = np.linalg.norm(whitened[names]) / (np.linalg.norm(gradient[names]) + _TINY)
        return np.asarray(whitened * gradient.shape[1] ** 0.5 / (gain * usual + _TINY))
