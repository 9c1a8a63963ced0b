"""Facts and probes from users' files, and facts files that engraft makes."""

import hashlib
import itertools
import json
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from engraft.errors import InputError
from engraft.facts.changes import topic
from engraft.facts.fact import Fact, Probe, find_phrase
from engraft.facts.subjects import guess_subject
from engraft.files import PathLike, replacing, require_writable
from engraft.formats.blocks import Block, warning_on
from engraft.formats.datasets import dataset_records
from engraft.formats.fields import (
    CUES,
    KNOWN_NAMES,
    BadRecordError,
    Entry,
    Record,
    any_field,
    list_field,
    other_field,
    parse_records,
    text_field,
)
from engraft.formats.kinds import abridged
from engraft.formats.passages import Passage, passages_of
from engraft.formats.published import published_edits
from engraft.formats.readers import read_file, read_records
from engraft.formats.tables import row_records
from engraft.progress import Progress, Update, silent

_ID_DIGITS = 10
_TRUTHS = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}


class FactList:
    """Facts in the order of their reading. One that is repeated counts once."""

    def __init__(self) -> None:
        self._by_id: dict[str, tuple[Fact, str]] = {}
        self._by_topic: dict[tuple[str, str], tuple[Fact, str]] = {}

    @property
    def facts(self) -> list[Fact]:
        return [fact for fact, _ in self._by_id.values()]

    def add(self, fact: Fact, place: str, *, merge: bool = False) -> None:
        """Raises BadRecordError if an earlier fact has its id, or answers the same thing otherwise.

        With `merge`, it also counts as repeated where an earlier fact gives its answer in other words.
        """
        other, at = self._by_topic.setdefault(topic(fact), (fact, place))
        if other.answer.casefold() != fact.answer.casefold():
            raise BadRecordError(f"{at} answers the same thing with {other.answer!r}. Keep one, or join the answers.")
        if merge and other is not fact:
            return
        if other is fact and self._by_id.get(fact.id, (fact,))[0] != fact and fact.id == _digest(fact)[:_ID_DIGITS]:
            fact = replace(fact, id=_digest(fact)[: 2 * _ID_DIGITS])  # among a million, two short ones may be alike
            self._by_topic[topic(fact)] = fact, place
        elif other is not fact and other.id == _digest(fact)[: 2 * _ID_DIGITS]:
            fact = replace(fact, id=other.id)
        other, at = self._by_id.setdefault(fact.id, (fact, place))
        if other != fact:
            raise BadRecordError(f"the id {fact.id!r} is that of {at} too. Give each fact its own.")


def read_contents(path: Path, progress: Progress, *, tables: bool) -> tuple[list[Fact], list[Passage]]:
    """Return the facts of a file's records, or else a document's passages. With `tables`, its rows give facts too.

    Raises InputError, with every bad line, if the file cannot be read or two records contradict each other.
    """
    facts = _record_facts(read_file(path, "fact", blocks := list[Block](), progress), path, progress)
    if not (facts or tables):
        return [], list(passages_of(blocks, path))
    rest = list(_add_rows(rows := FactList(), passages_of(blocks, path), progress))
    if facts and rest:
        places = abridged([passage.source.removeprefix(f"{path}, ") for passage in rest])
        warning_on(path, progress)(f"rows with no header, no subject or a second answer were left out: {places}.")
    return (merged([(path, facts), (path, rows.facts)]), [] if facts else rest)


def merged(files: Iterable[tuple[Path, list[Fact]]]) -> list[Fact]:
    """Return the facts of several files. Raises InputError if they contradict each other."""
    if len(files := [(path, facts) for path, facts in files if facts]) == 1:
        return files[0][1]
    found, problems = FactList(), []
    for path, facts in files:
        try:
            for fact in facts:
                found.add(fact, str(path))
        except BadRecordError as error:
            problems.append(f"{path}: {error}")
    if problems:
        raise InputError("\n".join(problems))
    return found.facts


def facts_text(facts: Iterable[Fact]) -> str:
    """Return the JSON lines of a facts file."""
    records = ({key: value for key, value in vars(fact).items() if value} for fact in facts)
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def require_new_facts_file(path: Path, force: bool) -> None:
    require_writable(path)
    if path.suffix.lower() != ".jsonl":
        raise InputError(f"The facts are saved as JSON lines. Give {path} a name that ends in .jsonl.")
    if path.exists() and not force:
        raise InputError(f"{path} exists. Choose another name, or replace it with --force.")


def save_facts(facts: Iterable[Fact], path: Path) -> None:
    with replacing(path) as temporary:
        temporary.write_text(facts_text(facts), encoding="utf-8", errors="replace")


def _add_rows(facts: FactList, passages: Iterable[Passage], progress: Progress) -> Iterator[Passage]:
    """Add the facts of the rows that stand under a header. Yield the other passages, and the rows that are unclear."""
    for labels, found in itertools.groupby(passages, lambda passage: passage.labels):
        rows = list(found)
        if not labels:
            yield from rows
            continue
        warn = warning_on(Path(rows[0].source), progress)
        for row, records in zip(rows, row_records(labels, [row.cells for row in rows], warn), strict=True):
            is_clear = bool(records)
            for record in records:
                try:
                    fact = fact_of(record | {"passage": row.in_context, "source": row.source})
                    facts.add(fact, row.source, merge=True)
                except BadRecordError:
                    is_clear = False
            if not is_clear:
                yield row


def _record_facts(entries: Iterable[Entry], path: Path, progress: Progress) -> list[Fact]:
    """Keys that go unused, and subjects that are guessed, get a warning.

    A published benchmark's edits are made one after another, so there the later of two answers stays.
    """
    found, published = FactList(), dict[tuple[str, str], Fact]()
    unused, guessed = dict[str, None](), list[str]()

    def warn(text: str) -> None:
        progress(Update(None, note=f"{path}{text}"))

    def parse(record: Record, place: str) -> None:
        if (edits := published_edits(record)) is not None:
            for edit in map(fact_of, edits):
                if published.get(topic(edit), edit).answer != edit.answer:
                    warn(f", {place}: {edit.cue!r} is edited again, and {edit.answer!r} stays.")
                published[topic(edit)] = edit
            return
        for own in dataset_records(record):
            found.add(fact := fact_of(own), place)
            unused.update(dict.fromkeys(_unused_keys(own, fact)))
            if (
                fact.subject not in own.values()
                and not own.get("subject")
                and not guess_subject(fact.question or fact.statement or fact.prompt or "", fact.answer)[1]
            ):
                guessed.append(f"{fact.subject!r} ({place})")

    parse_records(entries, path, "fact", parse)
    if unused:
        warn(f": what it holds under {abridged(list(map(repr, unused)))} was left out.")
    if guessed:
        warn(f': where no one name stands out, the subject was guessed: {abridged(guessed)}. Add "subject" to choose.')
    facts = [*found.facts, *published.values()]
    if repeated := [id for id, count in Counter(fact.id for fact in facts).items() if count > 1]:
        raise InputError(f"{path}: several cases have the id {repeated[0]!r}. Give each its own.")
    return facts


def read_probes(path: PathLike, *, progress: Progress = silent) -> list[Probe]:
    """Return the probes in a file. Raises InputError, with every bad line, if it cannot be read."""
    return read_records(Path(path), "probe", lambda record, _: _probe(record), progress)


def fact_of(record: Record) -> Fact:
    """Return the fact that a record states. Raises BadRecordError if it states none.

    Other names for a field count only where the fact needs them, since unknown keys are to be passed over.
    """
    answer = _answer(record)
    if not answer:
        raise BadRecordError(f'the fact has no "answer". Add the words that the model should give.{_keys(record)}')
    aliases, sentences = list_field(record, "aliases"), list_field(record, "sentences")
    cues = [text_field(record, key) for key in CUES]
    subject = text_field(record, "subject")
    if not (any(cues) or sentences):
        cues = [other_field(record, key) for key in CUES]
    elif not cues[0]:
        cues[0] = other_field(record, "relation")
    relation, prompt, question, statement = cues
    if not (any(cues) or sentences):
        raise BadRecordError(
            f'nothing says what the answer answers. Add "relation", "prompt", "question" or "statement".{_keys(record)}'
        )
    if not subject:
        text, named = question or statement or prompt or "", other_field(record, "subject")
        fits = named and (not text or "{}" in text or find_phrase(named, text))
        subject = (
            named if fits else " ".join(text.split()[:4]) if statement == answer else guess_subject(text, answer)[0]
        )
        if not subject or ("{}" in text and not fits):
            raise BadRecordError('it is not clear whom or what this is about. Add "subject", spelt as in the text.')
    prompt = prompt and prompt.replace("{}", subject)

    texts = [("prompt", prompt), ("question", question), ("statement", statement)]
    for key, given in [*texts, *(("sentences", sentence) for sentence in sentences)]:
        if given and given != answer and not any(find_phrase(name, given) for name in (subject, *aliases)):
            hint = "Put {} where it belongs" if key == "prompt" else 'Spell it alike in both, or add to "aliases"'
            raise BadRecordError(f'"{key}" does not hold the subject {subject!r}. {hint}.')
        if given and key in ("statement", "sentences") and not find_phrase(answer, given):
            raise BadRecordError(f'"{key}" does not hold the answer {answer!r}. Spell it alike in both.')

    fields = (subject, answer, relation, prompt, question, statement, aliases, sentences)
    id = any_field(record, "id") or _digest(Fact("", *fields))[:_ID_DIGITS]
    passage, source = (
        said if isinstance(said := record.get(key), str) and said else None for key in ("passage", "source")
    )
    return Fact(id, *fields, passage, source)


def _digest(fact: Fact) -> str:
    """It comes from the topic, so that a fact keeps its id when it is corrected."""
    return hashlib.sha256("\n".join(topic(fact)).encode()).hexdigest()


def _keys(record: Record) -> str:
    unknown = [repr(key) for key in record if key and key not in KNOWN_NAMES]
    return f" If {abridged(unknown)} holds that, rename it." if unknown else ""


def _unused_keys(record: Record, fact: Fact) -> list[str]:
    def is_used(key: str) -> bool:
        field = KNOWN_NAMES.get(key, key).replace("answers", "answer")
        return bool(getattr(fact, field, None)) and (key == field or not record.get(field))

    return [key for key, value in record.items() if value and key and not is_used(key)]


def _probe(record: Record) -> Probe:
    """A "question" in place of a "prompt" is asked in chat."""
    prompt, answer = any_field(record, "prompt"), any_field(record, "answer")
    answers = list_field(record, "answers") or ((answer,) if answer else ())
    if not (asked := prompt or any_field(record, "question")) or not answers:
        raise BadRecordError('a probe needs "prompt" and "answer" (or "answers"). Add what is missing.')
    given = record.get("chat", record.get("is_chat"))
    chat = str("" if given is None else given).strip().lower()
    if chat and chat not in _TRUTHS:
        raise BadRecordError('"chat" must be true or false.')
    return Probe(asked, answers, _TRUTHS.get(chat, prompt is None), any_field(record, "id"))


def _answer(record: Record) -> str | None:
    """Several true answers are given together."""
    listed = isinstance(record.get("answer"), list)
    if not listed and (answer := any_field(record, "answer")):
        return answer
    return ", ".join(dict.fromkeys(list_field(record, "answer" if listed else "answers")))
