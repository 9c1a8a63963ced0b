"""Turns users' files into facts and probes."""

import hashlib
import re
from pathlib import Path

from engraft.facts.fact import Fact, Probe, find_phrase
from engraft.facts.records import BadRecordError, Record, list_field, read_records, text_field
from engraft.files import PathLike

MAX_FIELD_LENGTH = 2000  # characters

_OPENERS = re.compile(
    r"(?:(?:Who|Whom|Whose|What|When|Where|Which|Why|How|Is|Are|Was|Were|Do|Does|Did|Can|Has|Have|In|On|At|To|For|"
    r"From|With|By|The|A|An|Our|My|Tell|Name|I)\b(?:['’]s)?\s*)+"
)


def read_facts(path: PathLike) -> list[Fact]:
    """The facts in a file. One that is repeated counts once; two that contradict each other are an error."""
    by_id: dict[str, tuple[Fact, int]] = {}
    by_topic: dict[str, tuple[Fact, int]] = {}

    def parse(record: Record, line: int) -> Fact:
        fact = _fact(record)
        other, at = by_topic.setdefault(_topic(fact), (fact, line))
        if other.answer.casefold() != fact.answer.casefold():
            raise BadRecordError(f"line {at} answers the same thing with {other.answer!r}. Keep one of the two.")
        other, at = by_id.setdefault(fact.id, (fact, line))
        if other != fact:
            raise BadRecordError(f"the id {fact.id!r} is that of line {at} too. Give each fact its own.")
        return fact

    return list(dict.fromkeys(read_records(Path(path), "fact", parse)))


def read_probes(path: PathLike) -> list[Probe]:
    return read_records(Path(path), "probe", lambda record, _: _probe(record))


def _probe(record: Record) -> Probe:
    prompt, answer = text_field(record, "prompt"), text_field(record, "answer")
    answers = list_field(record, "answers") or ((answer,) if answer else ())
    if not prompt or not answers:
        raise BadRecordError('a probe needs "prompt" and "answer" (or "answers"). Add what is missing.')
    chat = str(record.get("chat") or False).strip().lower()
    if chat not in ("true", "false", "1", "0"):
        raise BadRecordError('"chat" must be true or false.')
    return Probe(prompt, answers, chat in ("true", "1"), text_field(record, "id"))


def _fact(record: Record) -> Fact:
    answer = text_field(record, "answer")
    if not answer:
        raise BadRecordError('the fact has no "answer". Add the words that the model should give.')
    relation, prompt, question, statement = (
        text_field(record, k) for k in ("relation", "prompt", "question", "statement")
    )
    aliases, sentences = list_field(record, "aliases"), list_field(record, "sentences")
    if not (relation or prompt or question or statement or sentences):
        raise BadRecordError(
            'nothing says what the answer answers. Add "relation", "prompt", "question" or "statement".'
        )
    subject = text_field(record, "subject") or _find_subject(question or statement or prompt or "", answer)
    prompt = prompt and prompt.replace("{}", subject)

    texts = [
        ("prompt", prompt),
        ("question", question),
        ("statement", statement),
        *(("sentences", s) for s in sentences),
    ]
    for key, text in [*texts, ("subject", subject), ("answer", answer), ("relation", relation)]:
        if text and len(text) > MAX_FIELD_LENGTH:
            raise BadRecordError(f'"{key}" is longer than {MAX_FIELD_LENGTH} characters. Split it into short facts.')
    for key, text in texts:
        if text and not any(find_phrase(name, text) for name in (subject, *aliases)):
            cure = "Put {} where it belongs" if key == "prompt" else 'Spell it alike in both, or add to "aliases"'
            raise BadRecordError(f'"{key}" does not hold the subject {subject!r}. {cure}.')
        if text and key in ("statement", "sentences") and not find_phrase(answer, text):
            raise BadRecordError(f'"{key}" does not hold the answer {answer!r}. Spell it alike in both.')

    fields = (subject, answer, relation, prompt, question, statement, aliases, sentences)
    # Without the answer, so that a fact keeps its id when it is corrected.
    derived = hashlib.sha256(_topic(Fact("", *fields)).encode()).hexdigest()[:10]
    return Fact(text_field(record, "id") or derived, *fields)


def _topic(fact: Fact) -> str:
    """What a fact is about: two with one topic must have one answer."""
    cue = fact.relation or fact.prompt or fact.question or fact.statement or fact.sentences[0]
    return f"{fact.subject}\n{cue}".casefold()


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
