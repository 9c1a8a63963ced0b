"""Changes to the user's list of facts, and how each stands to the overlay."""

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

from engraft.errors import InputError
from engraft.facts.changes import superseding, topic
from engraft.facts.fact import Fact, find_phrase
from engraft.formats.facts import fact_of
from engraft.formats.fields import BadRecordError

Facts = tuple[Fact, ...]

MAX_FACTS = 20_000

_WORDINGS = ("prompt", "question", "statement", "sentences")


def record_of(fact: Fact) -> dict[str, Any]:
    """Return the fact as a line of a facts file."""
    return {name: value for name, value in asdict(fact).items() if value}


def with_form(facts: Facts, form: Mapping[str, Any], id: str | None) -> Facts:
    """Return the list with a fact that was typed in: in place of the one with this `id`, or else first.

    Raises InputError if a facts file could not hold it, or another fact answers the same thing.
    """
    old = next((fact for fact in facts if fact.id == id), None)
    record = {**form, "id": id or secrets.token_hex(5)}
    new = replace(_checked(_reworded(record, old)), passage=old.passage, source=old.source) if old else _checked(record)
    others = [fact for fact in facts if fact is not old]
    if clashes := superseding(others, [new])[1]:
        raise InputError(f"The list already has {describe(clashes[0])}. Edit or remove that one.")
    return tuple(new if fact is old else fact for fact in facts) if old else _within_limit((new, *facts))


def with_file(facts: Facts, found: Sequence[Fact]) -> tuple[Facts, list[Fact]]:
    """Return the list with a file's facts first, and the facts whose answers or wordings those replace.

    A fact about the same thing as an old one takes its id. Other ids are changed where they are taken, since two
    files may both count from 1.
    """
    by_topic, taken = {topic(fact): fact.id for fact in facts}, {fact.id for fact in facts}
    arrived = [
        replace(fact, id=by_topic.pop(topic(fact), secrets.token_hex(5) if fact.id in taken else fact.id))
        for fact in found
    ]
    kept, replaced = superseding(facts, arrived)
    return _within_limit((*arrived, *kept)), replaced


def following(facts: Facts, before: Facts, after: Facts) -> Facts:
    """Return the list after another command changed the overlay's facts. The user's own changes stay."""
    own, old, new = ({fact.id: fact for fact in group} for group in (facts, before, after))
    chosen = ((new if own.get(id) == old.get(id) != new.get(id) else own).get(id) for id in own | new)
    return tuple(filter(None, chosen))


def listing(facts: Facts, written: Facts, weak: Mapping[str, str]) -> list[dict[str, Any]]:
    """Return each fact with its `status`: new, changed, written, weak or, if only the overlay has it, removed."""
    held = {fact.id: fact for fact in written}

    def status(fact: Fact) -> str:
        if fact.id not in held:
            return "new"
        return "changed" if held.pop(fact.id) != fact else "weak" if fact.id in weak else "written"

    rows = [(fact, status(fact)) for fact in facts]
    rows += [(fact, "removed") for fact in held.values()]
    return [
        record_of(fact) | {"cue": fact.cue, "status": status, "cause": weak[fact.id] if status == "weak" else ""}
        for fact, status in rows
    ]


def describe(fact: Fact) -> str:
    return f"“{fact.subject}, {fact.cue}: {fact.answer}”"


def _reworded(record: dict[str, Any], old: Fact) -> dict[str, Any]:
    """Carry a corrected subject or answer into the wordings that the user left as they were."""

    def corrected(text: str) -> str:
        for name in ("subject", "answer"):
            if (now := record[name].strip()) and now != getattr(old, name):
                for start, end in reversed(find_phrase(getattr(old, name), text)):
                    text = text[:start] + now + text[end:]
        return text

    untouched = {old.prompt, old.question, old.statement, *old.sentences}

    def follow(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(follow, value))
        return corrected(value) if value and value in untouched else value

    return record | {name: follow(record[name]) for name in _WORDINGS}


def _checked(record: Mapping[str, Any]) -> Fact:
    """Read the record as a file's line, so that the page takes exactly what `write` does."""
    try:
        return fact_of({name: value for name, value in record.items() if value})
    except BadRecordError as error:
        raise InputError(str(error)[0].upper() + str(error)[1:]) from None


def _within_limit(facts: Facts) -> Facts:
    if len(facts) > MAX_FACTS:
        raise InputError(f"That makes {len(facts):,} facts, and the page holds {MAX_FACTS:,}. Use `engraft write`.")
    return facts
