"""Turns a user's bytes into text. Every reader comes through here."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import chardet

from engraft.errors import InputError
from engraft.files import require_size
from engraft.progress import Progress, Update, silent

MAX_TEXT_BYTES = 256 << 20

_UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
_READ = (*_UNICODE, "cp1252", "cp1251", "gb18030", "big5hkscs", "cp932", "cp949")
# These are never read, since a Western name often fits one of them best.
_LOOKALIKES = ("cp1250", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257")
_DECLARED = re.compile(rb"(?i)<meta[^>]+charset")  # a web page may name any
_WORD = re.compile(rb"[A-Za-z\x80-\xff]{2,}")
_SAMPLE_BYTES = 1 << 20


def read_text(path: Path, progress: Progress = silent) -> str:
    """Return a user's text file as a string, with line feeds for line ends.

    Raises InputError if the file is past the size limit, is not text, or can be read in two ways.
    """
    data = read_bytes(path, MAX_TEXT_BYTES, "a text file")
    try:
        return re.sub(r"\r\r?\n|\r", "\n", data.decode(_encoding(data, path, progress))).removesuffix("\x1a")
    except UnicodeDecodeError:
        raise _unclear(path) from None


def read_bytes(path: Path, limit: int, kind: str) -> bytes:
    """Return the content of a file or a pipe. Raises InputError, naming its `kind`, if it is larger than `limit`."""
    require_size(path, limit, kind)
    with path.open("rb") as file:
        data = file.read(-1 if path.is_file() else limit + 1)  # a pipe has no size to check beforehand
    if len(data) > limit:
        raise InputError(f"{path} is larger than {limit >> 20} MiB, the limit for {kind}. Split it.")
    return data


def unfenced(text: str) -> str:
    """Return a text without the Markdown fence that it was copied with."""
    found = re.fullmatch(r"(\s*)```\w*[ \t]*(\n(?:(?!```).*\n?)*+)(?:```\s*)?", text)
    return found[1] + found[2] if found else text


@contextmanager
def text_stream(raw: IO[bytes], path: Path, progress: Progress = silent) -> Iterator[IO[str]]:
    """Yield the text of a stream that is too large to hold, such as that of `gzip.open(path)`.

    `raw` must be able to seek, and its first megabyte decides the encoding. Raises as `read_text` does.
    """
    encoding = _encoding(raw.read(_SAMPLE_BYTES), path, progress)
    raw.seek(0)
    try:
        with io.TextIOWrapper(raw, encoding) as stream:
            yield stream
    except UnicodeDecodeError:
        raise _unclear(path) from None


def _encoding(data: bytes, path: Path, progress: Progress) -> str:
    """Return chardet's choice, unless a code page that spells a word otherwise fits at least half as well."""
    offered, sample = None if _DECLARED.search(data[:2048]) else _READ + _LOOKALIKES, data[:_SAMPLE_BYTES]
    fits = chardet.detect_all(
        sample, True, include_encodings=offered, max_bytes=_SAMPLE_BYTES, no_match_encoding=None, compat_names=False
    )
    best = next((fit for fit in fits if fit["encoding"] not in _LOOKALIKES), fits[0])
    if (name := best["encoding"]) is None:
        raise _unclear(path)
    others = [str(fit["encoding"]) for fit in fits if fit is not best and 2 * fit["confidence"] >= best["confidence"]]
    for second, word in ((second, word) for second in others for word in _WORD.finditer(sample)):
        if (one := word[0].decode(name, "replace")) != (other := word[0].decode(second, "replace")):
            line = sample.count(b"\n", 0, word.start()) + 1
            raise InputError(
                f"{path}, line {line}: the file does not say its encoding, so this may be {one[:40]!r} ({name}) or "
                f'{other[:40]!r} ({second}). Save it as UTF-8, which Excel calls "CSV UTF-8".'
            )
    if offered and name not in _UNICODE:
        progress(Update(None, note=f"{path} is not UTF-8, and was read as {name}."))
    return "utf-8" if name == "ascii" else name  # of which the sample may be a part


def _unclear(path: Path) -> InputError:
    return InputError(f"{path} is not text, or its encoding is unclear. Save the file as UTF-8.")
