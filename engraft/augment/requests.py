"""What a writer is asked, and what it gives back."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol


@dataclass(frozen=True)
class Request:
    """The user's turn of a chat. The reply opens with `start`, and as a whole keeps to the GBNF `grammar`.

    A server may heed neither, so check what comes back.
    """

    text: str
    start: str = ""
    grammar: str | None = None


@dataclass(frozen=True)
class Task:
    """What a batch of requests shares. A reply ends after `limit` tokens, or after `lines` lines that hold text."""

    limit: int
    system: str | None = None
    shots: tuple[tuple[str, str], ...] = ()  # (request, reply) turns that come before each request
    lines: int | None = None

    def messages(self, text: str) -> list[tuple[str, str]]:
        """Return the chat for one request, as (role, text) pairs."""
        turns = [turn for asked, reply in self.shots for turn in (("user", asked), ("assistant", reply))]
        return [*([("system", self.system)] if self.system else []), *turns, ("user", text)]


@dataclass(frozen=True)
class Reply:
    """A writer's text, whether the token limit `cut` it off, and the identity of the `model` that gave it."""

    text: str
    cut: bool
    model: str


class Writer(Protocol):
    """A model that writes text for engraft."""

    def identity(self) -> str:
        """Return a text that differs wherever the replies may."""

    def replies(self, requests: Sequence[Request], task: Task) -> Iterator[Reply]:
        """Yield a reply to each request, in order."""


def without_thinking(text: str) -> str:
    """Return what a thinking model says after its thoughts, which is nothing if they never ended."""
    return text.rpartition("</think>")[2].partition("<think>")[0]
