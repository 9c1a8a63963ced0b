"""From documents to facts, each with the passage that states it."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from engraft.augment.requests import Writer
from engraft.extraction.clauses import Clause
from engraft.extraction.merging import Questions, english_records, foreign_records
from engraft.extraction.questions import ask_questions
from engraft.extraction.referents import Referents
from engraft.extraction.rules import is_informative
from engraft.extraction.structure import Found, Prose, read_structure
from engraft.facts.english import WORDS, is_english, names_in
from engraft.facts.fact import find_phrase
from engraft.facts.sentences import sentences_of
from engraft.facts.subjects import find_names
from engraft.formats.blocks import Document
from engraft.formats.facts import FactList, fact_of
from engraft.formats.fields import BadRecordError, Record
from engraft.formats.kinds import abridged
from engraft.progress import Progress, Update

_LONGEST_SENTENCE = 500  # characters
_NAMED = re.compile(r"(?:The|Our) (?P<thing>[\w -]+) is (?:called|(?:nick|code)?named) (?P<name>[^,]+)\.")
# A link's address is left to the passage, unless the sentence is there to give it.
_ADDRESS = re.compile(r"(?<!\bhere)(?<!\blink)(?<!\bpage)(?<!\bform)(?<!site) \(https?://[^\s()]+\)")


@dataclass(frozen=True)
class _Statement:
    """A clause that stands alone, and the sentence that it came from. Rules read only English."""

    clause: Clause
    sentence: str
    place: str
    is_english: bool

    @property
    def is_worth_asking(self) -> bool:
        return len(self.sentence) <= _LONGEST_SENTENCE and (not self.is_english or is_informative(self.clause))


def add_document_facts(
    facts: FactList, documents: Sequence[Document], open_writer: Callable[[], Writer | None], progress: Progress
) -> None:
    """Add the facts of documents to a list. What gives no fact, or contradicts an earlier one, gets a remark.

    `open_writer` is called only if there is prose. Without a writer, rules alone read it.
    """
    read = [(document.path, list(_parts(document, progress))) for document in documents]
    texts = list(
        dict.fromkeys(
            part.clause.text
            for _, parts in read
            for part in parts
            if isinstance(part, _Statement) and part.is_worth_asking
        )
    )
    writer = open_writer() if texts else None
    questions = dict(zip(texts, ask_questions(writer, texts, progress), strict=True)) if writer else {}
    for path, parts in read:
        found, barren = list[Found](), list[str]()
        for part in parts:
            if isinstance(part, Found):
                found.append(part)
                continue
            records = _records(part, questions.get(part.clause.text, []))
            found += [Found(record, part.sentence, part.place) for record in records]
            if not records:
                barren.append(f"{part.place} ({part.clause.text[:40] + '…' * (len(part.clause.text) > 40)!r})")
        _add(facts, _with_given_names(_with_full_names(found)), path, progress)
        if barren:
            progress(Update(None, note=f"{path}: no fact was found in these sentences: {abridged(barren)}."))


def _parts(document: Document, progress: Progress) -> Iterator[Found | _Statement]:
    parts = list(read_structure(document, lambda text: progress(Update(None, note=f"{document.path}: {text}"))))
    prose = "\n".join(part.text for part in parts if isinstance(part, Prose))
    english, names = is_english(prose), names_in(prose)
    headings, referents = None, Referents(None, names)
    for part in parts:
        if isinstance(part, Found):
            yield part
            continue
        if part.headings != headings:
            headings, referents = part.headings, Referents(_topic(part.headings[-1]), names)
        for text in filter(str.strip, sentences_of(part.text)):
            bare = _ADDRESS.sub("", text)
            is_read = english and len(text) <= _LONGEST_SENTENCE
            for clause in referents.clauses(bare) if is_read else [Clause(bare)]:
                yield _Statement(clause, text, part.place, english)


def _topic(heading: str) -> str | None:
    """Return what a heading names, for a pronoun that has nothing nearer: "Ada Lusk", or "the X-ray machine"."""
    if any(word in WORDS["sections"] for word in heading.lower().split()):
        return None
    if heading.startswith(("The ", "Our ")) and len(Clause(heading).phrases) == 1:
        return heading[0].lower() + heading[1:]
    return heading if find_names(heading) == [heading] else None


def _records(statement: _Statement, questions: Questions) -> list[Record]:
    if not statement.is_worth_asking:
        return []
    clause = statement.clause
    return english_records(clause, questions) if statement.is_english else foreign_records(clause.text, questions)


def _with_full_names(found: list[Found]) -> list[Found]:
    """Give "Dr. Lusk" and "Ada" the subject "Dr. Ada Lusk", where a document has one such name alone."""

    def words(name: str) -> list[str]:
        return [word for word in name.split() if word.lower().rstrip(".") not in WORDS["titles"]]

    subjects = {one.record["subject"] for one in found if isinstance(one.record.get("subject"), str)}
    people = {
        name: words(name)
        for name in subjects
        if len(words(name)) > 1
        and (clause := Clause(name)).phrases
        and clause.phrases[0].text == name
        and clause.is_person(clause.phrases[0])
    }
    full: dict[str, str] = {}
    for short in subjects - people.keys():
        longer = [name for name, own in people.items() if words(short) in (own[:1], own[-1:])]
        full |= {short: longer[0]} if len(longer) == 1 else {}
    return [
        replace(one, record=one.record | {"subject": full[short], "aliases": [short, *one.record.get("aliases", ())]})
        if isinstance(short := one.record.get("subject"), str) and short in full and "column" not in one.record
        else one
        for one in found
    ]


def _with_given_names(found: list[Found]) -> list[Found]:
    """After "our mule is named Pip", give the other facts about the mule, or about Pip, both names."""
    others: dict[str, str] = {}
    for one in found:
        if named := _NAMED.fullmatch(str(one.record.get("statement"))):
            thing, name = named["thing"], named["name"]
            others |= {thing: name, name: thing} if find_names(name) == [name] else {}
    return [
        replace(one, record=one.record | {"aliases": [*one.record.get("aliases", ()), other]})
        if (other := others.get(str(one.record.get("subject"))))
        and not find_phrase(other, str(one.record.get("statement")))
        else one
        for one in found
    ]


def _add(facts: FactList, found: list[Found], path: Path, progress: Progress) -> None:
    for one in found:
        source = f"{path}, {one.place}"
        try:
            fact = fact_of(one.record | {"passage": one.passage, "source": source})
            facts.add(fact, source, merge=True)
        except BadRecordError as problem:
            progress(
                Update(
                    None, note=f"{source}: {str(one.record.get('answer', one.passage))[:60]!r} was left out: {problem}"
                )
            )
