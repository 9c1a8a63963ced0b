"""The facts that a document's structure carries, which need no model: front matter, tables, lists and FAQs."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from engraft.facts.english import FUNCTION_WORDS, WORDS, is_plural, phrases_of, words_of
from engraft.facts.fact import find_phrase
from engraft.facts.sentences import sentences_of
from engraft.facts.subjects import find_names, find_subjects, topic_of
from engraft.facts.wording import joined, label_wording, plain_label, property_wording, sentence
from engraft.formats.blocks import Block, Code, Document, Entry, Listing, Paragraph, Table
from engraft.formats.fields import Record, field_name
from engraft.formats.headers import names_fields, thing_column
from engraft.formats.kinds import abridged
from engraft.formats.tables import Remark, table_records

_LABELLED = re.compile(r"(?P<label>[^\W\d_][^:.!?\n]{0,50}?)(?::| [–—=-]|::) +(?P<value>\S.*)", re.DOTALL)
_ASKED = re.compile(
    r"(?:Q(?:uestion)?[:.] *)?(?P<question>[^\n.]+\?)(?:\n(?:A(?:nswer)?[:.] *)?| A[:.] +)(?P<answer>.+)", re.DOTALL
)
_LONGEST_ANSWER, _LONGEST_LABEL = 600, 5  # characters, words


@dataclass(frozen=True)
class Found:
    """A fact's record, the text that states it, and the headings above that."""

    record: Record
    passage: str
    place: str
    headings: tuple[str, ...] = ()


@dataclass(frozen=True)
class Prose:
    """Running text, and the headings that it stands under, outermost first."""

    text: str
    place: str
    headings: tuple[str, ...]


def read_structure(document: Document, remark: Remark) -> Iterator[Found | Prose]:
    """Yield the facts that a document's structure states, and the prose between them, in the document's order."""
    yield from _front_matter(document, remark)
    reader = _Reader(document, remark)
    for headings, blocks in document.sections():
        above = tuple(re.sub(r"^[\d.]+[.)]? +", "", heading.text) for heading in headings)
        if above and above[-1].endswith("?") and blocks and (answer := _answer_in(blocks[0])):
            yield _asked(above[-1], answer, headings[-1].place)
            blocks = blocks[1:]
        yield from reader.read(blocks, above or (document.title,))
    if reader.code:
        remark(f"its code was left out: {abridged(reader.code)}.")


def _front_matter(document: Document, remark: Remark) -> Iterator[Found]:
    properties = {key: texts for key, texts in document.properties.items() if texts and field_name(key)}
    aliases = [text for key, texts in properties.items() if field_name(key) in ("alias", "aliases") for text in texts]
    if left := [repr(key) for key in properties if field_name(key) in WORDS["housekeeping"]]:
        remark(f"its front matter's {abridged(left)} was left out.")
    for key, texts in properties.items():
        if field_name(key) not in WORDS["housekeeping"] | {"title", "name", "alias", "aliases"}:
            record = property_wording(document.title, key, " ".join(joined(texts).split())) | {"aliases": aliases}
            yield Found(record, f"{key}: {', '.join(texts)}", "front matter")


class _Reader:
    def __init__(self, document: Document, remark: Remark) -> None:
        self._remark, self.code = remark, list[str]()
        self._owners = defaultdict[str, set[str]](set)  # the headings under which each label stands
        for headings, blocks in document.sections():
            self._count_labels(blocks, headings[-1].text if headings else "")

    def _count_labels(self, blocks: Sequence[Block], owner: str) -> None:
        for block in blocks:
            for entry in _entries(block):
                self._count_labels(entry.children, entry.text)
                if pair := _pair(entry.text):
                    self._owners[pair[0].casefold()].add(owner)

    def read(self, blocks: Sequence[Block], headings: tuple[str, ...]) -> Iterator[Found | Prose]:
        lead = ""
        for block, following in zip(blocks, (*blocks[1:], None), strict=False):
            if isinstance(block, Code):
                self.code.append(block.place)
            elif isinstance(block, Table) and not _entries(block):
                yield from self._table(block, headings)
            elif isinstance(block, Listing) and (whole := _whole_list(block, lead, headings[-1])):
                yield whole
            elif entries := _entries(block):
                if lead:
                    yield Prose(lead, entries[0].place, headings)
                for entry in entries:
                    yield from self._entry(entry, headings)
            elif isinstance(block, Paragraph):
                if asked := _ASKED.fullmatch(block.text):
                    yield _asked(asked["question"], " ".join(asked["answer"].split()), block.place)
                    continue
                text = re.sub(r"(?m)^(.{1,50}[^\W_])\n(?=[A-Z])", r"\1. ", block.text).replace("\n", " ")
                if isinstance(following, Listing) and text.endswith(":"):
                    *before, lead = sentences_of(text)
                    yield from [Prose(" ".join(before), block.place, headings)] * bool(before)
                    continue
                yield Prose(text, block.place, headings)
            lead = ""

    def _entry(self, entry: Entry, headings: tuple[str, ...]) -> Iterator[Found | Prose]:
        text = " ".join(entry.text.split())
        is_title = bool(entry.children) and text.count(" ") < _LONGEST_LABEL and not _pair(text)
        if pair := _pair(text):
            label, value = pair
            if self._is_about(headings[-1], label):
                record = property_wording(_as_subject(headings[-1]), label, value)
            else:
                record = label_wording(label, value)
            yield Found(record, text, entry.place, headings)
        elif text and not is_title:
            yield Prose(text, entry.place, headings)
        yield from self.read(entry.children, (*headings, text.rstrip(":")) if is_title else headings)

    def _is_about(self, heading: str, label: str) -> bool:
        """Return whether a label is a property of its heading, like "Desk", and no subject, like "Wifi password"."""
        if len(self._owners[label.casefold()]) > 1:
            return True
        is_topic = any(
            word in WORDS["sections"] or word in FUNCTION_WORDS - {"the", "of"} for word in heading.lower().split()
        )
        is_someone = " " in heading and heading.istitle() and WORDS["bodies"].isdisjoint(heading.lower().split())
        return not is_topic and (label.lower() in WORDS["properties"] or is_someone)

    def _table(self, table: Table, headings: tuple[str, ...]) -> Iterator[Found]:
        if len(rows := dict(table.rows)) < len(table.rows):  # the rows on a PDF's page share their place
            rows = {f"{place}, row {at}": cells for at, (place, cells) in enumerate(table.rows, 1)}
        records = table_records(rows.items(), "document", self._remark, has_header=True)
        if records is None and rows:
            self._remark(f"the table at {next(iter(rows))} was left out, since it has no two columns with names.")
        for place, record in records or ():
            if isinstance(record, dict):
                yield Found(record, " | ".join(rows[place]), place, headings)
            else:
                self._remark(f"{place} was left out: {record}")


def _entries(block: Block) -> Sequence[Entry]:
    """Return a list's entries. Lines of "label: value", and two columns with no header, are a list too."""
    if isinstance(block, Listing):
        return block.entries
    if isinstance(block, Paragraph) and not _ASKED.fullmatch(block.text):
        lines = block.text.split("\n")
        is_list = all(map(_pair, lines)) and (len(lines) > 1 or not lines[0].endswith((".", "!", "?")))
        return [Entry(line, block.place) for line in lines] if is_list else ()
    if isinstance(block, Table) and block.rows and all(len(cells) == 2 for _, cells in block.rows):
        names = list(map(field_name, block.rows[0][1]))
        if not (block.has_header or names_fields(names, "document") or thing_column(names) is not None):
            return [Entry(f"{label.rstrip(':')}: {value}", place) for place, (label, value) in block.rows]
    return ()


def _pair(text: str) -> tuple[str, str] | None:
    """Return the label and the value of "Wifi password: heron". A label is a few words that make no sentence."""
    if not (found := _LABELLED.fullmatch(text)) or found["label"].count(" ") >= _LONGEST_LABEL:
        return None
    words = words_of(found["label"])
    is_clause = any(
        word.lower in WORDS["be"] | WORDS["modals"] | WORDS["pronouns"] for word in words if word.text != "IT"
    )
    return None if is_clause or found["label"].lower() in WORDS["asides"] else (found["label"].strip(), found["value"])


def _as_subject(heading: str) -> str:
    """Return a heading as it stands inside a sentence. One whose words all have capitals is a name."""
    heading = re.sub(r"(?i)^(the|our|your) (?=[^A-Z]|\S+ [a-z])", "", heading)
    first, *rest = heading.split()
    is_plain = rest and rest[-1].islower() and not rest[0][0].isupper()
    return plain_label(first) + heading[len(first) :] if is_plain else heading


def _answer_in(block: Block) -> str | None:
    if isinstance(block, Listing) and not any(entry.children for entry in block.entries):
        text = _spelt(block)
    else:
        text = " ".join(block.text.split()) if isinstance(block, Paragraph) else ""
    return re.sub(r"^A[:.] +", "", text) if 0 < len(text) <= _LONGEST_ANSWER else None


def _asked(question: str, answer: str, place: str) -> Found:
    question = re.sub(r"^Q[:.] +", "", question)
    record = {"question": question, "answer": answer}
    if subjects := find_subjects(question, ""):
        record["subject"] = subjects[0]
        record |= {"statement": answer} if find_phrase(subjects[0], answer) else {}
    return Found(record, f"{question} {answer}", place)


def _spelt(listing: Listing) -> str:
    items = [" ".join(entry.text.split()) for entry in listing.entries if entry.text]
    if listing.ordered:
        return " ".join(f"{number}. {sentence(item)}" for number, item in enumerate(items, 1))
    return joined([item.rstrip(".,;") for item in items] or [""])


def _whole_list(listing: Listing, lead: str, heading: str) -> Found | None:
    """Return the one fact of a list of steps, or of a list of things. None where each entry stands alone."""
    texts = [entry.text for entry in listing.entries]
    is_things = all(text.count(" ") < _LONGEST_LABEL and not text.endswith(".") for text in texts)
    is_things = is_things and all(WORDS["be"].isdisjoint(text.split()) for text in texts)
    if len(texts) < 2 or any(entry.children or _pair(entry.text) for entry in listing.entries):
        return None
    gives_orders = sum(bool(text) and words_of(text)[0].lower in WORDS["verbs"] for text in texts) > len(texts) / 2
    if (
        not (is_things or (listing.ordered and (gives_orders or lead)))
        or not 0 < len(answer := _spelt(listing)) <= _LONGEST_ANSWER
    ):
        return None
    lead, place = lead.rstrip(":"), listing.entries[0].place
    task = re.match(r"(?:(?P<aim>To)|If|When|Before|After|In case of) (?P<rest>[^,]+)", lead)
    if task and (subject := _topic(task["rest"])):
        asked = re.sub(r"\byour\b", "my", re.sub(r"\byou\b", "I", re.sub(r"\byou are\b", "I am", task[0])))
        question = f"How do I {asked[3:]}?" if task["aim"] else f"What should I do {asked[0].lower()}{asked[1:]}?"
        record = {"subject": subject, "question": question, "statement": sentence(f"{lead}: {answer}")}
    elif not listing.ordered and (subject := _topic(lead)):
        record = {"subject": subject, "statement": sentence(f"{lead}: {answer}")}
    else:
        subject = (
            plain_label(re.sub(r"(?i)^(the|our|your|how to) ", "", heading))
            if not find_names(f"the {heading[1:]}")
            else heading
        )
        about = f"the steps for {subject}" if listing.ordered else f"the {subject}"
        verb = "are" if listing.ordered or is_plural(subject) else "is"
        record = {
            "subject": subject,
            "question": f"What {verb} {about}?",
            "statement": sentence(f"{about} {verb}: {answer}"),
        }
    return Found(record | {"answer": answer}, f"{lead or heading}: {answer}", place)


def _topic(text: str) -> str | None:
    """Return the first thing that a text names, or else its last verb, as in "you capsize"."""
    words = words_of(text := f"to {text}" if text[:1].islower() and not text.startswith("you") else text)
    named = [topic_of(phrase) for phrase in phrases_of(text, words) if phrase.text.lower() not in WORDS["vague"]]
    return next(
        iter(named or [word.text for word in reversed(words) if word.kind == "verb" and word.lower not in WORDS["be"]]),
        None,
    )
