"""Puts each row of a document's table into a text that carries its headers."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from engraft.errors import InputError
from engraft.formats.blocks import MAX_CELLS, Item, Paragraph, Table, Warn, tidy
from engraft.formats.fields import BadRecordError, Row, field_names

_NUMBER = re.compile(r"\W{0,3}\d")
_YEAR = re.compile(r"(19|20)\d\d(\W\d\d+)?")
# What people call the column that names each row's thing, the likeliest first.
_THINGS = (
    *("subject", "name", "full_name", "entity", "person", "employee", "member", "character", "product", "item", "term"),
    *("title", "topic", "contact", "customer", "company", "who", "first_name"),
)
ROW_NUMBERS = ("", "id", "no", "nr", "index", "row", "unnamed_0")


def table_parts(table: Table) -> Iterator[tuple[tuple[str, ...], Paragraph | Item]]:
    """Yield each row after the titles that it stands under. A row that is a label and its value is an item."""
    rows = [(place, [cell.strip() for cell in cells]) for place, cells in table.rows]
    used = sorted({at for _, cells in rows for at, cell in enumerate(cells) if cell})
    marked = table.header_rows and sum(any(cells) for _, cells in rows[: table.header_rows])
    rows = [(place, [cells[at] if at < len(cells) else "" for at in used]) for place, cells in rows if any(cells)]
    if len(used) > 2 and any(not _is_form(cells) and all(cells) for _, cells in rows[:9]):
        for at, (place, cells) in enumerate(itertools.takewhile(lambda row: not any(row[1][2:]), rows)):
            if cells[0].endswith(":"):  # "Exported:" and its date, above the header
                rows[at] = place, [" ".join(cells).strip()] * len(used)
    if all(len(set(cells) - {""}) == 1 for _, cells in rows):
        yield from (((), Paragraph(_one_line(max(cells)), place)) for place, cells in rows)
        return
    start = next(
        at for at, (_, cells) in enumerate(rows) if not _is_title(cells, rows[at + 1 : at + 2], at < (marked or 0))
    )
    titles = tuple(_one_line(max(cells)) for _, cells in rows[:start] if len(max(cells)) < 100)
    yield from (
        ((), Paragraph(_one_line(max(cells)), place)) for place, cells in rows[:start] if len(max(cells)) >= 100
    )
    texts = [cells for _, cells in rows[start:]]
    if marked is None or 0 < marked <= start:
        marked = start + _guess_header(texts)
    height = max(marked - start, 0) if len(texts) > 1 else 0
    height = min(max(height, _header_height(texts)) if height else 0, len(texts) - 1)
    labels, section = _joined_header(texts[:height]), tuple[str, ...]()
    for (place, cells), (_, below) in itertools.pairwise([*rows[start + height :], ("", [])]):
        if len(set(cells)) == 1 and len(set(below)) > 1 and len(cells[0]) < 100:  # merged across the table
            section = (_one_line(cells[0]),)
        elif cells not in texts[:height]:  # pages repeat the header
            yield from (((*titles, *section), part) for part in _row(labels, cells, place))


def sheet_tables(rows: Iterable[Row], path: Path, warn: Warn) -> Iterator[Table]:
    """Yield the tables of a sheet or a CSV file. Raises InputError if a row is faulty, or there are too many."""
    filled, count = [], 0
    for place, cells in rows:
        if isinstance(cells, BadRecordError):
            raise InputError(f"{path}, {place}: {cells}")
        if (count := count + len(cells)) > MAX_CELLS:
            raise InputError(f"{path} has more than {MAX_CELLS:,} cells, the limit for a table. Split it.")
        for fault in (cell for cell in cells if isinstance(cell, BadRecordError)):
            warn(f"{place}: a cell was left out: {fault}")
        filled.append((place, cells))
    texts = ((place, [tidy(cell) if isinstance(cell, str) else "" for cell in cells]) for place, cells in filled)
    table: list[tuple[str, list[str]]] = []
    for is_filled, found in itertools.groupby(texts, lambda row: any(row[1])):
        run = list(found) * is_filled
        if table and run and _starts_table([cells for _, cells in run[:20]], [cells for _, cells in table[:20]]):
            yield Table(table)
            table = []
        table += run
    if table:
        yield Table(table)


def _starts_table(rows: Sequence[Sequence[str]], above: Sequence[Sequence[str]]) -> bool:
    """Return whether the rows after a blank one are another table, and not more of the one above."""
    wide, earlier = ([cells for cells in own if len(set(cells) - {""}) > 1] for own in (rows, above))
    if not (wide and earlier) or wide[0] == earlier[0] or any(map(_is_value, wide[0])):
        return False
    is_wider = sum(map(bool, wide[0])) > max(sum(map(bool, cells)) for cells in earlier)
    return len(wide) > 1 and (
        is_wider or wide[0] != rows[0] or _heads_numbers(wide[0], earlier[-1]) or thing_column(wide[0]) is not None
    )


def thing_column(labels: Sequence[str]) -> int | None:
    """Return the column that names each row's thing in a wide table, if its label shows that."""
    if len(set(names := field_names(labels)) - {""}) < 2:
        return None
    first = next((at for at, name in enumerate(names) if name not in ROW_NUMBERS), 0)
    if names[first] in _THINGS or (names[first].endswith("_name") and names[first] != "last_name"):
        return first
    return next((names.index(thing) for thing in (*_THINGS[:4], "first_name", "title") if thing in names), None)


def _header_height(rows: Sequence[Sequence[str]]) -> int:
    """Return how many rows a header takes that starts with the first: more than one where cells span columns."""
    height = 1
    for above, row, below in zip(rows[:3], rows[1:], rows[2:], strict=False):
        pairs = list(itertools.zip_longest(above, row, fillvalue=""))
        is_split = any(
            top in ("", left) and one and other and one != other
            for (left, one), (top, other) in itertools.pairwise(pairs)
        )
        is_under = (
            any(cell in ("", top) and top for top, cell in pairs) or not any(above[:1]) or _heads_numbers(row, below)
        )
        units = [(cell, number) for cell, number in zip(row, below, strict=False) if cell]
        is_units = not any(row[:1]) and all(len(cell) < 8 and _NUMBER.match(number) for cell, number in units)
        if not ((is_split and is_under and any(above[1:])) or is_units) or any(map(_is_value, row)):
            break
        height += 1
    return height


def _heads_numbers(cells: Sequence[str], below: Sequence[str]) -> bool:
    return any(
        cell and not re.search(r"\d", cell) and _NUMBER.match(one) for cell, one in zip(cells, below, strict=False)
    )


def _joined_header(rows: Sequence[Sequence[str]]) -> list[str]:
    """Return each column's label, such as "Summer Opens". In an upper row, an empty cell belongs to its left."""

    def own_or_left(left: str, cell: str) -> str:
        return cell or left

    spread = [list(itertools.accumulate(row, own_or_left)) for row in rows[:-1]]
    columns = itertools.zip_longest(*spread, *rows[-1:], fillvalue="")
    return [" ".join(" ".join(dict.fromkeys(column)).split()) for column in columns]


def _one_line(cell: str) -> str:
    """Return a cell's lines, or the items of its list, with commas between them."""
    lines = cell.strip().split("\n")
    lines = [line.strip().removeprefix("- ") for line in lines] if len(lines) > 1 else lines
    return (
        " ".join(line + "," * (line[-1:] not in ".!?:;,") for line in lines[:-1]) + " " * (len(lines) > 1) + lines[-1]
    )


def _is_value(cell: str) -> bool:
    return bool(_NUMBER.match(cell)) and not _YEAR.fullmatch(cell)


def _is_title(cells: Sequence[str], below: Sequence[tuple[str, Sequence[str]]], is_marked: bool) -> bool:
    """A row with one text is a title, unless that heads some of the columns only."""
    return len(set(cells) - {""}) == 1 and bool(
        cells[0] or not below or (len(cells) > 2 and not is_marked and below[0][1][0] and not any(cells[2:]))
    )


def _is_form(cells: Sequence[str]) -> bool:
    """Return whether a row is of labels, each with its value in the same cell or the next."""
    filled = list(filter(None, cells))
    return bool(filled) and (
        filled[0].endswith((":", "：")) or all(re.match(r"[^:\d]{1,30}: ", cell) for cell in filled)
    )


def _is_bare_form(cells: Sequence[str]) -> bool:
    """Return whether a row looks like two labels with no colon, each before its value."""
    values = [cell for cell in cells[1::2] if not _YEAR.fullmatch(cell)]
    return len(cells) == 4 and bool(re.search(r"\d", "".join(values))) and not re.search(r"\d", "".join(cells[::2]))


def _guess_header(rows: Sequence[Sequence[str]]) -> int:
    """Return 1 if the first row is a header. Two columns are labels and values, unless that row stands out."""
    first, *rest = rows[:20]
    if (_is_form(first) and all(map(_is_form, rest[:2]))) or 3 * sum(map(bool, first)) < len(first):
        return 0
    if any(
        cell and not cell[0].isdigit() and cell == row[at]
        for row in rest[1:]
        for at, cell in enumerate(first)
        if row != first
    ):
        return 0  # a column's name is not among its values
    if _is_bare_form(first) and all(not re.search(r"\d", "".join(row[::2])) for row in rest):
        return 0
    numeric = [
        bool(cells) and all(re.search(r"\d", cell) for cell in cells)
        for cells in ([row[at] for row in rest if row[at]] for at in range(len(first)))
    ]
    is_unlike = any(is_numeric and not re.search(r"\d", cell) for cell, is_numeric in zip(first, numeric, strict=True))
    if len(first) == 2:
        return int((is_unlike and len(rest) > 1) or (thing_column(first) is not None and " " not in first[1]))
    return int(is_unlike or not first[0] or not any(map(_is_value, first)))


def _row(labels: Sequence[str], given: Sequence[str], place: str) -> Iterator[Paragraph | Item]:
    cells = list(map(_one_line, given))
    is_comment = not any(cells[1:]) and cells[0].count(" ") > 3
    if labels and len(set(cells)) > 1 and not is_comment:
        pairs = dict.fromkeys(pair for pair in zip(labels, cells, strict=True) if pair[1])
        text = "; ".join(f"{label.rstrip(':')}: {cell}" if label else cell for label, cell in pairs)
        yield Paragraph(text, place, True, labels, given)
        return
    filled = [cell for cell, _ in itertools.groupby(cells) if cell]
    if _is_form(filled):
        text = "".join(
            cell + (" " if cell.endswith((":", "：")) and not after.endswith((":", "：")) else "\n")
            for cell, after in itertools.pairwise([*filled, ""])
        )
        yield from (Item(line.strip(), place) for line in text.strip().split("\n"))
    else:
        yield Item(": ".join(filled), place) if len(filled) == 2 else Paragraph(" | ".join(filled), place, True)
