"""Records from rows under a header, and the rows of CSV and TSV text."""

import csv
import io
import itertools
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from engraft.errors import InputError
from engraft.formats.fields import KNOWN_NAMES, BadRecordError, field_name, record_of

Cell = str | BadRecordError
Row = tuple[str, Sequence[Cell] | BadRecordError]  # with its place

_TITLE_ROWS = 30
_LIST_SEPARATORS = {"aliases": r"[|;\n]", "answers": r"[|;\n]", "sentences": r"[|\n]", "choices": r"[|\n]"}


def table_records(rows: Iterable[Row]) -> Iterator[tuple[str, object]] | None:
    """None if no header is found. Whatever stands above the header is a title."""
    filled = (row for row in rows if isinstance(row[1], BadRecordError) or any(map(_is_filled, row[1])))
    for _, cells in itertools.islice(filled, _TITLE_ROWS):
        if not isinstance(cells, BadRecordError) and _is_header(names := _names(cells)):
            return (
                (place, cells if isinstance(cells, BadRecordError) else _record(names, cells))
                for place, cells in filled
                if isinstance(cells, BadRecordError) or _names(cells[: len(names)]) != names
            )
    return None


def no_header(path: Path, kind: str) -> InputError:
    columns = "subject, relation and answer" if kind == "fact" else "prompt and answer"
    return InputError(
        f"{path} has no header row that engraft knows. Add one that names the columns, such as {columns}."
    )


def delimited_records(text: str, path: Path, kind: str) -> Iterator[tuple[str, object]]:
    """The delimiter is the one that makes a header."""
    for delimiter in "\t;,|":
        quoting = True
        if delimiter == "\t" and "\t" in text:
            # Spreadsheets quote the cells of a TSV, and scripts leave quotes as they are.
            quoting = not any(isinstance(cells, BadRecordError) for _, cells in _rows(text, delimiter, quoting))
        if records := table_records(_rows(text, delimiter, quoting)):
            return records
    if not text.strip():
        return iter(())
    raise no_header(path, kind)


def _rows(text: str, delimiter: str, quoting: bool) -> Iterator[Row]:
    reader = csv.reader(
        io.StringIO(text),
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if quoting else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=True,
    )
    while True:
        place = f"line {reader.line_num + 1}"
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            yield place, BadRecordError(f'its quotes do not pair up ({error}). Inside a quoted cell, write " as "".')
        else:
            # ="007" is how spreadsheets are made to keep a number as text.
            yield place, [re.sub(r'^="(.*)"$', r"\1", cell) for cell in cells]


def _is_filled(cell: Cell) -> bool:
    return isinstance(cell, BadRecordError) or bool(cell.strip())


def _names(cells: Sequence[Cell]) -> list[str]:
    """Up to the last column that has one."""
    names = [field_name(cell) if isinstance(cell, str) else "" for cell in cells]
    while names and not names[-1]:
        names.pop()
    return names


def _is_header(names: Sequence[str]) -> bool:
    fields = {KNOWN_NAMES[name] for name in names if name in KNOWN_NAMES}
    return len(fields) > 1 and not fields.isdisjoint({"answer", "answers"})


def _record(names: Sequence[str], cells: Sequence[Cell]) -> object:
    if any(map(_is_filled, cells[len(names) :])):
        return BadRecordError(
            "it has more cells than the header has names. Name that column, or put a cell that holds the delimiter "
            'in "double quotes".'
        )
    return record_of((name, _value(name, cell)) for name, cell in zip(names, cells, strict=False))


def _value(name: str, cell: Cell) -> object:
    separator = _LIST_SEPARATORS.get(KNOWN_NAMES.get(name, ""))
    if separator is None or isinstance(cell, BadRecordError):
        return cell
    if re.match(r"\s*\[\s*'", cell):
        return BadRecordError(f"{name!r} holds a Python list. Write its items with | between them.")
    with suppress(ValueError, RecursionError):
        if isinstance(listed := json.loads(cell, parse_int=str, parse_float=str), list):
            return listed
    return re.split(separator, cell)
