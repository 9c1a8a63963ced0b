"""The graft's steps. A name's few entries must serve all of its facts, and plain descent finds such values slowly."""

from collections.abc import Collection, Iterable
from dataclasses import replace

import numpy as np

from engraft.autodiff.gradient import Differentiator
from engraft.methods.graft.config import GraftConfig
from engraft.training.entries import Entries
from engraft.training.examples import Example
from engraft.training.optimiser import Rows
from engraft.training.placement import Placement, Values
from engraft.training.trainer import EntryTrainer
from engraft.training.whitening import Whitening

_MOMENTUM, _DAMPING = 0.5, 0.005
_MEMORY = 0.9  # of Adam's variance, and of the usual size of a gradient at names
_CLIP = 1.5  # times that size
_FLOOR = 0.03  # of that size; under it steps shrink, so that an entry grows only while it is needed
_NO_GROUP = -1
_TINY = np.float32(1e-20)


class GraftTrainer(EntryTrainer):
    """Clips the gradient at each place, so that no one example steers a step, and then whitens it.

    Much of what an entry must do is the same for all subjects, such as "repeat this name" or "end the reply". So its
    value is its own plus its group's, which all subjects' examples train. `named` is a mask of the entries that lie in
    a name, and `groups` is from `entry_groups`.
    """

    def __init__(
        self,
        start: Values,
        free: set[int],
        named: np.ndarray,
        groups: np.ndarray,
        entries: Entries,
        sizes: dict[str, float],
        differentiator: Differentiator,
        config: GraftConfig,
    ) -> None:
        adam = {"momentum": _MOMENTUM, "variance_memory": _MEMORY, "epsilon": _FLOOR, "by_row": True}
        super().__init__(start, free, sizes, entries.parts, differentiator, config, **adam)
        optimiser = self.optimiser
        self._named, self._groups, self._whitenings = named, groups, dict[str, list[Whitening]]()
        self._paces = np.where(named, config.name_pace, 1).astype(np.float32)[:, None]
        count = groups.max() + 2  # the last is _NO_GROUP's, and stays zero
        common = {site: np.zeros((count, table.shape[1]), np.float32) for site, table in start.items()}
        self._common = replace(optimiser, weights=common)
        self._rates = {site: config.rate * config.common_pace * size for site, size in sizes.items()}
        optimiser.arrays |= {f"common {name}": array for name, array in self._common.arrays.items()}
        self.pace = 1.0  # of all steps
        self._usual = {site: np.zeros(1, np.float32) for site in start}
        for site, table in start.items():
            width = table.shape[1] * entries.parts // entries.blocks
            self._whitenings[site] = [Whitening(width, _DAMPING) for _ in range(entries.blocks)]
            optimiser.arrays[f"usual {site}"] = self._usual[site]
            for block, whitening in enumerate(self._whitenings[site]):
                optimiser.arrays |= {f"{name} {block} {site}": kept for name, kept in whitening.arrays.items()}

    def result(self) -> Values:
        """Return the values to keep."""
        return self._joined(self.optimiser.averaged, self._common.averaged)

    def deltas(self, placement: Placement) -> dict[str, np.ndarray]:
        return placement.deltas(self._joined(self.optimiser.weights, self._common.weights, placement.touched))

    def directions(self, placement: Placement, gradients: dict[str, np.ndarray]) -> Values:
        """Return the entries' own steps, and take those of their groups."""
        names, groups = placement.cells_reading(self._named), self._groups[placement.touched]
        shaped = {site: self._shaped(site, gradient, names) for site, gradient in gradients.items()}
        read = np.unique(groups[groups != _NO_GROUP])
        members = (read[:, None] == groups).astype(np.float32)
        rates = {site: self.pace * rate for site, rate in self._rates.items()}
        self._common.step({site: members @ placement.gather(g) for site, g in shaped.items()}, rates, read)
        steps = super().directions(placement, shaped)
        return {site: step * self.pace * self._paces[self.moving(placement)] for site, step in steps.items()}

    def _joined(self, own: Values, common: Values, wanted: Rows = slice(None)) -> Values:
        """The entries' values, which are zero but for those that are `wanted`."""
        joined = {site: np.zeros(table.shape, np.float32) for site, table in own.items()}
        largest = self.optimiser.largest
        for site, table in joined.items():
            table[wanted] = (own[site][wanted] + common[site][self._groups[wanted]]).clip(-largest, largest)
        return joined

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


def entry_groups(examples: Iterable[Example], entries: Entries, free: Collection[int]) -> np.ndarray:
    """Return each entry's group: free entries share one if they fill one part of a site, at one kind of place."""
    groups = np.full(entries.count, _NO_GROUP)
    for example in examples:
        reads, names = entries.reads(example.tokens), [mention.tokens for mention in example.mentions]
        places = (
            [name.stop - 1 for name in names],
            [position for name in names for position in name],
            [name.stop for name in names],
            [example.answer.stop],
        )
        for kind, positions in enumerate(places):
            new = np.isin(reads.positions, positions) & (groups[reads.entries] == _NO_GROUP)
            groups[reads.entries[new]] = kind * entries.parts + reads.parts[new]
    return np.where(np.isin(np.arange(entries.count), list(free)), groups, _NO_GROUP)
