"""Finds paragraphs, lists, headings and tables in text that has only positions to show them, as a PDF has."""

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from engraft.formats.blocks import MINOR, Block, Heading, Item, Paragraph, Table, is_heading_like

BULLET = re.compile(r"(?:[-*+–•◦▪●○■‣·\x7f\uf0b7\uf0a7]|(?P<number>\(?(?:\d{1,2}|[a-z])\)|\d{1,2}\.))(?: +|$)")
STOPS = tuple(".!?:。！？")

_PROSE = 28  # characters. A line of a column has more, and most cells have fewer


@dataclass(frozen=True)
class Span:
    """Words that stand together on a line. `size` is that of their type, and a heading has a `level`."""

    text: str
    left: float
    right: float
    top: float
    size: float
    place: str
    level: int | None = None

    @property
    def is_prose(self) -> bool:
        return len(self.text.encode()) >= _PROSE


Line = Sequence[Span]
Wraps = Callable[[Span, Span], bool]  # whether the second line goes on with the first


def blocks_of(lines: Sequence[Line], wraps: Wraps) -> Iterator[Block]:
    """Yield the blocks in lines that run from the top down. Their texts keep a line feed wherever a line ended."""
    lines, at, prose = [_with_bullet(line) for line in lines], 0, list[Span]()
    while at < len(lines):
        rows = lines[at : _end_of_table(lines, at)]
        at += len(rows)
        if sum(len(row) > 1 for row in rows) < 2:
            prose += map(_whole, rows)
            continue
        yield from _paragraphs(prose, wraps)
        prose = []
        yield from _table(rows, wraps)
    yield from _paragraphs(prose, wraps)


def bold_header(lines: Sequence[Line]) -> int | None:
    """Return 1 if a table's first line is set like a heading and its last is not. Else the type says nothing."""
    first, last = (all(span.level for span in line) for line in (lines[0], lines[-1]))
    return 1 if first and not last else None


def _whole(line: Line) -> Span:
    return replace(line[0], text=" ".join(span.text for span in line), right=line[-1].right)


def _with_bullet(line: Line) -> Line:
    """Return a line whose bullet, or whose heading's number, is no cell of its own."""
    if len(line) != 2:
        return line
    mark, rest = line
    is_mark = BULLET.fullmatch(mark.text) or (rest.level and re.fullmatch(r"[\dA-Z][\d.]*", mark.text))
    return [replace(rest, text=f"{mark.text} {rest.text}", left=mark.left)] if is_mark else line


def _overlap(one: Span, other: Span) -> bool:
    return one.left < other.right and other.left < one.right


def _end_of_table(lines: Sequence[Line], start: int) -> int:
    """A table goes on while its lines have several cells, or one that keeps to a column and follows closely."""
    if len(last := lines[start]) < 2:
        return start + 1
    for at in range(start + 1, len(lines)):
        line = lines[at]
        gap = (line[0].top - lines[at - 1][0].top) / line[0].size
        if len(line) > 1 and gap < 3.5:
            last = line
        elif len(line) > 1 or gap > 1.8 or sum(_overlap(line[0], cell) for cell in last) > 1:
            return at
    return len(lines)


def _table(lines: Sequence[Line], wraps: Wraps) -> Iterator[Block]:
    columns = _columns(lines)
    stacks = [[cell for line in lines for cell in line if _overlap(cell, column)] for column in columns]
    if len(columns) < 2:
        yield from _paragraphs([_whole(line) for line in lines], wraps)
    elif all(map(_is_column_of_prose, stacks)):
        for at in range(len(columns)):
            own = [cell for line in lines for cell in line if _places(cell, columns)[0] == at]
            yield from _paragraphs(own, wraps)
    else:
        rows: list[tuple[str, list[str]]] = []
        for above, line in itertools.pairwise([lines[0], *lines]):
            cells = [""] * len(columns)
            for cell in line:
                for at in _places(cell, columns):
                    cells[at] = f"{cells[at]} {cell.text}".strip()
            if rows and line[0].top - above[0].top < 1.45 * line[0].size and _goes_on(rows, cells):
                rows[-1][1][:] = [f"{old}\n{new}".strip() for old, new in zip(rows[-1][1], cells, strict=True)]
            else:
                rows.append((line[0].place, cells))
        yield Table(rows, bold_header(lines))


def _columns(lines: Sequence[Line]) -> list[Span]:
    """Return the stretches that cells cover. A cell above or below two others spans them, and does not join them."""
    widest = sorted(lines, key=len, reverse=True)[:8]
    cells = [
        cell for line in lines for cell in line if all(sum(_overlap(cell, one) for one in row) < 2 for row in widest)
    ]
    columns: list[Span] = []
    for cell in sorted(cells, key=lambda cell: cell.left):
        if columns and cell.left < columns[-1].right:
            columns[-1] = replace(columns[-1], right=max(cell.right, columns[-1].right))
        else:
            columns.append(cell)
    # A header that is centred above two columns, or set beside its numbers, has no column of its own.
    below = [column for column in columns if any(_overlap(cell, column) for line in lines[1:] for cell in line)]
    return below if len(below) >= len(lines[0]) else columns


def _places(cell: Span, columns: Sequence[Span]) -> list[int]:
    gaps = [max(column.left - cell.right, cell.left - column.right, 0) for column in columns]
    return [at for at, gap in enumerate(gaps) if gap <= 2 * min(gaps)]


def _is_column_of_prose(spans: Sequence[Span]) -> bool:
    """Its lines are long, and sentences run from one into the next."""
    running = sum(not one.text.endswith(STOPS) and other.text[0].islower() for one, other in itertools.pairwise(spans))
    is_long = sum(span.is_prose for span in spans) >= len(spans) / 2
    return is_long and (running > 0 or sum(span.text.endswith(".") for span in spans) >= len(spans) / 2)


def _goes_on(rows: Sequence[tuple[str, Sequence[str]]], cells: Sequence[str]) -> bool:
    """Return whether a line holds the rest of cells that were too long for the line above, and no new row."""
    filled = [(old, new) for old, new in zip(rows[-1][1], cells, strict=True) if new]
    if len(filled) == len(cells) or not all(old for old, _ in filled):
        return False
    if all(new[0].islower() for _, new in filled) and (not cells[0] or not rows[-1][1][0][:1].islower()):
        return True
    return not cells[0] and len(rows) > 1 and all(" " in old and not old[0].isdigit() for old, _ in filled)


def _paragraphs(spans: Sequence[Span], wraps: Wraps) -> Iterator[Block]:
    runs: list[list[Span]] = []
    for span in spans:
        last = runs[-1][-1] if runs else None
        # A number that ends a sentence may start a line, so a list starts only after a stop or another item.
        is_item = BULLET.match(span.text) and (
            not last
            or last.text.endswith(STOPS)
            or BULLET.match(runs[-1][0].text)
            or not span.text[0].isalnum()
            or span.text.startswith("1")
        )
        if last and not is_item and last.level == span.level and wraps(last, span):
            runs[-1].append(span)
        else:
            runs.append([span])
    for first, *rest in runs:
        text = "\n".join(span.text for span in (first, *rest))
        if first.level is not None and (is_heading_like(text) or (first.level < MINOR and len(text) < 200)):
            yield Heading(text, first.place, first.level)
        elif (bullet := BULLET.match(text)) and text[bullet.end() :]:
            yield Item(text[bullet.end() :], first.place, bullet["number"] or "-")
        else:
            yield Paragraph(text, first.place)
