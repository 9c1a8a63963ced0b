"""Notes from records: plain ones, tables and FAQs, lorebooks, and the exports of mem0 and of the MCP memory graph."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from engraft.facts.fact import find_phrase
from engraft.formats.blocks import Paragraph, Warn
from engraft.formats.fields import (
    OTHER_NAMES,
    BadRecordError,
    Entry,
    Record,
    any_field,
    list_field,
    parse_records,
    text_field,
)
from engraft.formats.kinds import abridged

_TEXT_KEYS = ("text", "note", "content", "memory", "statement")
_FACT_KEYS = ("subject", "relation", "prompt", "question", "answer")
_ABOUT_KEYS = ("key", "keys", "title")
_GRAPH_KEYS = ("type", "name", "entity_type", "observations", "from", "to", "relation_type")
_READ_KEYS = frozenset((*_TEXT_KEYS, *_FACT_KEYS, *_ABOUT_KEYS, *_GRAPH_KEYS, "enabled", "disable", ""))


def is_note(record: object) -> bool:
    """Return whether a record has a text and no answer, or is part of a lorebook or a graph."""
    keys = (*_TEXT_KEYS[:-1], "entries", "entities", "observations", "relation_type", "character_book", "spec")
    if not isinstance(record, dict) or "answer" in record:
        return False
    return any(key in record for key in keys) and not any(record.get(key) for key in OTHER_NAMES["answer"])


def note_paragraphs(records: Iterable[Entry], path: Path, warn: Warn) -> list[Paragraph]:
    """Return a paragraph for each note. Unused keys, and records that are switched off, get a warning.

    Raises InputError with every bad line.
    """
    notes, unused, disabled = list[tuple[str, str, Any]](), dict[str, None](), list[str]()

    def parse(record: Record, line: str) -> None:
        for place, own in _members(record, line):
            if own.get("disable") is True or str(own.get("enabled")).lower() in ("false", "no", "0"):
                disabled.append(place)
                continue
            texts = _graph_texts(own) or [_about(own, _text(own))]
            notes.extend((text, place, own.get("user_id")) for text in texts)
            said = " ".join(texts)
            unused.update(
                {key: None for key, value in own.items() if value and key not in _READ_KEYS and str(value) not in said}
            )

    parse_records(records, path, "note", parse)
    if is_shared := len({str(user) for *_, user in notes if user}) > 1:
        unused.pop("user_id", None)
    if disabled:
        warn(f"what is switched off was left out: {abridged(disabled)}.")
    if unused:
        warn(f"what it holds under {abridged(list(map(repr, unused)))} was left out.")
    return [Paragraph(f"{user}: {text}" if is_shared and user else text, place, True) for text, place, user in notes]


def _text(record: Record) -> str:
    """Return a note's text, or a fact as a sentence. Raises BadRecordError if the record is neither."""
    # A note may be longer than a fact's field.
    if text := next((text for key in _TEXT_KEYS if isinstance(text := record.get(key), str) and text.strip()), None):
        asked = record.get("question")
        return f"{asked} {text}" if asked and text == record.get("answer") else text
    subject, relation, prompt, question, answer = (any_field(record, key) for key in _FACT_KEYS)
    if answer and subject and relation:
        return f"{subject}, {relation}: {answer}"
    if answer and (cue := prompt or question):
        return f"{cue.replace('{}', subject or '')} {answer}"
    raise BadRecordError('a note needs a "text". Write it as {"text": "..."}.')


def _members(record: Record, place: str) -> Iterator[tuple[str, Record]]:
    """Yield the entries of a lorebook, the entities and relations of a whole graph, or else the record itself."""
    book = record
    for key in ("data", "character_book"):  # a character card holds its lorebook there
        book = inner if isinstance(inner := book.get(key), dict) else book
    groups = [group for key in ("entries", "entities", "relations") if isinstance(group := book.get(key), dict | list)]
    if not groups:
        yield place, record
    members = (member for group in groups for member in (group.values() if isinstance(group, dict) else group))
    for number, member in enumerate(members, 1):
        if not isinstance(member, dict):
            raise BadRecordError(f"entry {number} is no JSON object. Use the file as it was exported.")
        if member.get("content") != "":
            yield f"entry {number}", member


def _graph_texts(record: Record) -> list[str]:
    if all(key in record for key in ("from", "to", "relation_type")):
        start, relation, end = (text_field(record, key) or "" for key in ("from", "relation_type", "to"))
        return [f"{start} {relation.replace('_', ' ')} {end}."]
    if "observations" in record and (name := text_field(record, "name")):
        kinds = [f"{name}: {kind}"] if (kind := text_field(record, "entity_type")) else []
        return [*kinds, *(f"{name}: {seen}" for seen in list_field(record, "observations"))] or [name]
    return []


def _about(record: Record, text: str) -> str:
    """Return a text after its title or its first key, unless it names that."""
    names = [name for key in _ABOUT_KEYS if isinstance(record.get(key), str | list) for name in list_field(record, key)]
    return f"{names[0]}: {text}" if names and not find_phrase(names[0], text) else text
