"""A record of a user's file: its fields, the other names that people give them, and the report of all bad ones."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from engraft.errors import InputError

Record = dict[str, Any]
Parsed = TypeVar("Parsed")

MAX_FIELD_LENGTH = 2000  # characters
MAX_RECORDS, _MAX_PROBLEMS = 1_000_000, 1000

OTHER_NAMES = {
    "id": ("fact_id", "case_id"),
    "subject": ("entity", "name", "person", "topic", "subj"),
    "relation": ("predicate", "property", "attribute", "relationship"),
    "prompt": ("input", "template", "stem", "cloze", "trigger"),
    "question": ("query", "q", "questions", "instruction", "front"),
    "statement": ("sentence", "fact", "text"),
    "answer": (
        *("object", "value", "target", "target_new", "completion", "response", "output", "expected", "label", "a"),
        "back",
    ),
    "aliases": ("alias", "aka", "also_known_as"),
    "sentences": (),
    "answers": (),
    "choices": ("options",),
    "chat": ("is_chat",),
}
CUES = ("relation", "prompt", "question", "statement")  # each says what an answer answers
KNOWN_NAMES = {name: field for field, others in OTHER_NAMES.items() for name in (field, *others)}


class BadRecordError(Exception):
    """What is wrong with one record, and what to do. As a field's value, it is raised only if the field is used."""


Cell = str | BadRecordError
Row = tuple[str, Sequence[Cell] | BadRecordError]  # with its place


class Entry(NamedTuple):
    """A place in a file, such as "line 3", and the record that stands there, or else a BadRecordError."""

    place: str
    record: object


def parse_records(
    entries: Iterable[Entry], path: Path, kind: str, parse: Callable[[Record, str], Parsed]
) -> list[Parsed]:
    """Return what `parse` makes of each record and its place. `kind` names a record in messages.

    Raises InputError, with every bad line, if it raises BadRecordError or an entry holds no record.
    """
    items, problems = [], []
    for count, (place, record) in enumerate(entries, 1):
        if count > MAX_RECORDS:
            raise too_many(path, kind)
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
    return items


def too_many(path: Path, kind: str) -> InputError:
    return InputError(f"{path} holds more than {MAX_RECORDS:,} {kind}s, which is the limit. Split it.")


@lru_cache(maxsize=1024)
def field_name(typed: str) -> str:
    """ "Target New" and "targetNew" are "target_new"."""
    return "_".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", typed))).lower()


def field_names(labels: Sequence[str]) -> list[str]:
    """Return the names in a row that may be a header. A long text is none."""
    return [field_name(label) if len(label) < 100 else "0" for label in labels]


def record_of(pairs: Iterable[tuple[str, Any]]) -> Record:
    record: Record = {}
    for key, value in pairs:
        name = field_name(key)
        if record.setdefault(name, value) != value:
            record[name] = BadRecordError(f"{key!r} is given twice. Keep one.")
    return record


def text_field(record: Record, key: str) -> str | None:
    """A field's text, or None where it is absent or empty."""
    return None if record.get(key) is None else _clean(record[key], key) or None


def other_field(record: Record, key: str) -> str | None:
    """The text under the one other name for this field that the record uses."""
    found = {name: text for name in OTHER_NAMES[key] if (text := text_field(record, name))}
    if len(set(found.values())) > 1:
        raise BadRecordError(f"{' and '.join(map(repr, found))} could each be the {key}. Rename one to {key!r}.")
    return next(iter(found.values()), None)


def any_field(record: Record, key: str) -> str | None:
    """The text under this field's own name, or else under another."""
    return text_field(record, key) or other_field(record, key)


def list_field(record: Record, key: str) -> tuple[str, ...]:
    """A field's texts. One text counts as a list of one."""
    value: Any = next((record[name] for name in (key, *OTHER_NAMES.get(key, ())) if record.get(name)), [])
    return tuple(filter(None, (_clean(item, key) for item in (value if isinstance(value, list) else [value]))))


def _clean(value: Any, key: str) -> str:
    if isinstance(value, BadRecordError):
        raise value
    if not isinstance(value, str):
        raise BadRecordError(f"{key!r} must be text. Put one value in double quotes.")
    if len(value) > MAX_FIELD_LENGTH and key != "reference_texts":
        raise BadRecordError(f"{key!r} is longer than {MAX_FIELD_LENGTH} characters. Split it into short facts.")
    if re.search(r"[\0\ud800-\udfff]", value):
        raise BadRecordError(f"{key!r} holds a character that is not text. Remove its \\u escape.")
    return unicodedata.normalize("NFC", value).replace("\u00a0", " ").replace("\u200b", "").strip()
