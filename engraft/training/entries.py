"""Chooses the entries that training may change, and finds where a text reads them.

Here they are those of n-grams inside a subject's name, which are in every wording of a question and in little else. One
that stops short of the name's end is left out if the counted general text holds it. The graft adds others.
"""

import itertools
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Protocol, TypeVar

import numpy as np

from engraft.model.info import TABLE_SITE
from engraft.model.table import Table
from engraft.overlay.overlay import MAX_KEY_LENGTH, Key, Overlay, Ownership
from engraft.training.examples import Example
from engraft.training.frequency import Counts
from engraft.training.placement import Lookup, Reads

# A key that stops short of a name's end must hold its first word and this share of its letters, lest it be common.
_LEAST_SHARE = 0.6
_NO_COUNTS = Counts()

Label = TypeVar("Label")


class Entries(Lookup, Protocol):
    """The `count` keys' slots or rows of an overlay, numbered from 0."""

    count: int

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


def choose_keys(
    trained: Sequence[Example],
    spell: Callable[[Sequence[int]], str],
    untrained: Sequence[Example] = (),
    existing: Mapping[Key, int] | None = None,
    counts: Counts = _NO_COUNTS,
    most_slots: int = sys.maxsize,
) -> dict[Key, int]:
    """Choose keys for the subjects, and return each key's slot. `existing` keys keep theirs.

    A subject's names and their spellings share slots, so those in `untrained` examples get keys too.
    To stay within `most_slots`, keys that stop short of a name's end are left out, first for subjects with few facts.
    """

    owners: dict[str, str] = {}  # of the labels that are part of a name

    def labelled(examples: Sequence[Example]) -> Iterator[tuple[Key, str]]:
        for example in examples:
            for mention in example.mentions:
                start, stop = mention.tokens.start, mention.tokens.stop
                for end in range(start + 1, stop + 1):
                    key = example.tokens[start:end][-MAX_KEY_LENGTH:]
                    so_far = spell(example.tokens[start:end]).strip().casefold()
                    if end == stop:
                        yield key, example.fact.subject.casefold()
                    elif " " in so_far and len(so_far) > _LEAST_SHARE * len(mention.name) and not counts.of(key):
                        owners.setdefault(so_far, example.fact.subject)
                        yield key, so_far

    keys, found = dict(existing or {}), dict.fromkeys(labelled(trained))
    slots = {label: keys[key] for key, label in found if key in keys and spell(key).strip().casefold() == label}
    crowds = Counter(fact.subject for fact in {example.fact for example in trained})
    new = dict.fromkeys(label for key, label in found if key not in keys and label not in slots)
    whole = {subject.casefold() for subject in crowds}
    partial = sorted((label for label in new if label not in whole), key=lambda n: (crowds[owners[n]], len(n)))
    left_out = set(partial[: max(len(set(keys.values())) + len(new) - most_slots, 0)])
    keys = allocate_slots(keys, (pair for pair in found if pair[1] not in left_out), slots)
    return allocate_slots(keys, (pair for pair in labelled(untrained) if pair[1] in slots), slots)


def choose_rows(examples: Sequence[Example], table: Table, counts: Counts = _NO_COUNTS) -> np.ndarray:
    """Choose the table's rows for the subjects, in ascending order."""
    chosen = [np.zeros(0, np.int64)]
    for example in examples:
        rows = table.rows(example.tokens)
        ends = np.arange(len(rows))[:, None]
        starts = ends - table.head_lengths + 1
        for mention in example.mentions:
            first, last = mention.tokens[0], mention.tokens[-1]
            inside, around = (starts >= first) & (ends <= last), (starts <= first) & (ends >= last)
            for end, head in zip(*np.nonzero(inside[:last]), strict=True) if counts.tokens else ():
                inside[end, head] = not counts.of(example.tokens[starts[end, head] : end + 1])
            # A name of one token has no n-gram inside it, so those around it must do.
            chosen.append(rows[inside if first < last else around])
    return np.unique(np.concatenate(chosen))


class KeyEntries:
    """An overlay's keys. A slot is read wherever one of its keys ends."""

    parts = 1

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
    """Rows of the model's own table. Any n-gram that hashes to one of them reads it, in training too."""

    def __init__(self, rows: np.ndarray, table: Table) -> None:
        self.rows, self.count, self.parts = rows, len(rows), table.heads
        self._table = table

    def reads(self, tokens: Sequence[int]) -> Reads:
        rows = self._table.rows(tokens)
        nearest = np.minimum(np.searchsorted(self.rows, rows), self.count - 1)
        positions, heads = np.nonzero(self.rows[nearest] == rows)
        return Reads(positions, heads, nearest[positions, heads])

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
        return replace(overlay, rows=tuple(self.rows.tolist()), row_deltas=values[TABLE_SITE])
