"""How long jobs report on themselves. Only the command line prints; everything else calls back."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Update:
    """`done` of `total` units of `task` are finished. An update with no task is a warning or a notice for the user."""

    task: str | None
    done: int = 0
    total: int | None = None
    note: str = ""


Progress = Callable[[Update], None]


def silent(update: Update) -> None:
    """The default: report nothing."""
