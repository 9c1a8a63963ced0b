"""Reads a document of any kind: Markdown, HTML, plain text, PDF or Word."""

import re
import unicodedata
from pathlib import Path

from engraft.errors import InputError
from engraft.formats.blocks import Document
from engraft.formats.kinds import DELIMITED, HTML, JSON, MARKDOWN, container_of, looks_like_json
from engraft.formats.markup import read_html, read_markdown
from engraft.formats.pdf import read_pdf
from engraft.formats.plain import plain_blocks
from engraft.formats.tables import looks_like_table
from engraft.formats.text import decode_text, read_bytes, text_stream, unfenced
from engraft.formats.word import read_docx
from engraft.progress import Progress

MAX_DOCUMENT_BYTES = 64 << 20  # of a PDF or a Word file, with its pictures
MAX_DOCUMENT_TEXT_BYTES = 4 << 20

_SAMPLE = 20_000  # characters
_INVISIBLE = str.maketrans({"\u200b": None, "\ufeff": None, "\u00a0": " "})


def is_document(path: Path) -> bool:
    """Return whether a file is written for people to read, unlike JSON, a workbook or delimited rows.

    Raises InputError if it cannot be read, or is neither.
    """
    if (container := container_of(path)) != "text":
        return container != "xlsx"
    if path.is_fifo() or path.suffix.lower() in (*JSON, *DELIMITED):
        return False
    with path.open("rb") as raw, text_stream(raw, path) as stream:
        start = unfenced(stream.read(_SAMPLE))
    return path.suffix.lower() in HTML or not (looks_like_json(start, path) or looks_like_table(start))


def read_document(path: Path, progress: Progress) -> Document:
    """Return a document's blocks. Whatever is left out gets a remark.

    Raises InputError if the file is past the size limit, scanned, encrypted or damaged.
    """
    if (container := container_of(path)) != "text":
        read = read_pdf if container == "pdf" else read_docx
        return read(read_bytes(path, MAX_DOCUMENT_BYTES, "a document"), path, progress)
    text = decode_text(read_bytes(path, MAX_DOCUMENT_TEXT_BYTES, "a text document"), path, progress)
    text, suffix = unfenced(unicodedata.normalize("NFC", text).translate(_INVISIBLE)), path.suffix.lower()
    if suffix in HTML or re.match(r"(?i)\s*(<\?xml[^>]*>\s*)?<(!doctype html|html)", text):
        return read_html(text, path, progress)
    if suffix in (".yaml", ".yml", ".xml", ".toml"):
        raise InputError(
            f"{path} looks like {suffix[1:].upper()}, which engraft does not read. Save it as JSON or CSV."
        )
    if suffix in MARKDOWN or re.search(r"(?m)^#{1,6} \S|^\|? *:?-+:? *\|", text):
        return read_markdown(text, path, progress)
    lines = [(f"line {number}", line) for number, line in enumerate(text.split("\n"), 1)]
    return Document(path, tuple(plain_blocks(lines)))
