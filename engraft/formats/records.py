"""Reads the records of a JSON file, a table or a workbook, and reports all of the bad ones at once."""

import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from engraft.errors import InputError
from engraft.formats.anki import anki_records
from engraft.formats.fields import BadRecordError, Record
from engraft.formats.json_records import MAX_RECORD_LENGTH, json_records
from engraft.formats.kinds import container_of, looks_like_json
from engraft.formats.tables import delimited_records
from engraft.formats.text import read_text, text_stream, unfenced
from engraft.formats.workbooks import workbook_records
from engraft.progress import Progress, Update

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
    items, problems = [], []
    for count, (place, record) in enumerate(_records(path, kind, progress, json), 1):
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


def _records(path: Path, kind: str, progress: Progress, json: str | None) -> Iterator[tuple[str, object]]:
    def remark(text: str) -> None:
        progress(Update(None, note=f"{path}: {text}"))

    if json:
        return json_records(json, remark)
    if (container := container_of(path)) == "xlsx":
        return workbook_records(path, kind, remark)
    if container != "text":
        raise InputError(f"{path} is a document. Give the {kind}s as JSON lines or as a table.")
    if not path.is_fifo():
        _require_modest_lines(path, kind)
    text = unfenced(read_text(path, progress))
    if looks_like_json(text, path):
        return json_records(text, remark)
    return anki_records(text, remark) or delimited_records(text, path, kind, remark)


def _require_modest_lines(path: Path, kind: str) -> None:
    """Refuses what is over the limits before it is held in memory. An array may stand on one line, or on many."""
    with path.open("rb") as raw, text_stream(raw, path) as file:
        lines, records = iter(lambda: file.readline(MAX_RECORD_LENGTH + 1), ""), 0
        first = next(lines, "")
        if first.lstrip().startswith("[") or first.strip() == "{":
            return
        for number, line in enumerate(itertools.chain([first], lines), 1):
            if len(line) > MAX_RECORD_LENGTH:
                raise InputError(
                    f"{path}, line {number}: it is longer than {MAX_RECORD_LENGTH:,} characters. Give each {kind} a "
                    "line of its own."
                )
            records += bool(line[:1].strip())
            if records > MAX_RECORDS + 100:  # a table has a title and a header
                raise _too_many(path, kind)


def _too_many(path: Path, kind: str) -> InputError:
    return InputError(f"{path} holds more than {MAX_RECORDS:,} {kind}s, which is the limit. Split it.")
