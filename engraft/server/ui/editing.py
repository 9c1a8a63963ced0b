"""Changes to the user's list of facts, and how each stands to the overlay."""

import re
import secrets
import textwrap
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from engraft.errors import InputError
from engraft.facts.changes import superseding, topic
from engraft.facts.fact import Fact, find_phrase, is_whole, replace_phrase
from engraft.formats.facts import fact_of
from engraft.formats.fields import BadRecordError

Facts = tuple[Fact, ...]

MAX_FACTS = 20_000

_DESCRIBED = 160  # characters
_WORDINGS = ("prompt", "question", "statement", "sentences")


def find(facts: Facts, id: str) -> Fact:
    """Return the fact with this id. Raises InputError if there is none."""
    if fact := next((fact for fact in facts if fact.id == id), None):
        return fact
    raise InputError("That fact is no longer in the list.")


def with_form(facts: Facts, form: Mapping[str, Any], id: str | None) -> Facts:
    """Return the list with a fact that was typed in: in place of the one with this `id`, or else last.

    A correction also reaches the facts that come from the same sentence, so that none of them keeps the old answer.
    Raises InputError if that id is gone, a facts file could not hold the fact, or another one answers the same thing.
    """
    record, old = {**form, "id": id or secrets.token_hex(5)}, find(facts, id) if id else None
    if old is None:
        new = _checked(record)
    elif old.is_passage:
        if not (text := form["answer"].strip()):
            raise InputError("The passage is empty. Type its text, or remove it.")
        new = replace(old, answer=text, statement=text)
    else:
        new = replace(_checked(_reworded(record, old)), passage=old.passage, source=old.source)
    if old is None or not old.is_passage:
        others = [fact for fact in facts if fact is not old and not (old and _are_twins(fact, old))]
        if clashes := superseding(others, [new])[1]:
            raise InputError(f"The list already has {describe(clashes[0])}. Edit or remove that one.")
    if old is None:
        return _within_limit((*facts, new))
    rest = {fact: _corrected(fact, old, new) for fact in facts if fact is not old and _share_a_sentence(fact, old)}
    return tuple(new if f is old else rest.get(f, f) for f in facts if f is old or not _are_twins(f, old))


def without(facts: Facts, old: Fact) -> Facts:
    """Return the list without a fact. Others from the same sentence lose that sentence, or go too if it is all."""
    kept = []
    for fact in facts:
        if fact is old or _are_twins(fact, old):
            continue
        if not _share_a_sentence(fact, old):
            kept.append(fact)
        elif fact.relation or fact.question or fact.prompt:
            kept.append(replace(fact, statement=None, passage=None))
    return tuple(kept)


def with_file(facts: Facts, found: Sequence[Fact], corrected: Mapping[str, Fact]) -> tuple[Facts, list[str]]:
    """Return the list with a file's facts last, and what the user should know of that.

    They replace the facts about the same things and take their ids, but never one that the user `corrected`. Other ids
    are changed where they are taken, since two files may both count from 1.
    """
    mine = [fact for fact in facts if fact.id in corrected]
    disputed = {new for own in mine for new in _disputing(found, own, corrected[own.id])}
    warnings = [f"Your correction stays, in place of {describe(fact)}." for fact in found if fact in disputed]
    typed = {replace(fact, id="") for fact in mine}
    fresh = [fact for fact in _single(found) if fact not in disputed and replace(fact, id="") not in typed]

    by_topic, taken = {topic(fact): fact.id for fact in facts}, {fact.id for fact in facts}
    arrived = [
        replace(fact, id=by_topic.pop(topic(fact), secrets.token_hex(5) if fact.id in taken else fact.id))
        for fact in fresh
    ]
    kept, replaced = superseding(facts, arrived)
    warnings += [f"This replaces {describe(fact)}." for fact in replaced if fact.id not in corrected]
    staying = {*kept, *mine}
    return _within_limit((*(fact for fact in facts if fact in staying), *arrived)), warnings


def following(facts: Facts, before: Facts, after: Facts) -> Facts:
    """Return the list after something else changed the overlay's facts. Those changes and the user's own both stay."""
    own, old, new = ({fact.id: fact for fact in group} for group in (facts, before, after))
    for id in (own.keys() & new.keys()) - old.keys():
        if topic(own[id]) != topic(new[id]):  # both added a fact under this id
            own[f"{id}+"] = replace(own.pop(id), id=f"{id}+")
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
        {name: value for name, value in vars(fact).items() if value}
        | {"cue": fact.cue, "is_passage": fact.is_passage, "status": status}
        | {"cause": weak[fact.id] if status == "weak" else ""}
        for fact, status in rows
    ]


def describe(fact: Fact) -> str:
    text = fact.answer if fact.is_passage else f"{fact.subject}, {fact.cue}: {fact.answer}"
    return f"“{textwrap.shorten(text, _DESCRIBED, placeholder=' …')}”"


def _disputing(found: Sequence[Fact], own: Fact, first: Fact) -> list[Fact]:
    """Return those of a file's facts that would undo a correction: about the same thing, with another answer."""
    if own.is_passage:
        return [fact for fact in found if fact.answer == first.answer != own.answer]
    same = {fact for version in (own, first) for fact in superseding(found, [replace(version, id="")])[1]}
    return [fact for fact in same if replace(fact, id=own.id) != own]


def _single(facts: Sequence[Fact]) -> list[Fact]:
    """Return the facts without those that only repeat an earlier one's sentence and answer."""
    seen, kept = defaultdict[str, list[Fact]](list), []
    for fact in facts:
        alike = seen[_sentence(fact)] if fact.statement else []
        if not any(_are_twins(fact, other) for other in alike):
            alike.append(fact)
            kept.append(fact)
    return kept


def _sentence(fact: Fact) -> str:
    return " ".join(re.findall(r"\w+", (fact.statement or "").removeprefix(f"{fact.subject}: ").casefold()))


def _share_a_sentence(fact: Fact, other: Fact) -> bool:
    return not (fact.is_passage or other.is_passage) and _sentence(fact) == _sentence(other) != ""


def _are_twins(fact: Fact, other: Fact) -> bool:
    """Whether two facts tell the same: one sentence with the same answer, or with subject and answer swapped."""

    def overlap(one: str, another: str) -> bool:
        return bool(find_phrase(one, another) or find_phrase(another, one))

    same = overlap(fact.answer, other.answer) and overlap(fact.subject, other.subject)
    swapped = overlap(fact.answer, other.subject) and overlap(fact.subject, other.answer)
    return _share_a_sentence(fact, other) and (same or swapped)


def _corrected(fact: Fact, old: Fact, new: Fact) -> Fact:
    """Return a fact from the same sentence as `old`, with the subject and the answer of `new` in it."""
    texts = {name: getattr(fact, name) for name in ("subject", "prompt", "question", "statement")}
    swapped: dict[str, Any] = {name: text and _swapped(text, old, vars(new)) for name, text in texts.items()}
    changed = replace(fact, **swapped)
    return changed if is_whole(changed) else fact


def _swapped(text: str, old: Fact, record: Mapping[str, Any]) -> str:
    for name in ("subject", "answer"):
        if (now := record[name].strip()) and now != getattr(old, name):
            text = replace_phrase(text, getattr(old, name), now)
    return text


def _reworded(record: dict[str, Any], old: Fact) -> dict[str, Any]:
    """Carry a corrected subject or answer into the wordings that the user left as they were."""
    untouched = {old.prompt, old.question, old.statement, *old.sentences}

    def follow(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(follow, value))
        return _swapped(value, old, record) if value and value in untouched else value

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
