"""Records from an .xlsx workbook, with each cell as its sheet shows it."""

import datetime
import decimal
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from engraft.errors import InputError
from engraft.formats.fields import BadRecordError, UnclearCellError
from engraft.formats.kinds import abridged
from engraft.formats.tables import Cell, Remark, Row, no_header, table_records

_PLAIN_NUMBER = re.compile(r"(?P<grouped>#,##)?(?P<whole>0+)(?:\.(?P<decimals>0+))?(?P<percent>%)?")


def workbook_records(path: Path, kind: str, remark: Remark) -> Iterator[tuple[str, object]]:
    """Yield the records of every visible sheet that has a header, with a remark on each other sheet."""
    import openpyxl  # it is slow to import

    found = False
    try:
        with path.open("rb") as first, path.open("rb") as second, warnings.catch_warnings(action="ignore"):
            values = openpyxl.load_workbook(first, read_only=True, data_only=True).worksheets
            for sheet, formulas in zip(values, openpyxl.load_workbook(second, read_only=True).worksheets, strict=True):
                if sheet.sheet_state != "visible":
                    remark(f"the hidden sheet {sheet.title!r} was left out.")
                elif records := table_records(_rows(sheet, formulas), kind, remark):
                    found = True
                    yield from records
                elif row := next((cells for cells in sheet.iter_rows(values_only=True) if any(cells)), None):
                    start = abridged([repr(str(cell)[:40]) for cell in row if cell])
                    remark(f"the sheet {sheet.title!r} was left out, since it has no header. It starts with {start}.")
    except Exception as error:  # a damaged workbook raises whatever the zip and XML readers do
        raise InputError(
            f"{path} is no workbook that engraft can read ({error}). Save it as .xlsx with no password, or as CSV."
        ) from None
    if not found:
        raise no_header(path, kind)


def _rows(sheet: Any, formulas: Any) -> Iterator[Row]:
    for view in (sheet, formulas):
        view.reset_dimensions()  # some programs state them wrongly
    for number, (cells, typed) in enumerate(zip(sheet.iter_rows(), formulas.iter_rows(), strict=True), 1):
        yield f"sheet {sheet.title!r}, row {number}", list(map(_shown, cells, typed))


def _shown(cell: Any, typed: Any) -> Cell:
    value = cell.value
    if value is None and typed.data_type == "f" and cell.data_type != "str":
        return BadRecordError(f"cell {cell.coordinate} has a formula with no result. Save the file from a spreadsheet.")
    if value is None:
        return ""
    if cell.data_type == "e":
        return BadRecordError(f"cell {cell.coordinate} holds the error {value}. Put the value there.")
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, str):
        return value.replace("_x000D_", "")
    style = cell.number_format.replace("\\", "")
    if isinstance(value, datetime.date) and style.lower() == "yyyy-mm-dd":
        return value.isoformat()[:10]
    if isinstance(value, int | float):
        if style in ("General", "@"):
            return str(value) if isinstance(value, int) else f"{value:.15g}"
        if plain := _PLAIN_NUMBER.fullmatch(style):
            decimals = len(plain["decimals"] or "")
            # A sheet keeps 15 digits and rounds halves away from zero, where Python rounds them to the even digit.
            with decimal.localcontext(rounding=decimal.ROUND_HALF_UP):
                size = abs(decimal.Decimal(f"{value:.15g}")) * (100 if plain["percent"] else 1)
                width = len(plain["whole"]) + decimals + bool(decimals)
                digits = f"{size:0{width}{',' * bool(plain['grouped'])}.{decimals}f}"
            return "-" * (value < 0 and bool(digits.strip("0.,"))) + digits + (plain["percent"] or "")
    return UnclearCellError(
        f"cell {cell.coordinate} holds {value} in the format {style!r}, which is spelt differently from country to "
        "country. Format the column as Text, and type the words that the model should give."
    )
