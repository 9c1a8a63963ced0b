"""`engraft chat --compare`: each line of input is a question, and the two replies stream side by side."""

from __future__ import annotations

import sys
from collections import deque
from typing import TYPE_CHECKING

from rich.live import Live
from rich.table import Table
from rich.text import Text

from engraft.cli.display import plain, questions, say_table

if TYPE_CHECKING:
    from engraft import Comparison, Replies


def converse(comparison: Comparison) -> None:
    for question in questions():
        if sys.stdout.isatty():
            with Live(refresh_per_second=15) as live:
                for replies in comparison.ask(question):
                    live.update(_columns(replies))
        else:
            (replies,) = deque(comparison.ask(question), maxlen=1)
            say_table(("", ""), [("question", question), ("base", replies.base), ("overlay", replies.overlay)])


def _columns(replies: Replies) -> Table:
    table = Table(box=None, expand=True)
    for header in ("base", "overlay"):
        table.add_column(header, ratio=1, overflow="fold")
    table.add_row(Text(plain(replies.base)), Text(plain(replies.overlay)))
    return table
