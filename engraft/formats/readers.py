"""Hands a file to the reader for its kind. Libraries are slow to import, so each waits until it is needed."""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from engraft.errors import InputError
from engraft.formats.anki import anki_records
from engraft.formats.blocks import Block, Heading, Table, Warn, warning_on
from engraft.formats.fields import MAX_RECORDS, Entry, Parsed, Record, parse_records, too_many
from engraft.formats.json_records import MAX_RECORD_LENGTH, json_records
from engraft.formats.kinds import HTML, MARKDOWN, container_of, looks_like_json
from engraft.formats.note_records import is_note, note_paragraphs
from engraft.formats.plain import read_plain
from engraft.formats.tables import is_delimited, table_contents, text_rows
from engraft.formats.text import read_bytes, read_text, text_stream, unfenced
from engraft.progress import Progress

MAX_DOCUMENT_BYTES = 64 << 20  # of a PDF or a Word file, with its pictures
MAX_DOCUMENT_LENGTH = 4 << 20  # characters of Markdown, HTML or plain text

_WEB_PAGE = re.compile(r"(?i)\s*(<\?xml[^>]*>\s*)?<(!doctype html|html)")


def read_file(path: Path, kind: str, blocks: list[Block], progress: Progress) -> Iterator[Entry]:
    """Yield a file's records of a `kind`, such as "fact", and add all else that it holds to `blocks`.

    A note's record becomes a paragraph. Raises InputError if the file is past a limit, scanned, encrypted or damaged.
    """
    warn = warning_on(path, progress)
    for is_entry, found in itertools.groupby(_read(path, kind, warn, progress), lambda one: isinstance(one, Entry)):
        parts: Iterable[Any] = itertools.chain([first := next(found)], found)  # noqa: B031
        if not is_entry:
            blocks += parts
        elif kind == "note" or (kind == "fact" and isinstance(first, Entry) and is_note(first.record)):
            blocks += note_paragraphs(parts, path, warn)
        else:
            yield from parts


def read_records(path: Path, kind: str, parse: Callable[[Record, str], Parsed], progress: Progress) -> list[Parsed]:
    """Return what `parse` makes of each record of a JSON file or a table, as `parse_records` does."""
    blocks = list[Block]()
    if not (records := parse_records(read_file(path, kind, blocks, progress), path, kind, parse)):
        raise InputError(
            f"{path} holds no {kind}. Give JSON lines, or a table with a header such as prompt and answer."
        )
    for block in blocks:
        if isinstance(block, Table):
            warning_on(path, progress)(f"the table at {block.rows[0][0]} was left out, since it has no such header.")
    return records


def _read(path: Path, kind: str, warn: Warn, progress: Progress) -> Iterable[Block | Entry]:
    container = container_of(path)
    if container == "pdf":
        from engraft.formats.pdf import read_pdf

        return read_pdf(read_bytes(path, MAX_DOCUMENT_BYTES, "a document"), path, warn, progress)
    if container == "docx" or container == "odt":
        from engraft.formats.office import read_office

        return read_office(read_bytes(path, MAX_DOCUMENT_BYTES, "a document"), container, path, warn)
    if container == "xlsx":
        return _workbook(path, kind, warn)
    if path.suffix.lower() not in (*HTML, *MARKDOWN) and not path.is_fifo():
        _require_modest_lines(path, kind)
    text = unfenced(read_text(path, progress))
    if looks_like_json(text, path):
        # The records of an array are counted by how the first one starts, which is far quicker than parsing them.
        if (first := re.search(r'\[\s*(\{\s*"[^"]*")', text[:2000])) and text.count(first[1]) > MAX_RECORDS:
            raise too_many(path, kind)
        return json_records(text, warn)
    if (cards := anki_records(text, warn)) is not None:
        return cards
    if kind not in ("fact", "note") or is_delimited(text, path):
        return table_contents(text_rows(text, kind), kind, path, warn)
    return _document(text, path, warn)


def _workbook(path: Path, kind: str, warn: Warn) -> Iterator[Block | Entry]:
    from engraft.formats.workbooks import read_sheets

    for name, rows in read_sheets(path, warn).items():
        is_named = not re.fullmatch(r"Sheet|[^\W\d]+ ?\d", name)  # by its author
        yield Heading(name if is_named else "", "", 1)
        yield from table_contents(rows, kind, path, warn)


def _document(text: str, path: Path, warn: Warn) -> list[Block]:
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


def _require_modest_lines(path: Path, kind: str) -> None:
    """Refuse a text file that is past the limits, in one quick pass. An array may stand on one line, or on many."""
    with path.open("rb") as raw, text_stream(raw, path) as file:
        lines = iter(lambda: file.readline(MAX_RECORD_LENGTH + 1), "")
        first = next(lines, "")
        if first.lstrip().startswith("[") or first.strip() == "{":
            return
        records = 0 if first.lstrip().startswith("{") else -1  # a table has a header
        for number, line in enumerate(itertools.chain([first], lines), 1):
            if len(line) > MAX_RECORD_LENGTH:
                raise InputError(
                    f"{path}, line {number}: it is longer than {MAX_RECORD_LENGTH:,} characters, the limit. Split it."
                )
            records += bool(line[:1].strip())
            if records > MAX_RECORDS:
                raise too_many(path, kind)
