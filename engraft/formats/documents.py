"""Hands a file to the converter for its kind. Each is imported when it is needed, since they are slow to import."""

import re
from pathlib import Path

from engraft.errors import InputError
from engraft.formats.blocks import Block, Heading, Paragraph, Warn
from engraft.formats.grids import sheet_tables
from engraft.formats.kinds import HTML, MARKDOWN, container_of, looks_like_json
from engraft.formats.note_records import note_texts
from engraft.formats.plain import read_plain
from engraft.formats.records import require_modest_lines, sheet_records, text_records
from engraft.formats.tables import has_field_header, is_anki, is_delimited, text_rows
from engraft.formats.text import read_bytes, read_text, unfenced
from engraft.progress import Progress

MAX_DOCUMENT_BYTES = 64 << 20  # of a PDF or a Word file, with its pictures
MAX_DOCUMENT_LENGTH = 4 << 20  # characters of Markdown, HTML or plain text

_WEB_PAGE = re.compile(r"(?i)\s*(<\?xml[^>]*>\s*)?<(!doctype html|html)")


def read_document(path: Path, warn: Warn, progress: Progress) -> list[Block]:
    """Return the blocks of a file of any kind. A record of a file of notes is a paragraph.

    Raises InputError if the file is past a limit, scanned, encrypted or damaged.
    """
    container = container_of(path)
    if container == "pdf":
        from engraft.formats.pdf import read_pdf

        return read_pdf(read_bytes(path, MAX_DOCUMENT_BYTES, "a document"), path, warn, progress)
    if container == "docx" or container == "odt":
        from engraft.formats.office import read_office

        return read_office(read_bytes(path, MAX_DOCUMENT_BYTES, "a document"), container, path, warn)
    if container == "xlsx":
        return _workbook(path, warn)
    if path.suffix.lower() not in (*HTML, *MARKDOWN):
        require_modest_lines(path, "row")
    text = unfenced(read_text(path, progress))
    if not text.strip():
        return []
    is_table = is_delimited(text, path)
    if looks_like_json(text, path) or is_anki(text) or (is_table and has_field_header(text_rows(text, "note"), "note")):
        return [
            Paragraph(*note, stands_alone=True)
            for note in note_texts(text_records(text, path, "note", warn), path, warn)
        ]
    return list(sheet_tables(text_rows(text, "note"), path, warn)) if is_table else _text(text, path, warn)


def _workbook(path: Path, warn: Warn) -> list[Block]:
    from engraft.formats.workbooks import read_sheets

    blocks, sheets = list[Block](), read_sheets(path, warn)
    for name, rows in sheets.items():
        if has_field_header(rows, "note"):
            own: list[Block] = [
                Paragraph(*note, stands_alone=True)
                for note in note_texts(sheet_records({name: rows}, path, "note", warn), path, warn)
            ]
        else:
            own = list(sheet_tables(rows, path, warn))
        is_named = not re.fullmatch(r"Sheet|[^\W\d]+ ?\d", name)  # by its author
        blocks += [Heading(name if is_named else "", f"sheet {name!r}", 1), *own] if own else []
    return blocks


def _text(text: str, path: Path, warn: Warn) -> list[Block]:
    from engraft.formats.markup import read_html, read_markdown, read_rst

    suffix = path.suffix.lower()
    if suffix in (".yaml", ".yml", ".xml", ".toml"):
        raise InputError(
            f"{path} looks like {suffix[1:].upper()}, which engraft does not read. Save it as JSON or CSV."
        )
    if len(text) > MAX_DOCUMENT_LENGTH:
        raise InputError(
            f"{path} is larger than {MAX_DOCUMENT_LENGTH >> 20} MiB, the limit for a text document. Split it."
        )
    text = text.replace("\u00a0", " ").replace("\ufeff", "").replace("\u200b", "")
    if suffix in HTML or _WEB_PAGE.match(text):
        return read_html(text, path, warn)
    if suffix == ".rst":
        return read_rst(text, path, warn)
    if suffix in MARKDOWN or re.search(r"(?m)^#{1,6} \S|^\|? *:?-+:? *\|", text):
        return read_markdown(text, path, warn)
    return read_plain(text)
