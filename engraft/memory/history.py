"""Cuts from a chat what the model must not read: receipts, and whatever rested on an erased or corrected item."""

import hashlib
import threading
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from engraft.memory.receipts import ERASED, OFFER, STORED, UNCHANGED, is_receipt, listed
from engraft.memory.store import Store
from engraft.memory.words import one_line

_KEPT = 10_000  # replies

Message = Mapping[str, Any]


@dataclass(frozen=True)
class Exchange:
    """A user's message, and all that follows it up to the next."""

    messages: list[Message]

    @property
    def question(self) -> str:
        return _text(self.messages[0])

    @property
    def reply(self) -> str:
        return next((_text(message) for message in self.messages[::-1] if message["role"] == "assistant"), "")


def split_chat(messages: Sequence[Message]) -> tuple[list[Message], list[Exchange]]:
    """Return the messages before the user's first, and the exchanges."""
    opening, exchanges = list[Message](), list[Exchange]()
    for message in messages:
        if message["role"] == "user":
            exchanges.append(Exchange([]))
        (exchanges[-1].messages if exchanges else opening).append(message)
    return opening, exchanges


class History:
    """Knows which items each reply may have drawn on, since a client sends back a chat's text alone."""

    def __init__(self, store: Store) -> None:
        self._store, self._ids, self._lock = store, dict[bytes, frozenset[int]](), threading.Lock()

    def record(self, question: str, reply: str, ids: Iterable[int]) -> None:
        with self._lock:
            self._ids.pop(key := _key(question, reply), None)
            self._ids[key] = frozenset(ids)
            if len(self._ids) > _KEPT:
                del self._ids[next(iter(self._ids))]

    def readable(self, exchanges: Sequence[Exchange]) -> tuple[list[Exchange], set[int], set[int]]:
        """Return the exchanges that the model may read, the items that they may repeat, and those that were corrected.

        A reply can repeat an earlier one, so the chat starts anew after the last that an erased item may have reached.
        A corrected item takes the replies that it reached along too, unless the user then chose to keep it.
        """
        kept, reached, corrected = list[tuple[Exchange, set[int]]](), set[int](), set[int]()
        for exchange, following in zip(exchanges, [*exchanges[1:], None], strict=False):
            reply = exchange.reply
            ids = {*self._ids.get(_key(exchange.question, reply), ()), *listed(STORED, reply)}
            if listed(ERASED, reply) or len(self._store.items(ids)) < len(ids):
                kept, reached, corrected = [], set(), set()
                continue
            reached |= ids
            if not is_receipt(reply):
                kept.append((exchange, ids))
            elif listed(STORED, reply):
                older = set() if following and following.reply == UNCHANGED else set(listed(OFFER, reply))
                corrected = (corrected | older) - ids
                kept = [(one, own) for one, own in kept if not own & older]
        return [one for one, _ in kept], reached - corrected, corrected


def _text(message: Message) -> str:
    content = message.get("content")
    if isinstance(content, list):
        return "\n".join(
            part["text"] for part in content if isinstance(part, dict) and isinstance(part.get("text"), str)
        )
    return content if isinstance(content, str) else ""


def _key(question: str, reply: str) -> bytes:
    return hashlib.sha256(ascii((one_line(question), one_line(reply))).encode()).digest()
