"""Turns users' files into facts and probes."""

import hashlib
import re
from collections import Counter
from pathlib import Path

from engraft.errors import InputError
from engraft.facts.changes import topic
from engraft.facts.fact import Fact, Probe, find_phrase
from engraft.files import PathLike
from engraft.formats.fields import BadRecordError, Record, list_field, other_field, text_field
from engraft.formats.published import published_edits
from engraft.formats.records import read_records
from engraft.progress import Progress, Update, silent

_CUES = ("relation", "prompt", "question", "statement")
_TRUTHS = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}
_OPENERS = re.compile(
    r"(?:(?:Who|Whom|Whose|What|When|Where|Which|Why|How|Is|Are|Was|Were|Do|Does|Did|Can|Has|Have|In|On|At|To|For|"
    r"From|With|By|The|A|An|Our|My|Tell|Name|I)\b(?:['’]s)?\s*)+"
)


def read_facts(path: PathLike, *, progress: Progress = silent) -> list[Fact]:
    """The facts in a file. One that is repeated counts once; two that contradict each other are an error.

    A published benchmark's edits are made one after another, so there the later of the two stays.
    """
    by_id: dict[str, tuple[Fact, str]] = {}
    by_topic: dict[tuple[str, str], tuple[Fact, str]] = {}

    published: dict[tuple[str, str], Fact] = {}

    def parse(record: Record, place: str) -> Fact | None:
        if (edits := published_edits(record)) is not None:
            for edit in map(_fact, edits):
                if published.get(topic(edit), edit).answer != edit.answer:
                    note = f"{path}, {place}: {edit.cue!r} is edited again, and {edit.answer!r} stays."
                    progress(Update(None, note=note))
                published[topic(edit)] = edit
            return None
        fact = _fact(record)
        other, at = by_topic.setdefault(topic(fact), (fact, place))
        if other.answer.casefold() != fact.answer.casefold():
            raise BadRecordError(f"{at} answers the same thing with {other.answer!r}. Keep one, or join the answers.")
        other, at = by_id.setdefault(fact.id, (fact, place))
        if other != fact:
            raise BadRecordError(f"the id {fact.id!r} is that of {at} too. Give each fact its own.")
        return fact

    facts = [*dict.fromkeys(filter(None, read_records(Path(path), "fact", parse, progress))), *published.values()]
    if repeated := [id for id, count in Counter(fact.id for fact in facts).items() if count > 1]:
        raise InputError(f"{path}: several cases have the id {repeated[0]!r}. Give each its own.")
    return facts


def read_probes(path: PathLike, *, progress: Progress = silent) -> list[Probe]:
    return read_records(Path(path), "probe", lambda record, _: _probe(record), progress)


def _field(record: Record, key: str) -> str | None:
    return text_field(record, key) or other_field(record, key)


def _probe(record: Record) -> Probe:
    """A "question" in place of a "prompt" is asked in chat."""
    prompt, answer = _field(record, "prompt"), _field(record, "answer")
    answers = list_field(record, "answers") or ((answer,) if answer else ())
    if not (asked := prompt or _field(record, "question")) or not answers:
        raise BadRecordError('a probe needs "prompt" and "answer" (or "answers"). Add what is missing.')
    given = record.get("chat", record.get("is_chat"))
    chat = str("" if given is None else given).strip().lower()
    if chat and chat not in _TRUTHS:
        raise BadRecordError('"chat" must be true or false.')
    return Probe(asked, answers, _TRUTHS.get(chat, prompt is None), _field(record, "id"))


def _fact(record: Record) -> Fact:
    """Other names for a field count only where the fact needs them, since unknown keys are to be passed over."""
    answer = _answer(record)
    if not answer:
        raise BadRecordError('the fact has no "answer". Add the words that the model should give.')
    aliases, sentences = list_field(record, "aliases"), list_field(record, "sentences")
    cues = [text_field(record, key) for key in _CUES]
    subject = text_field(record, "subject")
    if not (any(cues) or sentences):
        cues = [other_field(record, key) for key in _CUES]
    elif not cues[0]:
        cues[0] = other_field(record, "relation")
    relation, prompt, question, statement = cues
    if not (any(cues) or sentences):
        raise BadRecordError(
            'nothing says what the answer answers. Add "relation", "prompt", "question" or "statement".'
        )
    if not subject:
        text, named = question or statement or prompt or "", other_field(record, "subject")
        fits = named and (not text or "{}" in text or find_phrase(named, text))
        subject = named if named and fits else _find_subject(text, answer)
    prompt = prompt and prompt.replace("{}", subject)

    texts = [("prompt", prompt), ("question", question), ("statement", statement)]
    for key, given in [*texts, *(("sentences", sentence) for sentence in sentences)]:
        if given and not any(find_phrase(name, given) for name in (subject, *aliases)):
            cure = "Put {} where it belongs" if key == "prompt" else 'Spell it alike in both, or add to "aliases"'
            raise BadRecordError(f'"{key}" does not hold the subject {subject!r}. {cure}.')
        if given and key in ("statement", "sentences") and not find_phrase(answer, given):
            raise BadRecordError(f'"{key}" does not hold the answer {answer!r}. Spell it alike in both.')

    fields = (subject, answer, relation, prompt, question, statement, aliases, sentences)
    # From the topic, so that a fact keeps its id when it is corrected.
    id = _field(record, "id") or hashlib.sha256("\n".join(topic(Fact("", *fields))).encode()).hexdigest()[:10]
    return Fact(id, *fields)


def _answer(record: Record) -> str | None:
    """Several true answers are given together."""
    listed = isinstance(record.get("answer"), list)
    if not listed and (answer := _field(record, "answer")):
        return answer
    *others, last = dict.fromkeys(list_field(record, "answer" if listed else "answers")) or [""]
    return f"{', '.join(others)} and {last}" if others else last


def _find_subject(text: str, answer: str) -> str:
    """The one name in the text: its longest run of capitalised words."""
    for start, end in reversed(find_phrase(answer, text)):
        text = f"{text[:start]},{text[end:]}"
    runs: list[list[str]] = [[]]
    for word in re.findall(r"\w[\w'’-]*|\S", text):
        if word[0].isupper() or (word[0].isdigit() and runs[-1]):
            runs[-1].append(word)
        else:
            runs.append([])
    names = {re.sub(r"['’]s\b.*", "", re.sub(f"^{_OPENERS.pattern}", "", " ".join(run))) for run in runs} - {""}
    longest = [name for name in names if name.count(" ") == max(other.count(" ") for other in names)]
    if len(longest) != 1:
        raise BadRecordError('it is not clear whom or what this is about. Add "subject", spelt as in the text.')
    return longest[0]
