"""Progress on stderr and results on stdout. Users' text is never read as markup."""

import itertools
import json
import os
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, ParamSpec, TypeVar

from rich import progress as bars
from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from engraft.progress import Progress, Update

_SECONDS_BETWEEN_LINES = 15
_WIDEST_COLUMN = 60
MOST_LISTED = 10  # rows of a list that could be long

P = ParamSpec("P")
Result = TypeVar("Result")


def count_facts(count: int) -> str:
    return f"{count} fact{'s' * (count != 1)}"


def plain(text: object) -> str:
    """Control characters are shown, so that nothing in a file can steer the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", lambda found: ascii(found[0])[1:-1], str(text))


def say(text: object = "") -> None:
    sys.stdout.write(plain(text) + "\n")


def warn(text: object) -> None:
    sys.stderr.write(plain(text) + "\n")


def say_json(value: Any) -> None:
    sys.stdout.write(json.dumps(value, indent=1, default=os.fspath) + "\n")


def say_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Columns are aligned, and never cut or wrapped. Headers that are all empty are left out."""
    lines = [
        line
        for row in ([headers] if any(headers) else []) + list(rows)
        for line in itertools.zip_longest(*(plain(cell).split("\n") for cell in row), fillvalue="")
    ]
    widths = [min(max(map(cell_len, column)), _WIDEST_COLUMN) for column in zip(*lines, strict=True)]
    for line in lines:
        say("  ".join(cell + " " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True)).rstrip())


@contextmanager
def showing_progress() -> Iterator[Progress]:
    """A bar on a terminal; in a log, a line now and then."""
    console = Console(stderr=True)
    if not console.is_terminal:
        yield _Lines()
        return
    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TextColumn("{task.fields[note]}", markup=False),
        bars.TimeRemainingColumn(),
    )
    with bars.Progress(*columns, console=console, transient=True) as display:

        def show(update: Update) -> None:
            if update.task is None:
                console.print(Text(plain(update.note)))
                return
            if [task.description for task in display.tasks] != [update.task]:
                for task in display.task_ids:
                    display.remove_task(task)
                display.add_task(update.task, total=update.total, note="")
            display.update(display.task_ids[0], completed=update.done, total=update.total, note=update.note)

        yield show


def with_progress(function: Callable[P, Result], /, *arguments: P.args, **options: P.kwargs) -> Result:
    """Call a public function, and show its progress meanwhile."""
    with showing_progress() as progress:
        options["progress"] = progress
        return function(*arguments, **options)


def questions() -> Iterator[str]:
    """Yield the lines of input that are not empty, with a prompt on a terminal."""
    with suppress(EOFError):
        while True:
            yield from filter(None, [input("> " if sys.stdin.isatty() else "").strip()])


class _Lines:
    def __init__(self) -> None:
        self._tasks: set[str] = set()
        self._shown_at = 0.0

    def __call__(self, update: Update) -> None:
        if update.task is None:
            warn(update.note)
        elif update.task not in self._tasks:
            self._tasks.add(update.task)
            self._shown_at = time.monotonic()
            warn(update.task)
        elif time.monotonic() - self._shown_at > _SECONDS_BETWEEN_LINES:
            self._shown_at = time.monotonic()
            amount = f": {update.done} of {update.total}" if update.total else ""
            warn(update.task + amount + (f" ({update.note})" if update.note else ""))
