"""Reads users' notes: lines of text, documents, tables, the exports of other memories, or a folder of those."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from engraft.errors import InputError
from engraft.extraction.structure import Found, read_structure
from engraft.facts.fact import find_phrase
from engraft.facts.sentences import sentences_of
from engraft.formats.documents import read_document
from engraft.formats.fields import BadRecordError
from engraft.formats.kinds import DELIMITED, HTML, MARKDOWN, container_of, files_in, looks_like_json
from engraft.formats.note_records import read_note_records, record_text
from engraft.formats.text import read_text
from engraft.memory.reader.features import LONGEST_ITEM
from engraft.memory.words import tidy, word_spans
from engraft.progress import Progress, Update

_OWN = re.compile(r"(?:I|My|We|Our)\b")
_LONGEST_PIECE = 1000  # characters
_LEANING = re.compile(r"(?:He|She|It|They|His|Her|Its|Their|That|This|These|Those|There)\b")


@dataclass(frozen=True)
class Note:
    text: str
    source: str = ""


def read_notes(path: Path, progress: Progress) -> list[Note]:
    """Read the notes of a file or a folder. Raises InputError with every bad line at once."""
    notes, problems = list[Note](), []
    for file in files_in(path, progress):
        try:
            notes += _notes(file, progress)
        except InputError as error:
            problems.append(str(error))
    if problems:
        raise InputError("\n".join(problems))
    if not notes:
        raise InputError(f"{path} holds no notes. Give lines of text, a document, a table or JSON.")
    return notes


def cut_notes(text: str, source: str = "") -> list[Note]:
    """Make one note of a text, or several if it is longer than a reader can take."""
    text = tidy(text)
    if len(text) <= _LONGEST_PIECE and len(word_spans(text)) <= LONGEST_ITEM:
        return [Note(text, tidy(source))] if re.search(r"\w", text) else []
    return [Note(piece, tidy(source)) for sentence in sentences_of(text) for piece in _pieces(sentence)]


def _pieces(sentence: str) -> Iterator[str]:
    starts = [start for start, _ in word_spans(sentence)[::LONGEST_ITEM]]
    for start, end in zip(starts, [*starts[1:], len(sentence)], strict=False):
        for at in range(start, end, _LONGEST_PIECE):
            if piece := sentence[at : min(at + _LONGEST_PIECE, end)].strip():
                yield piece


def _notes(file: Path, progress: Progress) -> list[Note]:
    container, suffix = container_of(file), file.suffix.lower()
    if container == "xlsx" or (suffix in DELIMITED and file.stat().st_size):
        found = read_note_records(file, progress)
    elif container != "text" or suffix in (*MARKDOWN, *HTML):
        found = list(_document_notes(file, progress))
    elif (text := read_text(file, progress)).strip() and looks_like_json(text, file):
        found = read_note_records(file, progress, text)
    else:
        found = [(line, f"line {number}") for number, line in enumerate(text.split("\n"), 1)]
    return [note for said, place in found for note in cut_notes(said, f"{file}, {place}")]


def _document_notes(file: Path, progress: Progress) -> Iterator[tuple[str, str]]:
    def remark(text: str) -> None:
        progress(Update(None, note=f"{file}: {text}"))

    document = read_document(file, progress)
    # In a vault a file's name is its note's title. A name such as "notes" or "2026-03" says nothing.
    untitled = () if file.stem[:1].isupper() else (file.stem,)
    for part in read_structure(document, remark):
        context = [heading for heading in part.headings if heading not in untitled]
        if not isinstance(part, Found):
            yield from ((_in_context(said, context), part.place) for said in _statements(part.text))
            continue
        try:
            yield _in_context(record_text(part.record), context), part.place
        except BadRecordError:
            yield _in_context(part.passage, context), part.place
    yield from (
        (headings[-1].text, headings[-1].place) for headings, blocks in document.sections() if headings and not blocks
    )


def _in_context(text: str, headings: Sequence[str]) -> str:
    """Return a note after the heading that says what it is about, unless it names that or is about its writer."""
    if not headings or _OWN.match(text) or find_phrase(headings[-1], text):
        return text
    # "Contact" under "Ada Lusk" is still about Ada Lusk.
    return f"{', '.join(headings[-2:] if len(headings) > 2 or ' ' not in headings[-1] else headings[-1:])}: {text}"


def _statements(paragraph: str) -> list[str]:
    """Split a paragraph into sentences. One that leans on the sentence before stays with it."""
    made: list[str] = []
    for sentence in sentences_of(paragraph):
        if made and _LEANING.match(sentence):
            made[-1] += f" {sentence}"
        else:
            made.append(sentence)
    return made
