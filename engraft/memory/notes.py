"""Reads users' files of notes: lines of text, JSON lines, Markdown, or a folder of those."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from engraft.augment.passages import markdown_blocks
from engraft.errors import InputError
from engraft.facts.sentences import sentences_of
from engraft.formats.fields import BadRecordError, Record, text_field
from engraft.formats.records import read_records
from engraft.formats.text import read_text
from engraft.memory.reader.features import LONGEST_ITEM
from engraft.memory.words import tidy, word_spans
from engraft.progress import Progress

_MARKDOWN, _JSON = (".md", ".markdown"), (".jsonl", ".json", ".ndjson")
_SUFFIXES = (".txt", *_MARKDOWN, *_JSON)
_TEXT_KEYS = ("text", "note", "content", "memory", "statement")
_LONGEST_PIECE = 1000  # characters
_LEANING = re.compile(r"(?:He|She|It|They|His|Her|Its|Their|That|This|These|Those|There)\b")


@dataclass(frozen=True)
class Note:
    text: str
    source: str = ""


def read_notes(path: Path, progress: Progress) -> list[Note]:
    """Read the notes of a file or a folder. Raises InputError with every bad line at once."""
    notes, problems = list[Note](), []
    for file in _files(path):
        try:
            notes += _notes(file, progress, alone=file == path)
        except InputError as error:
            problems.append(str(error))
    if problems:
        raise InputError("\n".join(problems))
    if not notes:
        raise InputError(f"{path} holds no notes. Give lines of text, JSON lines or Markdown.")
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


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    found = (file for file in sorted(path.rglob("*")) if file.suffix.lower() in _SUFFIXES and file.is_file())
    return [file for file in found if not any(part.startswith(".") for part in file.relative_to(path).parts)]


def _notes(file: Path, progress: Progress, *, alone: bool) -> list[Note]:
    text, suffix = read_text(file, progress), file.suffix.lower()
    if not text.strip():
        return []
    if suffix in _JSON or (alone and suffix not in _MARKDOWN and re.match(r'\s*(\[\s*)?\{\s*"', text)):
        found = read_records(file, "note", lambda record, place: (_record_text(record), place), progress, text)
    elif suffix in _MARKDOWN:
        found = [(said, f"line {block.line}") for block in markdown_blocks(text) for said in _statements(block.text)]
    else:
        found = [(line, f"line {number}") for number, line in enumerate(text.split("\n"), 1)]
    return [note for said, place in found for note in cut_notes(said, f"{file}, {place}")]


def _statements(paragraph: str) -> list[str]:
    """Split a paragraph into sentences. One that leans on the sentence before stays with it."""
    made: list[str] = []
    for sentence in sentences_of(paragraph):
        if made and _LEANING.match(sentence):
            made[-1] += f" {sentence}"
        else:
            made.append(sentence)
    return made


def _record_text(record: Record) -> str:
    """The text of a note's record, or of a fact's."""
    if isinstance(long := record.get("text"), str) and long.strip():
        return long  # it may be longer than a fact's field
    if text := next(filter(None, (text_field(record, key) for key in _TEXT_KEYS)), None):
        return text
    subject, relation, prompt, question, answer = (
        text_field(record, key) for key in ("subject", "relation", "prompt", "question", "answer")
    )
    if answer and subject and relation:
        return f"The {relation} of {subject} is {answer}."
    if answer and (cue := prompt or question):
        return f"{cue.replace('{}', subject or '')} {answer}"
    raise BadRecordError('a note needs a "text". Write it as {"text": "..."}.')
