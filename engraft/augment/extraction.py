"""Has a writer find the facts in passages, and checks each against its passage."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from engraft.augment.requests import Task, Writer, object_schema
from engraft.augment.writers import ask
from engraft.facts.changes import topic
from engraft.facts.fact import QUESTION_MARKS, Fact, find_phrase
from engraft.facts.sentences import sentences_of
from engraft.facts.subjects import find_names, guess_subject
from engraft.formats.facts import FactList, fact_of
from engraft.formats.fields import BadRecordError
from engraft.formats.passages import Passage
from engraft.progress import Progress, Update

_FIELDS = ("question", "subject", "answer")
_SYSTEM = (
    "List the facts that the passage states, as JSON. For each, write a question in the passage's language that is "
    "clear without the passage, the subject that the question names, and the short answer, copied from the passage."
)
_SHOTS = {  # model-written
    "Guide > Tern House\nThe rent is £640 a month. It is managed by Edda Rook, who lives in Wick.": [
        ("What is the rent of Tern House?", "Tern House", "£640 a month"),
        ("Who manages Tern House?", "Tern House", "Edda Rook"),
        ("Where does Edda Rook live?", "Edda Rook", "Wick"),
    ],
    "Lager\nDer Gabelstapler wird jeden Montag geprüft. Er hebt 900 kg.": [
        ("Wann wird der Gabelstapler geprüft?", "Gabelstapler", "jeden Montag"),
        ("Wie viel hebt der Gabelstapler?", "Gabelstapler", "900 kg"),
    ],
    "Office\nWe hope that you enjoy it here. Faults in the badge printer go to the front desk on extension 52.": [
        ("Where do faults in the badge printer go?", "badge printer", "the front desk"),
        ("What is the extension of the front desk?", "front desk", "52"),
    ],
}
_TASK = Task(
    title="Finding facts",
    system=_SYSTEM,
    key="facts",
    item=object_schema({name: {"type": "string"} for name in _FIELDS}),
    count=12,
    limit=640,
    shots=[(text, [dict(zip(_FIELDS, row, strict=True)) for row in rows]) for text, rows in _SHOTS.items()],
)


def add_passage_facts(facts: FactList, passages: Sequence[Passage], writer: Writer, progress: Progress) -> None:
    """Add the facts that a writer finds in passages. What is dropped, and each passage that gives none, gets a warning.

    The writer words the question, and picks the subject and the answer. The statement is the passage's own sentence.
    """

    def warn(passage: Passage, text: str) -> None:
        progress(Update(None, note=f"{passage.source}: {text}"))

    prose = []
    for passage in passages:
        with suppress(BadRecordError):  # as for the second paragraph of an answer
            if fact := _answered(passage):
                facts.add(fact, passage.source)
                continue
        prose.append(passage)
    replies = ask(writer, [passage.in_context for passage in prose], _TASK, progress)
    found, answers = list[tuple[Fact, Passage]](), defaultdict[tuple[str, str], set[str]](set)
    for passage, reply in zip(prose, replies, strict=True):
        own = []
        for question, subject, answer in _offered(reply):
            try:
                own.append(fact := _checked(question, subject, answer, passage))
                answers[topic(fact)].add(fact.answer.casefold())
            except BadRecordError as problem:
                warn(passage, f"{answer!r}, for {question!r}, was dropped: {problem}")
        found += [(fact, passage) for fact in own]
        if unused := [one for one in _statements(passage) if not any(one in str(fact.statement) for fact in own)]:
            warn(
                passage, f"no fact was found in {', '.join(repr(one[:50] + '…' * (len(one) > 50)) for one in unused)}."
            )
    for fact, passage in found:
        try:
            is_ambiguous = len(answers[topic(fact)]) > 1 and passage.headings
            facts.add(_under(passage.headings[-1], fact) if is_ambiguous else fact, passage.source, merge=True)
        except BadRecordError as problem:
            warn(passage, f"{fact.answer!r}, for {fact.question!r}, was dropped: {problem}")


def _offered(listed: Sequence[object]) -> list[tuple[str, ...]]:
    """Return the whole facts of a reply, which the token limit may have cut off."""
    rows: list[Any] = [tuple(map(one.get, _FIELDS)) for one in listed if isinstance(one, dict)]
    return list(dict.fromkeys(tuple(map(str.strip, row)) for row in rows if all(isinstance(one, str) for one in row)))


def _statements(passage: Passage) -> list[str]:
    return [sentence.strip().removeprefix("- ") for line in passage.text.split("\n") for sentence in sentences_of(line)]


def _checked(question: str, subject: str, answer: str, passage: Passage) -> Fact:
    """Return the fact, with its answer as the passage spells it. Raises BadRecordError if it fails a check."""
    answer, asked = answer.rstrip(".。"), _words(question)
    stating = [one for one in _statements(passage) if find_phrase(answer, one)]
    statement = max(stating, key=lambda one: len(asked & _words(one)), default=" ".join(passage.text.split()))
    if not (spans := find_phrase(answer, statement)):
        raise BadRecordError("the passage's text does not hold that answer.")
    if "[ ]" in statement:
        raise BadRecordError("its box is not ticked.")
    if find_phrase(answer, question):
        raise BadRecordError("the question gives its answer away.")
    if not set(re.findall(r"\d+", question)) <= set(re.findall(r"\d+", passage.in_context)):
        raise BadRecordError("the question has a number that the passage lacks.")
    subject = _subject(subject, question, passage)
    record = {"subject": subject, "answer": _whole(statement, *spans[0]), "question": _about(subject, question)}
    record |= {"statement": _about(subject, _standing_alone(statement, subject, passage))}
    return fact_of(record | {"passage": passage.in_context, "source": passage.source})


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.lower()))


def _subject(offered: str, question: str, passage: Passage) -> str:
    """Return a name that the question and the passage both hold, as the passage spells it, or else its heading."""
    for name in (offered, *find_names(question), *reversed(passage.headings)):
        if find_phrase(name, question) and (spans := find_phrase(name, passage.in_context)):
            return passage.in_context[slice(*spans[-1])]
    if not passage.headings:
        raise BadRecordError(f"the passage and the question do not both name {offered!r}.")
    return passage.headings[-1]


def _standing_alone(statement: str, subject: str, passage: Passage) -> str:
    """Return a sentence after what may turn its meaning, such as the lead-in "Never:" or the heading "Removed"."""
    lead = passage.text.partition("\n")[0]
    if lead.endswith((":", "：")) and statement not in lead and lead not in statement:
        statement = f"{lead} {statement}"
    is_fragment = statement.count(" ") < 5 or subject in passage.headings
    return f"{', '.join(passage.headings[-2:])}: {statement}" if is_fragment and passage.headings else statement


def _answered(passage: Passage) -> Fact | None:
    """Return the fact of a passage whose heading is a question, since the document has worded it already."""
    if not (passage.headings and passage.headings[-1].endswith(QUESTION_MARKS)):
        return None
    question, answer = passage.headings[-1], " ".join(passage.text.split())
    record = {"subject": guess_subject(question, "")[0], "question": question, "answer": answer}
    return fact_of(record | {"passage": passage.in_context, "source": passage.source})


def _whole(text: str, start: int, end: int) -> str:
    """Return a span with the rest of any number or code that it cuts, so that ".8%" and "-4" lose nothing."""
    before = re.search(
        r"(?a)(?:\w+[-/⁄^:.@_])*[-−+$€£]?[.,]?$" if text[start].isdigit() else r"(?a)(?:\w+[-/.@_])*$", text[:start]
    )
    after = re.match(r"(?a)(?:[-–/⁄^:.@_]\w+)*%?", text[end:])
    return (before[0] if before else "") + text[start:end] + (after[0] if after else "")


def _about(subject: str, text: str) -> str:
    return text if find_phrase(subject, text) else f"{subject}: {text}"


def _under(heading: str, fact: Fact) -> Fact:
    """Return a fact about its section, since another section answers the same question otherwise."""
    question, statement = _about(heading, str(fact.question)), _about(heading, str(fact.statement))
    made = fact_of({"subject": heading, "answer": fact.answer, "question": question, "statement": statement})
    return replace(made, passage=fact.passage, source=fact.source)
