"""Gated entries in memory: n-grams open scopes, and gates on the stream choose the entry that speaks."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property
from typing import Self

import numpy as np

Key = tuple[int, ...]

MAX_KEY_LENGTH = 16
MAX_TERMS = 3  # scopes, and gates, that an entry may need
MAX_READ_SITES = 4


class Kind(IntEnum):
    """What an n-gram is. The first three open a scope; the others are marks that help to read a text."""

    NAME = 0
    PART = 1  # of a name: it counts only if no other subject has it, and no other name stands beside it
    WORD = 2
    TITLE = 3
    TURN = 4
    REPLY = 5


class Place(IntEnum):
    """Where an entry may speak."""

    TEXT = 0  # outside a chat
    PROSE = 1  # inside a reply
    REPLY = 2  # at the start of a reply
    FOLLOW_UP = 3  # there, when only an earlier turn names a subject
    SEQUEL = 4  # after an entry of those two places
    END = 5  # after those: it ends the reply


Scope = frozenset[tuple[Kind, Key]]  # the n-grams that open it


@dataclass(frozen=True, eq=False)
class Gate:
    """A linear classifier. `keys` has a vector for each site's stream, and `cues` a weight for each token nearby."""

    keys: dict[str, np.ndarray]
    bias: float
    cues: dict[int, float]

    @cached_property
    def digest(self) -> bytes:
        keys = [(site, key.astype(np.float32).tobytes()) for site, key in sorted(self.keys.items()) if key.any()]
        return hashlib.sha256(repr((keys, self.bias, sorted(self.cues.items()))).encode()).digest()

    def __hash__(self) -> int:
        return hash(self.digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Gate) and self.digest == other.digest


@dataclass(frozen=True)
class Entry:
    """Tokens that the model is led to give where all of `needs` are open and each gate is above its floor.

    Of several that may speak, the one with the highest rank does: its `bias`, plus the gates' margins. It is silent if
    `unless` is open. A sequel follows an entry that has a `topic`, and must have another.
    """

    place: Place
    tokens: tuple[int, ...]
    needs: tuple[Scope, ...] = ()
    gates: tuple[tuple[Gate, float], ...] = ()
    bias: float = 0.0
    topic: int = -1
    unless: Scope | None = None


@dataclass(frozen=True, eq=False)
class Gated:
    """An overlay's gated entries. `values` has, for each of their tokens, the vector that leads the model to it."""

    entries: tuple[Entry, ...] = ()
    marks: Scope = frozenset()
    ending: tuple[int, ...] = ()
    values: Mapping[int, np.ndarray] = field(default_factory=dict)

    def holding(self, entries: Iterable[Entry]) -> Self:
        """Return a copy with these entries, and with the values of their tokens alone."""
        entries = tuple(entries)
        used = {*self.ending, *(token for entry in entries for token in entry.tokens)}
        values = {token: value for token, value in self.values.items() if token in used}
        return replace(self, entries=entries, values=values) if entries else type(self)()

    @property
    def scopes(self) -> list[Scope]:
        return list(dict.fromkeys(scope for entry in self.entries for scope in (*entry.needs, entry.unless) if scope))

    @property
    def gates(self) -> list[Gate]:
        return list(dict.fromkeys(gate for entry in self.entries for gate, _ in entry.gates))

    @property
    def sites(self) -> list[str]:
        """Those that the gates read."""
        return list(dict.fromkeys(site for gate in self.gates for site in gate.keys))
