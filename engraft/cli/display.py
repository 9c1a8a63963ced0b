"""Progress on stderr and results on stdout. Users' text is never read as markup."""

import json
import re
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from rich import progress as bars
from rich.console import Console
from rich.table import Table
from rich.text import Text

from engraft.progress import Progress, Update

_SECONDS_BETWEEN_LINES = 15


def plain(text: object) -> str:
    """Control characters are shown, so that nothing in a file can steer the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", lambda found: ascii(found[0])[1:-1], str(text))


def say(text: object = "") -> None:
    sys.stdout.write(plain(text) + "\n")


def remark(text: object) -> None:
    sys.stderr.write(plain(text) + "\n")


def say_json(value: Any) -> None:
    sys.stdout.write(json.dumps(value, indent=1) + "\n")


def say_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(box=None, pad_edge=False, show_header=any(headers))
    for header in headers:
        table.add_column(header, overflow="fold")
    for row in rows:
        table.add_row(*(Text(plain(cell)) for cell in row))
    with (console := Console(width=None if sys.stdout.isatty() else 200)).capture() as captured:
        console.print(table)
    sys.stdout.writelines(line.rstrip() + "\n" for line in captured.get().splitlines())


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


class _Lines:
    def __init__(self) -> None:
        self._task: str | None = None
        self._shown_at = 0.0

    def __call__(self, update: Update) -> None:
        if update.task is None:
            remark(update.note)
        elif update.task != self._task:
            self._task, self._shown_at = update.task, time.monotonic()
            remark(update.task)
        elif time.monotonic() - self._shown_at > _SECONDS_BETWEEN_LINES:
            self._shown_at = time.monotonic()
            remark(f"{update.task}: {update.done} of {update.total}" + (f" ({update.note})" if update.note else ""))
