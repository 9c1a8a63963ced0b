"""Reads the rows of an .xlsx workbook with openpyxl, with each cell as its sheet shows it."""

import datetime
import io
import itertools
import re
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import anydoc
import openpyxl
from lxml import etree
from openpyxl.cell import WriteOnlyCell
from openpyxl.utils.cell import coordinate_to_tuple, range_boundaries

from engraft.errors import InputError
from engraft.formats.blocks import LEVEL, LOWERED, MAX_CELLS, RAISED, Warn, tidy, warn_of
from engraft.formats.fields import BadRecordError, Cell

_DATE_PART = re.compile(r'(?i)"[^"]*"|\\.|\[[^\]]*\]|AM/PM|y+|m+|d+|h+|s+')
_DATE_CODES = {"yy": "%y", "yyyy": "%Y", "mmm": "%b", "mmmm": "%B", "ddd": "%a", "dddd": "%A", "am/pm": "%p"}
# These are shown as the reader's country writes dates, so no spelling of theirs is the author's.
_LOCAL_DATE = re.compile(r"mm-dd-yy$|m/d/yy h:mm$|\[\$-(?!409|en)")
_BATCH = 20_000  # numbers

Rows = list[tuple[str, list[Cell]]]


@dataclass
class _Layout:
    """What openpyxl does not tell of a sheet that it streams. Rows and columns count from 1."""

    height: int = 0
    width: int = 0
    merged: list[Any] = field(default_factory=list)
    hidden_rows: set[int] = field(default_factory=set)
    hidden_columns: set[int] = field(default_factory=set)
    uncomputed: set[tuple[int, int]] = field(default_factory=set)


def read_sheets(path: Path, warn: Warn) -> dict[str, Rows]:
    """Return the rows of each visible sheet, by its name. A merged cell stands in each place that it covers.

    Raises InputError if the workbook is damaged or past the limit.
    """
    sheets, left_out = {}, Counter[str]()
    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True, rich_text=True).worksheets:
                if sheet.sheet_state == "visible":
                    sheets[sheet.title] = _rows(sheet, path, left_out)
                else:
                    warn(f"the hidden sheet {sheet.title!r} was left out.")
    except (InputError, MemoryError):
        raise
    except Exception as error:  # a damaged workbook raises whatever the zip and XML readers do
        raise InputError(f"{path} is a damaged workbook ({error}). Save it again as .xlsx, or as CSV.") from None
    warn_of(left_out, warn)
    return sheets


def _layout(sheet: Any, left_out: Counter[str]) -> _Layout:
    layout, row = _Layout(), 0
    tags = ("{*}row", "{*}col", "{*}mergeCell", "{*}drawing", "{*}legacyDrawing")
    for _, element in etree.iterparse(sheet._get_source(), tag=tags, resolve_entities=False):
        name, is_hidden = etree.QName(element).localname, element.get("hidden") in ("1", "true")
        if name == "row":
            row, column = int(element.get("r", row + 1)), 0
            layout.hidden_rows.update([row] * is_hidden)
            for cell in element:
                column = coordinate_to_tuple(cell.get("r"))[1] if cell.get("r") else column + 1
                if len(cell):
                    layout.height, layout.width = row, max(layout.width, column)
                    if cell[0].tag.endswith("}f") and not cell.findtext("{*}v") and cell.get("t") != "str":
                        layout.uncomputed.add((row, column))
        elif name == "col":
            layout.hidden_columns.update(
                range(int(element.get("min")), min(int(element.get("max")), 16384) + 1) if is_hidden else ()
            )
        elif name == "mergeCell":
            layout.merged.append(range_boundaries(element.get("ref")))
        else:
            left_out["sheets' pictures, charts and comments"] += 1
        element.clear()
    return layout


def _rows(sheet: Any, path: Path, left_out: Counter[str]) -> Rows:
    layout = _layout(sheet, left_out)
    merged = [
        (range(top - 1, min(bottom, layout.height)), range(left - 1, min(right, layout.width)))
        for left, top, right, bottom in layout.merged
    ]
    if max(layout.height * layout.width, sum(len(rows) * len(columns) for rows, columns in merged)) > MAX_CELLS:
        raise InputError(f"{path}: the sheet {sheet.title!r} spans more than {MAX_CELLS:,} cells, the limit. Split it.")
    grid, numbers = list[list[Cell]](), []
    for cells in sheet.iter_rows(1, layout.height, 1, layout.width) if layout.height else ():
        grid.append(row := list[Cell]())
        for cell in cells:
            if cell.value is not None and cell.font and cell.font.strike:
                left_out["struck-out cells"] += 1
                row.append("")
                continue
            if type(cell.value) in (int, float) and cell.number_format not in ("General", "@"):
                numbers.append((row, len(row), (cell.value, cell.number_format)))
            row.append(_shown(cell, left_out))
    formatted = _formatted(list({number for *_, number in numbers}))
    for row, at, pair in numbers:
        row[at] = formatted[pair]
    for number, column in layout.uncomputed:
        name = f"{openpyxl.utils.get_column_letter(column)}{number}"
        grid[number - 1][column - 1] = BadRecordError(
            f"cell {name} has a formula with no result. Save the file from a spreadsheet."
        )
    for rows, columns in merged:
        for at, column in itertools.product(rows, columns):
            grid[at][column] = grid[rows[0]][columns[0]]
    left_out["hidden rows"] += sum(any(grid[number - 1]) for number in layout.hidden_rows if number <= len(grid))
    left_out["hidden columns"] += sum(column <= layout.width for column in layout.hidden_columns)
    return [
        (
            f"sheet {sheet.title!r}, row {number}",
            [cell for at, cell in enumerate(row, 1) if at not in layout.hidden_columns],
        )
        for number, row in enumerate(grid, 1)
        if number not in layout.hidden_rows
    ]


def _shown(cell: Any, left_out: Counter[str]) -> Cell:
    value = cell.value
    if value is None:
        return ""
    if cell.data_type == "e":
        return BadRecordError(f"cell {cell.coordinate} holds the error {value}. Put the value there.")
    if isinstance(value, list):  # text in several styles
        return tidy("".join(_styled(part, left_out) for part in value))
    if isinstance(value, datetime.date | datetime.time):
        return _date(value, cell.number_format)
    if isinstance(value, datetime.timedelta):
        minutes, seconds = divmod(round(value.total_seconds()), 60)
        return f"{minutes // 60}:{minutes % 60:02}" + f":{seconds:02}" * ("s" in cell.number_format)
    if isinstance(value, bool):
        return str(value).upper()
    return f"{value:.15g}" if isinstance(value, float) else str(value).replace("_x000D_", "")


def _styled(part: Any, left_out: Counter[str]) -> str:
    if isinstance(part, str):
        return part
    left_out["struck-out passages"] += bool(part.font.strike)
    mark = {"superscript": RAISED, "subscript": LOWERED}.get(part.font.vertAlign)
    return "" if part.font.strike else f"{mark}{part.text}{LEVEL}" if mark else part.text


def _date(value: Any, style: str) -> str:
    style = style.split(";")[0]
    if _LOCAL_DATE.match(style) and "y" in style.lower():
        return value.isoformat().replace("T", " ").removesuffix(":00").removesuffix(" 00:00")
    if isinstance(value, datetime.time):
        value = datetime.datetime.combine(datetime.date.min, value)

    def spelt(found: re.Match[str]) -> str:
        code = found[0].lower()
        if code in _DATE_CODES or code[0] in '"\\[':
            return (
                value.strftime(_DATE_CODES[code])
                if code in _DATE_CODES
                else ""
                if code[0] == "["
                else found[0].strip('"\\')
            )
        is_minute = re.search(r"(?i)h\W*$", style[: found.start()]) or re.match(r"(?i)\W*s", style[found.end() :])
        field = {
            "y": "%Y",
            "m": "%M" if is_minute else "%m",
            "d": "%d",
            "h": "%I" if "AM/PM" in style.upper() else "%H",
            "s": "%S",
        }
        return str(int(value.strftime(field[code[0]]))).zfill(len(code))

    return _DATE_PART.sub(spelt, style)


def _formatted(numbers: Sequence[tuple[float, str]]) -> dict[tuple[float, str], str]:
    """Return how each (number, format) is shown. anydoc knows Excel's formats, but takes them only in a workbook."""
    shown = {}
    for start in range(0, len(numbers), _BATCH):
        book, batch = openpyxl.Workbook(write_only=True), numbers[start : start + _BATCH]
        sheet = book.create_sheet()
        for value, style in batch:
            (cell := WriteOnlyCell(sheet, value)).number_format = style
            sheet.append(["(", cell, ")"])  # between others, so that a cell that shows nothing keeps its place
        book.save(saved := io.BytesIO())
        table: Any = anydoc.to_document(saved.getvalue(), "xlsx").blocks[-1].table
        for number, row in zip(batch, table.grid, strict=True):
            shown[number] = tidy("".join(inline.text for block in row[1].cell.blocks for inline in block.content))
    return shown
