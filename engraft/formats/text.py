"""Reads a user's text file, in the encodings that editors and spreadsheets save."""

import codecs
import re
from pathlib import Path

from engraft.errors import InputError
from engraft.files import require_size
from engraft.progress import Progress, Update, silent

MAX_TEXT_BYTES = 256 << 20

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
# What other code pages, or stretches of UTF-8, look like when they are read as Windows-1252.
_GARBLED = re.compile(
    r"\ufffd|[^\0-\x7f]{4}|[a-z][À-ÖØ-ÞŒŠŽŸ¿¡¤¦¨¯¸ƒˆ˜†‡‰‹‚„¬¢]|[£¥¯][a-zà-ÿ]|[a-z][³¹¾¼][a-z]|[ÃÂÅÄ][\x80-\xbf]|â€"
)


def encoding_of(start: bytes) -> str:
    """From a file's first bytes. UTF-16 without its mark shows by the zero in each Latin letter."""
    marked = (encoding for mark, encoding in _MARKS.items() if start.startswith(mark))
    unmarked = "utf-16-le" if re.match(rb"([^\0]\0){2}", start) else "utf-16-be" if start[:1] == b"\0" else "utf-8"
    return next(marked, unmarked)


def read_text(path: Path, progress: Progress = silent) -> str:
    """Lines end in a line feed. What is not Unicode is read as Windows-1252, with a remark, if it looks like it."""
    require_size(path, MAX_TEXT_BYTES, "a text file")
    with path.open("rb") as file:
        data = file.read(-1 if path.is_file() else MAX_TEXT_BYTES + 1)  # a pipe has no size to check beforehand
    if len(data) > MAX_TEXT_BYTES:
        raise InputError(f"{path} is larger than {MAX_TEXT_BYTES >> 20} MiB, the limit for a text file. Split it.")
    encoding = encoding_of(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        text = data.decode("cp1252", errors="replace")
        if encoding != "utf-8" or _GARBLED.search(text):
            line = data.count(b"\n", 0, error.start) + 1
            raise InputError(
                f"{path}, line {line}: this is not UTF-8 text, and its encoding is unclear. Save the file as UTF-8."
            ) from None
        progress(Update(None, note=f"{path} is not UTF-8, and was read as Windows-1252."))
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text: it holds zero bytes. Save the file as UTF-8.")
    return re.sub(r"\r+\n?", "\n", text).removesuffix("\x1a")
