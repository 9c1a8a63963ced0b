"""Counts the n-grams of general text, for the methods to keep clear of the common ones."""

import bz2
import gzip
import json
import lzma
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from engraft.errors import InputError
from engraft.files import PathLike, Paths, listed
from engraft.formats.text import text_stream
from engraft.llama.devices import CPU
from engraft.progress import Progress, Update, silent
from engraft.session import Resources, Session
from engraft.training.frequency import count, counts_file, save_counts

_OPENERS: dict[str, Callable[..., IO[Any] | Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_LONGEST_LINE, _LONGEST_RECORD = 100_000, 16_000_000  # characters


@dataclass(frozen=True)
class Counted:
    """What was counted. `path` is the file in the cache that later writes use."""

    path: Path
    tokens: int
    ngrams: int


def count_ngrams(texts: Paths, model: PathLike, *, progress: Progress = silent) -> Counted:
    """Count the n-grams in plain or JSONL files, which may be compressed. Raises InputError for one with no text.

    The counts replace any earlier ones for the model's tokenizer, and every later write with it uses them.
    """
    paths = [Path(text) for text in listed(texts)]
    with Session(model, Resources(progress, hardware=CPU)) as session:

        def tokenised() -> Iterator[list[int]]:
            for done, path in enumerate(paths):
                for passage in _passages(path, progress):
                    progress(Update("Counting", done, len(paths)))
                    yield session.model.tokenise(passage)

        counts, path = count(tokenised()), counts_file(session.model.fingerprint()[1])
    if not counts.tokens:
        raise InputError("There is no text in what was given. Give files of ordinary text.")
    save_counts(counts, path)
    return Counted(path, counts.tokens, len(counts.hashes))


def _passages(path: Path, progress: Progress) -> Iterator[str]:
    """Yield a file's lines, long ones in pieces."""
    opener = _OPENERS.get(path.suffix.lower(), open)
    is_json = not {".jsonl", ".ndjson", ".json"}.isdisjoint(suffix.lower() for suffix in path.suffixes)
    try:
        with opener(path, "rb") as raw, text_stream(raw, path, progress) as file:
            lines = iter(lambda: file.readline(_LONGEST_RECORD if is_json else _LONGEST_LINE), "")
            for number, line in enumerate(lines, 1):
                text = _text_of(line, path, number) if is_json and line.strip() else line
                yield from (text[at : at + _LONGEST_LINE] for at in range(0, len(text), _LONGEST_LINE))
    except (OSError, EOFError, UnicodeError, lzma.LZMAError, zlib.error) as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}. Check the file.") from None


def _text_of(line: str, path: Path, number: int) -> str:
    try:
        record = json.loads(line)
        text = record if isinstance(record, str) else record.get("text", record.get("content"))
    except (ValueError, AttributeError, RecursionError):
        text = None
    if not isinstance(text, str):
        raise InputError(f'{path}, line {number}: this is no JSON object with "text". Put one on each line.')
    return text
