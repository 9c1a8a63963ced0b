"""Records from an .xlsx workbook, with each cell as its sheet shows it."""

import datetime
import re
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from engraft.errors import InputError
from engraft.formats.fields import BadRecordError
from engraft.formats.tables import Cell, Row, no_header, table_records
from engraft.formats.text import MAX_TEXT_BYTES

_PLAIN_NUMBER = re.compile(r"(?P<grouped>#,##)?(?P<whole>0+)(?:\.(?P<decimals>0+))?(?P<percent>%)?")


def workbook_records(path: Path, kind: str) -> Iterator[tuple[str, object]]:
    """From every visible sheet that has a header."""
    import openpyxl  # it is slow to import

    found = False
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_TEXT_BYTES:
                raise InputError(f"{path} unpacks to more than {MAX_TEXT_BYTES >> 20} MiB, the limit. Split it.")
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
                if sheet.sheet_state == "visible" and (records := table_records(_rows(sheet))):
                    found = True
                    yield from records
    except InputError:
        raise
    except Exception as error:  # a damaged workbook raises whatever the zip and XML readers do
        raise InputError(
            f"{path} is no workbook that engraft can read ({error}). Save it as .xlsx with no password, or as CSV."
        ) from None
    if not found:
        raise no_header(path, kind)


def _rows(sheet: Any) -> Iterator[Row]:
    sheet.reset_dimensions()  # some programs state them wrongly
    for number, cells in enumerate(sheet.iter_rows(), 1):
        yield f"sheet {sheet.title!r}, row {number}", [_shown(cell) for cell in cells]


def _shown(cell: Any) -> Cell:
    value = cell.value
    if value is None:
        return ""
    if cell.data_type == "e":
        return BadRecordError(f"cell {cell.coordinate} holds the error {value}. Put the value there.")
    if isinstance(value, str | bool):
        return str(value).replace("_x000D_", "")
    style = cell.number_format.replace("\\", "")
    if isinstance(value, datetime.date) and style.lower() == "yyyy-mm-dd":
        return value.isoformat()[:10]
    if isinstance(value, int | float):
        if style in ("General", "@"):
            return str(value) if isinstance(value, int) else f"{value:.15g}"
        if plain := _PLAIN_NUMBER.fullmatch(style):
            decimals = len(plain["decimals"] or "")
            width = len(plain["whole"]) + decimals + bool(decimals) + bool(plain["percent"])
            return f"{value:0{width}{',' * bool(plain['grouped'])}.{decimals}{plain['percent'] or 'f'}}"
    return BadRecordError(
        f"cell {cell.coordinate} holds {value} in the format {style!r}, which is spelt differently from country to "
        "country. Format the column as Text, and type the words that the model should give."
    )
