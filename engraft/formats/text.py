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
# One code page for each script: a few names are too little to tell those of one script apart.
_ENCODINGS = (*_UNICODE, "cp1252", "cp1251", "gb18030", "big5hkscs", "cp932", "cp949")
_DECLARED = re.compile(rb"(?i)<meta[^>]+charset")  # a web page may name any
_SAMPLE_BYTES = 1 << 20


def read_text(path: Path, progress: Progress = silent) -> str:
    """Return a user's text file as a string, with line feeds for line ends.

    Raises InputError if the file is past the size limit or is not text.
    """
    return decode_text(read_bytes(path, MAX_TEXT_BYTES, "a text file"), path, progress)


def read_bytes(path: Path, limit: int, kind: str) -> bytes:
    """Return the content of a file or a pipe. Raises InputError, naming its `kind`, if it is larger than `limit`."""
    require_size(path, limit, kind)
    with path.open("rb") as file:
        data = file.read(-1 if path.is_file() else limit + 1)  # a pipe has no size to check beforehand
    if len(data) > limit:
        raise InputError(f"{path} is larger than {limit >> 20} MiB, the limit for {kind}. Split it.")
    return data


def decode_text(data: bytes, path: Path, progress: Progress = silent) -> str:
    """Return the text that a file's bytes spell, with line feeds for line ends. Raises InputError if they are none."""
    try:
        text = data.decode(_encoding(data, path, progress))
    except UnicodeDecodeError:
        raise _unclear(path) from None
    return re.sub(r"\r\r?\n|\r", "\n", text).removesuffix("\x1a")


def unfenced(text: str) -> str:
    """Return a text without the Markdown fence that it was copied with. A sample of a text may lack the closing one."""
    found = re.fullmatch(r"(\s*)```\w*[ \t]*(\n(?:(?!```).*\n?)*+)(?:```\s*)?", text)
    return found[1] + found[2] if found else text


@contextmanager
def text_stream(raw: IO[bytes], path: Path, progress: Progress = silent) -> Iterator[IO[str]]:
    """Yield the text of a stream that is too large to hold, such as that of `gzip.open(path)`.

    `raw` must be able to seek, and its first megabyte decides the encoding. Raises InputError if it is not text.
    """
    encoding = _encoding(raw.read(_SAMPLE_BYTES), path, progress)
    raw.seek(0)
    try:
        with io.TextIOWrapper(raw, encoding) as stream:
            yield stream
    except UnicodeDecodeError:
        raise _unclear(path) from None


def _encoding(data: bytes, path: Path, progress: Progress) -> str:
    offered = None if _DECLARED.search(data[:2048]) else _ENCODINGS
    name = chardet.detect(data, include_encodings=offered, max_bytes=_SAMPLE_BYTES, no_match_encoding=None)["encoding"]
    if name is None:
        raise _unclear(path)
    if offered and name.lower() not in _UNICODE:
        progress(Update(None, note=f"{path} is not UTF-8, and was read as {name}. If that is wrong, save it as UTF-8."))
    return "utf-8" if name == "ascii" else name  # of which the sample may be a part


def _unclear(path: Path) -> InputError:
    return InputError(f"{path} is not text, or its encoding is unclear. Save the file as UTF-8.")
