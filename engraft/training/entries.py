"""An overlay's entries, which are rows of the table or slots of its keys, and where a text reads them."""

import itertools
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Protocol, TypeVar

import numpy as np

from engraft.llama.info import TABLE_SITE
from engraft.llama.table import Table
from engraft.overlay.overlay import Key, Overlay, Ownership
from engraft.training.placement import Lookup, Reads

Label = TypeVar("Label")


class Entries(Lookup, Protocol):
    """The `count` keys' slots or rows of an overlay, numbered from 0.

    A site has that many equal `blocks`, and an n-gram's entries together fill one of them.
    """

    count: int
    blocks: int

    def ngram(self, tokens: Key, part: int, entry: int) -> Key:
        """The end of these tokens for which the entry is read."""

    def ownership(self, entries: Sequence[int]) -> Ownership: ...

    def owned(self, ownership: Ownership | None) -> set[int]: ...

    def values(self, overlay: Overlay, widths: dict[str, int]) -> dict[str, np.ndarray]:
        """By site, [count, width]: the overlay's values, and zeros for the entries that it lacks."""

    def fill(self, overlay: Overlay, values: dict[str, np.ndarray]) -> Overlay:
        """The overlay with these entries in it. `values` is [count, width of a part] by site."""


def allocate_slots(
    existing: Mapping[Key, int], labelled: Iterable[tuple[Key, Label]], slots: dict[Label, int]
) -> dict[Key, int]:
    """Return the `existing` keys with the new ones. Those of one label share its slot, which is added to `slots`."""
    keys, unused = dict(existing), itertools.count(max(existing.values(), default=-1) + 1)
    for key, label in labelled:
        if key not in keys:
            keys[key] = slots[label] = slots[label] if label in slots else next(unused)
    return keys


class KeyEntries:
    """An overlay's keys. A slot is read wherever one of its keys ends."""

    parts = blocks = 1

    def __init__(self, keys: dict[Key, int]) -> None:
        self.keys, self.count = keys, max(keys.values(), default=-1) + 1
        self._lengths = sorted({len(key) for key in keys})

    def reads(self, tokens: Sequence[int]) -> Reads:
        hits = [
            (end - 1, 0, self.keys[key])
            for end in range(1, len(tokens) + 1)
            for length in self._lengths
            if length <= end and (key := tuple(tokens[end - length : end])) in self.keys
        ]
        return Reads(*np.array(hits, np.int64).reshape(-1, 3).T)

    def ngram(self, tokens: Key, part: int, entry: int) -> Key:
        return next(tokens[-length:] for length in self._lengths if self.keys.get(tokens[-length:]) == entry)

    def ownership(self, entries: Sequence[int]) -> Ownership:
        return Ownership(slots=tuple(entries))

    def owned(self, ownership: Ownership | None) -> set[int]:
        return set(ownership.slots) if ownership else set()

    def values(self, overlay: Overlay, widths: dict[str, int]) -> dict[str, np.ndarray]:
        values = {site: np.zeros((self.count, width), np.float16) for site, width in widths.items()}
        for site, deltas in overlay.key_deltas.items():
            used = max(overlay.keys.values()) + 1
            values[site][:used] = deltas[:used]
        return values

    def fill(self, overlay: Overlay, values: dict[str, np.ndarray]) -> Overlay:
        return replace(overlay, keys=self.keys, key_deltas=values)


class RowEntries:
    """Rows of the model's own table. Any n-gram that hashes to one of them reads it, in training too.

    `leaders` gives for each entry the one that is read in its place, and whose values it is saved with.
    """

    def __init__(self, rows: np.ndarray, table: Table, leaders: np.ndarray | None = None) -> None:
        self._leaders = np.arange(len(rows)) if leaders is None else leaders
        self.rows, self.count, self.parts = rows, len(rows), table.heads
        self._table, self.blocks = table, table.heads // table.heads_per_length

    def reads(self, tokens: Sequence[int]) -> Reads:
        rows = self._table.rows(tokens)
        nearest = np.minimum(np.searchsorted(self.rows, rows), self.count - 1)
        positions, heads = np.nonzero(self.rows[nearest] == rows)
        return Reads(positions, heads, self._leaders[nearest[positions, heads]])

    def ngram(self, tokens: Key, part: int, entry: int) -> Key:
        return tokens[-int(self._table.head_lengths[part]) :]

    def ownership(self, entries: Sequence[int]) -> Ownership:
        return Ownership(rows=tuple(self.rows[list(entries)].tolist()))

    def owned(self, ownership: Ownership | None) -> set[int]:
        return set(np.searchsorted(self.rows, ownership.rows).tolist()) if ownership else set()

    def values(self, overlay: Overlay, widths: dict[str, int]) -> dict[str, np.ndarray]:
        values = np.zeros((self.count, widths[TABLE_SITE]), np.float16)
        if overlay.rows:
            values[np.searchsorted(self.rows, overlay.rows)] = overlay.row_deltas
        return {TABLE_SITE: values}

    def fill(self, overlay: Overlay, values: dict[str, np.ndarray]) -> Overlay:
        return replace(overlay, rows=tuple(self.rows.tolist()), row_deltas=values[TABLE_SITE][self._leaders])


def tied_keys(start: Overlay, labels: Mapping[Key, Hashable]) -> tuple[Entries, dict[Key, list[int]]]:
    """Return the overlay's keys with these n-grams, and each one's entries. Those of one label share their values."""
    keys = allocate_slots(start.keys, labels.items(), {})
    return KeyEntries(keys), {ngram: [keys[ngram]] for ngram in labels}


def tied_rows(start: Overlay, labels: Mapping[Key, Hashable], table: Table) -> tuple[Entries, dict[Key, list[int]]]:
    """Do the same with the table's rows. N-grams of one label must be equally long."""
    own = {ngram: table.rows_of(ngram) for ngram in labels}
    rows, firsts = np.array(sorted({*start.rows}.union(*own.values())), np.int64), dict[Hashable, list[int]]()
    held, leaders = {ngram: np.searchsorted(rows, own[ngram]).tolist() for ngram in own}, np.arange(len(rows))
    for ngram, label in labels.items():
        leaders[held[ngram]] = firsts.setdefault(label, held[ngram])
    return RowEntries(rows, table, leaders), held
