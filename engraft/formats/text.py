"""Turns a user's bytes into text. Every reader comes through here."""

import io
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import charset_normalizer

from engraft.errors import InputError
from engraft.files import require_size
from engraft.progress import Progress, Update, silent

MAX_TEXT_BYTES = 256 << 20

# A few names are too little to tell code pages apart: offered them all, the library takes "Tromsø café" for Urdu.
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_WITH_ZEROS = ["utf_16", "utf_16_le", "utf_16_be", "utf_32"]
_MESS = 0.2  # the library's usual limit, past which a reading is taken for another encoding's bytes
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
    return re.sub(r"\r\r?\n|\r", "\n", str(_match(data, path, progress))).removesuffix("\x1a")


def unfenced(text: str) -> str:
    """Return a text without the Markdown fence that it was copied with. A sample of a text may lack the closing one."""
    found = re.fullmatch(r"(\s*)```\w*[ \t]*(\n(?:(?!```).*\n?)*+)(?:```\s*)?", text)
    return found[1] + found[2] if found else text


@contextmanager
def text_stream(raw: IO[bytes], path: Path, progress: Progress = silent) -> Iterator[IO[str]]:
    """Yield the text of a stream that is too large to hold, such as that of `gzip.open(path)`.

    `raw` must be able to seek, and its first megabyte decides the encoding. Raises InputError if it is not text.
    """
    sample = raw.read(_SAMPLE_BYTES)
    if len(sample) == _SAMPLE_BYTES:  # end on a whole character
        sample = sample[: next((end for end in range(len(sample), 0, -4) if sample[end - 1] < 0x80), None)]
    match = _match(sample, path, progress)
    raw.seek(0)
    try:
        with io.TextIOWrapper(raw, "utf_8_sig" if match.encoding == "utf_8" else match.encoding) as stream:
            yield stream
    except UnicodeDecodeError:
        raise _unclear(path) from None


def _match(data: bytes, path: Path, progress: Progress) -> charset_normalizer.CharsetMatch:
    offered = _WITH_ZEROS if b"\0" in data else _ENCODINGS
    matches = charset_normalizer.from_bytes(data, threshold=math.inf, cp_isolation=offered, preemptive_behaviour=False)
    # The library's own ranking puts "costs â‚¬9" above "costs €9", so valid UTF-8 goes first.
    match = min(matches, key=lambda one: one.encoding != "utf_8", default=None)
    if match is None or "\0" in str(match) or not (match.encoding == "utf_8" or match.bom or match.chaos < _MESS):
        raise _unclear(path)
    if match.encoding == "cp1252":
        progress(Update(None, note=f"{path} is not UTF-8, and was read as Windows-1252."))
    return match


def _unclear(path: Path) -> InputError:
    return InputError(f"{path} is not text, or its encoding is unclear. Save the file as UTF-8.")
