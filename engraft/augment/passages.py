"""Asks a writer for the facts of a memory's item as triples, and keeps those that the item bears out."""

from collections.abc import Iterator
from dataclasses import dataclass

from engraft.augment.rewordings import undecorated
from engraft.facts.fact import find_phrase

_LONGEST_FIELD = 100  # characters
_NO_NAMES = frozenset(("he", "she", "it", "they", "we", "i", "you", "this", "that"))


@dataclass(frozen=True)
class Passage:
    text: str
    line: int  # where its paragraph starts


def extraction_request(passage: Passage) -> str:
    return (
        "List the facts that a text states, one on each line, as: name | property | value\n"
        "Copy each name and each value from the text exactly. Keep values to a few words. Add nothing else.\n\n"
        "Text: Ferrow Mill was built in 1842 by Ana Lusk. She was a surveyor.\n"
        "Facts:\nFerrow Mill | year built | 1842\n"
        "Ferrow Mill | builder | Ana Lusk\nAna Lusk | profession | surveyor\n\n"
        f"Text: {passage.text}\nFacts:"
    )


def supported_facts(reply: str, passage: Passage) -> Iterator[dict[str, str]]:
    """Those whose subject and answer both stand in the passage, spelt as they are there."""
    for line in reply.splitlines():
        fields = [field.strip(' "') for field in undecorated(line).strip("|").split("|")]
        if len(fields) != 3 or not all(0 < len(field) <= _LONGEST_FIELD and field.isprintable() for field in fields):
            continue
        subject, answer = (_as_spelt(field, passage.text) for field in (fields[0], fields[2]))
        if not subject or not answer or subject.casefold() in _NO_NAMES or find_phrase(answer, subject):
            continue
        yield {"subject": subject, "relation": fields[1], "answer": answer}


def _as_spelt(phrase: str, text: str) -> str | None:
    found = [text[start:end] for start, end in find_phrase(phrase.rstrip(".") or phrase, text)]
    return phrase if phrase in found else next(iter(found), None)
