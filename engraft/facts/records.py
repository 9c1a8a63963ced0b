"""Reads a file of JSON records, one to a line or as an array, and reports all of its bad lines at once."""

import json
import re
import unicodedata
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from engraft.errors import InputError
from engraft.files import read_text

Item = TypeVar("Item")
Record = dict[str, Any]

_SHOWN = 20
_BETWEEN = re.compile(r"[\s,\ufeff]*")


class BadRecordError(Exception):
    """What is wrong with one record, and the cure."""


def _record(pairs: list[tuple[str, Any]]) -> Record:
    record: Record = {}
    for key, value in pairs:
        if record.setdefault(key.strip().lower(), value) != value:
            raise BadRecordError(f"{key!r} is given twice. Keep one.")
    return record


# Numbers stay as they were typed: 1.50 is not 1.5.
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, object_pairs_hook=_record)


def read_records(path: Path, kind: str, parse: Callable[[Record, int], Item]) -> list[Item]:
    """`parse` gets each record, with its keys in lower case, and the number of its first line."""
    items, problems = [], []
    for line, record in _records(read_text(path)):
        try:
            if isinstance(record, BadRecordError):
                raise record
            if not isinstance(record, dict):
                raise BadRecordError(f"this is not a JSON object. Write each {kind} as {{...}}.")
            items.append(parse(record, line))
        except BadRecordError as problem:
            problems.append(f"{path}, line {line}: {problem}")
    if problems:
        more = [f"... and {len(problems) - _SHOWN} more bad lines."] if len(problems) > _SHOWN else []
        raise InputError("\n".join(problems[:_SHOWN] + more))
    if not items:
        raise InputError(f"{path} holds no {kind}. Write one JSON object on each line.")
    return items


def _records(text: str) -> Iterator[tuple[int, Any]]:
    """Each value, or what is wrong with it, with its line. After a fault, reading goes on at the next "{" line."""
    if re.match(r"\s*\[\s*[{\]]", text) and text.rstrip().endswith("]"):
        text = text.replace("[", " ", 1).rstrip()[:-1]
    at, line, counted = 0, 1, 0
    while (at := _skip(text, at)) < len(text):
        line, counted = line + text.count("\n", counted, at), at
        try:
            value, at = _DECODER.raw_decode(text, at)
        except (json.JSONDecodeError, RecursionError, BadRecordError) as error:
            reason = error.msg.removesuffix(" at") if isinstance(error, json.JSONDecodeError) else "nested too deeply"
            cure = 'Write one object on each line, with straight "double quotes" and no comma before the }.'
            value = error if isinstance(error, BadRecordError) else BadRecordError(f"not valid JSON ({reason}). {cure}")
            following = re.compile(r"\n[ \t]*\{").search(text, at)
            at = following.start() if following else len(text)
        yield line, value


def _skip(text: str, at: int) -> int:
    between = _BETWEEN.match(text, at)
    return between.end() if between else at


def text_field(record: Record, key: str) -> str | None:
    """A field's text, or None where it is absent or empty."""
    return None if record.get(key) is None else _clean(record[key], key) or None


def list_field(record: Record, key: str) -> tuple[str, ...]:
    """A field's texts. One text counts as a list of one."""
    value = record.get(key) or []
    return tuple(filter(None, (_clean(item, key) for item in (value if isinstance(value, list) else [value]))))


def _clean(value: Any, key: str) -> str:
    if not isinstance(value, str):
        raise BadRecordError(f"{key!r} must be text. Put one value in double quotes.")
    if re.search(r"[\0\ud800-\udfff]", value):
        raise BadRecordError(f"{key!r} holds a character that is not text. Remove its \\u escape.")
    return unicodedata.normalize("NFC", value).replace("\u00a0", " ").replace("\u200b", "").strip()
