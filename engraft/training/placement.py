"""Where a text reads an overlay's entries, and where they go in a batch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from engraft.llama.batch import Batch

Values = dict[str, np.ndarray]  # by site, [entries, width of a part]


@dataclass(frozen=True)
class Reads:
    """Entry `entries[i]` is added to part `parts[i]` of a site's vector, at the token `positions[i]`."""

    positions: np.ndarray
    parts: np.ndarray
    entries: np.ndarray


class Lookup(Protocol):
    """Finds the entries that a text reads. Each fills one of the `parts` equal parts of every site."""

    parts: int

    def reads(self, tokens: Sequence[int]) -> Reads: ...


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

    def deltas(self, values: Values) -> dict[str, np.ndarray]:
        """Spread the entries over the batch: by site, [cells, width]. They are rounded as the file will round them."""
        deltas = {}
        for site, table in values.items():
            spread = np.zeros((self._cells * self._parts, table.shape[1]), np.float32)
            np.add.at(spread, self._places, table[self._entries].astype(np.float16).astype(np.float32))
            deltas[site] = spread.reshape(self._cells, -1)
        return deltas

    def cells_reading(self, entries: np.ndarray) -> np.ndarray:
        """The cells that read an entry which is true in this mask."""
        return np.unique(self._places[entries[self._entries]] // self._parts)

    def gather(self, gradient: np.ndarray) -> np.ndarray:
        """Sum a site's gradient [cells, width] into that of each touched entry."""
        by_part = gradient.reshape(self._cells * self._parts, -1)
        gathered = np.zeros((len(self.touched), by_part.shape[1]), np.float32)
        np.add.at(gathered, self._among_touched, by_part[self._places])
        return gathered
