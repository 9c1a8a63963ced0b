"""The one long thing that the page is doing, and how far it has got."""

import threading
from time import monotonic
from typing import Any, Literal

from engraft.progress import Update

Kind = Literal["read", "write", "reply"]

_SETTLING = 2  # seconds of a task before its pace is trusted


class Activity:
    """A `Progress` that keeps the latest update and the warnings. Setting `stop` asks the work to end."""

    def __init__(self, kind: Kind, task: str) -> None:
        self.kind, self.stop, self.warnings = kind, threading.Event(), list[str]()
        self._first = self._latest = monotonic(), Update(task)

    def __call__(self, update: Update) -> None:
        if update.task is None:
            self.warnings.append(update.note)
            return
        self._latest = monotonic(), update
        if update.task != self._first[1].task or update.done < self._first[1].done:
            self._first = self._latest

    def view(self) -> dict[str, Any]:
        """`seconds_left` is for this task at its pace so far. Training may stop sooner."""
        (started, first), (now, latest) = self._first, self._latest
        left = None
        if latest.total and latest.done > first.done and now - started >= _SETTLING:
            left = round((latest.total - latest.done) * (now - started) / (latest.done - first.done))
        return vars(latest) | {"kind": self.kind, "seconds_left": left, "stopping": self.stop.is_set()}
