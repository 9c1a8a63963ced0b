"""A record of a user's file, its fields, and the other names that people give them."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

Record = dict[str, Any]

MAX_FIELD_LENGTH = 2000  # characters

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
KNOWN_NAMES = {name: field for field, others in OTHER_NAMES.items() for name in (field, *others)}


class BadRecordError(Exception):
    """What is wrong with one record, and what to do. As a field's value, it is raised only if the field is used."""


Cell = str | BadRecordError
Row = tuple[str, Sequence[Cell] | BadRecordError]  # with its place


@lru_cache(maxsize=1024)
def field_name(typed: str) -> str:
    """ "Target New" and "targetNew" are "target_new"."""
    return "_".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", typed))).lower()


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
