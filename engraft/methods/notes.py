"""The notes method: a fact or a passage is stored as text for the model to read, and nothing is trained."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from engraft.facts.fact import Fact, find_phrase, word_gap
from engraft.overlay.algebra import Draft, forget
from engraft.overlay.overlay import Note, Overlay

NOTES = "notes"


def write_notes(draft: Draft) -> Overlay:
    """Return the overlay with a note for each untrained fact, in the order of the facts.

    Such a fact's vectors may give an older answer, so they are erased, and a fact that shared one gets a note too.
    """
    whole, noted = draft.overlay, {*draft.untrained, *(note.id for note in draft.overlay.notes)}
    while (rest := forget(whole, noted)).untrained:
        noted |= rest.untrained
    ids = {fact.id for fact in whole.facts}
    unlisted = [note for note in whole.notes if note.id not in ids]
    notes = (*unlisted, *(note_of(fact) for fact in _with_all_aliases(whole.facts) if fact.id in noted))
    return replace(rest.overlay, facts=whole.facts, probes=whole.probes, notes=notes)


def note_of(fact: Fact) -> Note:
    """Return a fact's note: its fullest wording, with all of its subject's names in it and as its keys."""
    names, text = list(dict.fromkeys((fact.subject, *fact.aliases))), _text(fact)
    ends = [spans[0][1] for name in names if (spans := find_phrase(name, text))]
    if fact.is_passage and not ends:  # it has no heading, and its subject is its document
        names = []
    if others := [name for name in names if not find_phrase(name, text)]:
        at = ends[0] if ends else len(text)
        text = f"{text[:at]} ({', '.join(others)}){text[at:]}"
    source = fact.source if fact.is_passage and fact.source else ""  # another fact's may be a path on this machine
    return Note(text.replace("\0", " "), tuple(name.replace("\0", " ") for name in names), source, fact.id)


def passage_fact(text: str, subject: str, source: str | None = None, aliases: Sequence[str] = ()) -> Fact:
    """Return the fact that keeps a text in its own words. Its id comes from them, so it survives edits around it."""
    id = hashlib.sha256(f"{subject}\n{text}".encode()).hexdigest()[:16]
    return Fact(id, subject, text, statement=text, aliases=tuple(aliases), source=source)


def _with_all_aliases(facts: Sequence[Fact]) -> list[Fact]:
    """An alias names the subject, whichever of its facts gave it."""
    aliases = defaultdict[str, dict[str, None]](dict)
    for fact in facts:
        aliases[fact.subject.casefold()].update(dict.fromkeys(fact.aliases))
    return [replace(fact, aliases=tuple(own)) if (own := aliases[fact.subject.casefold()]) else fact for fact in facts]


def _text(fact: Fact) -> str:
    """Only the user's own words and punctuation are used, so that a fact in any language stays in it."""
    if fact.statement:
        return fact.statement
    if fact.prompt:
        return fact.prompt.rstrip() + word_gap(fact.prompt.rstrip()) + fact.answer
    if fact.sentences:
        return fact.sentences[0]
    if fact.question:
        return f"{fact.question} {fact.answer}"
    return f"{fact.subject}, {fact.relation}: {fact.answer}"
