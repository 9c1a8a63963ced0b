"""Remembers what each reply rested on, since a client sends back a chat's text alone."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

from engraft.memory.keeper import Grounds
from engraft.memory.words import tidy

_KEPT = 10_000  # replies

Exchanges = Sequence[tuple[str, str]]


def exchanges_in(messages: Sequence[Mapping[str, Any]]) -> list[tuple[str, str]]:
    """Each of the user's messages with the last reply to it, which may be empty. Both are tidy."""
    found: list[tuple[str, str]] = []
    for message in messages:
        if message["role"] == "user":
            found.append((tidy(message["content"]), ""))
        elif message["role"] == "assistant" and found:
            found[-1] = found[-1][0], tidy(message["content"])
    return found


class History:
    """Knows a reply by the whole chat that led to it, so that one client's "that" is never another's."""

    def __init__(self) -> None:
        self._grounds: dict[bytes, Grounds] = {}

    def record(self, exchanges: Exchanges, grounds: Grounds) -> None:
        self._grounds.pop(key := _key(exchanges), None)
        self._grounds[key] = grounds
        if len(self._grounds) > _KEPT:
            del self._grounds[next(iter(self._grounds))]

    def grounds(self, exchanges: Exchanges) -> Grounds | None:
        return self._grounds.get(_key(exchanges))


def _key(exchanges: Exchanges) -> bytes:
    return hashlib.sha256(ascii(list(exchanges)).encode()).digest()
