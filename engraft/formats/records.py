"""Reads the records of a JSON file, a table or a workbook, and reports all of the bad ones at once."""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from engraft.errors import InputError
from engraft.formats.anki import anki_records
from engraft.formats.blocks import Warn
from engraft.formats.fields import BadRecordError, Record, Row
from engraft.formats.json_records import MAX_RECORD_LENGTH, json_records
from engraft.formats.kinds import abridged, container_of, looks_like_json
from engraft.formats.tables import no_header, table_records, text_rows
from engraft.formats.text import read_text, text_stream, unfenced
from engraft.progress import Progress, Update

Records = Iterable[tuple[str, object]]  # each value, or what is wrong with it, with its place
Item = TypeVar("Item")

MAX_RECORDS = 1_000_000
_MAX_PROBLEMS = 1000


def read_records(
    path: Path, kind: str, parse: Callable[[Record, str], Item], progress: Progress, json: str | None = None
) -> list[Item]:
    """Return what `parse` makes of each record of a file. `kind` names a record in messages.

    `parse` gets the record, with its keys as `field_name` spells them, and its place, such as "line 3". Raises
    InputError, with every bad line, if it raises BadRecordError or the file cannot be read. `json` is the file's
    text, if that was read already and is to be taken for JSON.
    """

    def warn(text: str) -> None:
        progress(Update(None, note=f"{path}: {text}"))

    if json:
        return parse_records(json_records(json, warn), path, kind, parse)
    if (container := container_of(path)) == "xlsx":
        from engraft.formats.workbooks import read_sheets  # it is slow to import

        return parse_records(sheet_records(read_sheets(path, warn), path, kind, warn), path, kind, parse)
    if container != "text":
        raise InputError(f"{path} is a document. Give the {kind}s as JSON lines or as a table.")
    require_modest_lines(path, kind)
    return parse_records(text_records(unfenced(read_text(path, progress)), path, kind, warn), path, kind, parse)


def parse_records(records: Records, path: Path, kind: str, parse: Callable[[Record, str], Item]) -> list[Item]:
    """Do what `read_records` does, for records that were read already."""
    items, problems = [], []
    for count, (place, record) in enumerate(records, 1):
        if count > MAX_RECORDS:
            raise _too_many(path, kind)
        try:
            if isinstance(record, BadRecordError):
                raise record
            if not isinstance(record, dict):
                raise BadRecordError(f"this is not a JSON object. Write each {kind} as {{...}}.")
            items.append(parse(record, place))
        except BadRecordError as problem:
            problems.append(f"{path}, {place}: {problem}")
        if len(problems) == _MAX_PROBLEMS:
            problems.append(f"That makes {_MAX_PROBLEMS:,} bad lines, and the rest was not read.")
            break
    if problems:
        raise InputError("\n".join(problems))
    if not items:
        raise InputError(f"{path} holds no {kind}. Write one on each line.")
    return items


def text_records(text: str, path: Path, kind: str, warn: Warn) -> Records:
    """Return the records of JSON, of Anki's export, or of delimited rows. Raises InputError if those have no header."""
    if looks_like_json(text, path) or not text.strip():
        # The records of an array are counted by how the first one starts, which is far quicker than parsing them.
        if (first := re.search(r'\[\s*(\{\s*"[^"]*")', text[:2000])) and text.count(first[1]) > MAX_RECORDS:
            raise _too_many(path, kind)
        return json_records(text, warn)
    if records := anki_records(text, warn) or table_records(text_rows(text, kind), kind, warn):
        return records
    raise no_header(path, kind)


def sheet_records(
    sheets: Mapping[str, Sequence[Row]], path: Path, kind: str, warn: Warn
) -> Iterator[tuple[str, object]]:
    """Yield the records of every sheet that has a header, with a warning on each other sheet."""
    found = False
    for name, rows in sheets.items():
        if records := table_records(rows, kind, warn):
            found = True
            yield from records
        elif row := next((cells for _, cells in rows if isinstance(cells, Sequence) and any(cells)), None):
            start = abridged([repr(str(cell)[:40]) for cell in row if cell])
            warn(f"the sheet {name!r} was left out, since it has no header. It starts with {start}.")
    if not found:
        raise no_header(path, kind)


def require_modest_lines(path: Path, kind: str) -> None:
    """Refuse a text file that is past the limits, in one quick pass. An array may stand on one line, or on many."""
    if path.is_fifo():
        return
    with path.open("rb") as raw, text_stream(raw, path) as file:
        lines = iter(lambda: file.readline(MAX_RECORD_LENGTH + 1), "")
        first = next(lines, "")
        if first.lstrip().startswith("[") or first.strip() == "{":
            return
        records = 0 if first.lstrip().startswith("{") else -1  # a table has a header
        for number, line in enumerate(itertools.chain([first], lines), 1):
            if len(line) > MAX_RECORD_LENGTH:
                raise InputError(
                    f"{path}, line {number}: it is longer than {MAX_RECORD_LENGTH:,} characters, the limit. Split it."
                )
            records += bool(line[:1].strip())
            if records > MAX_RECORDS:
                raise _too_many(path, kind)


def _too_many(path: Path, kind: str) -> InputError:
    return InputError(f"{path} holds more than {MAX_RECORDS:,} {kind}s, which is the limit. Split it.")
