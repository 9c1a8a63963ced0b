"""Reads a Word document."""

import io
import re
from pathlib import Path
from typing import Any

from engraft.errors import InputError
from engraft.formats.blocks import Block, Document, Entry, Heading, Listing, Paragraph, Table
from engraft.formats.markup import is_heading_like
from engraft.progress import Progress, Update

_UNREAD = {
    "w:drawing|.//w:pict": "pictures and text boxes",
    "w:footnoteReference|.//w:endnoteReference": "footnotes",
    "w:commentReference": "comments",
    "w:headerReference|.//w:footerReference": "page headers and footers",
}
# With tracked changes accepted. A paragraph's own `text` would lose what was inserted.
_RUNS = ".//w:r[not(ancestor::w:del or ancestor::w:moveFrom or ancestor::w:txbxContent)]"


def read_docx(data: bytes, path: Path, progress: Progress) -> Document:
    """Return the document in a .docx file. Raises InputError if it is damaged."""
    import docx  # it is slow to import
    from docx.table import Table as WordTable
    from docx.text.paragraph import Paragraph as WordParagraph

    try:
        document = docx.Document(io.BytesIO(data))
        body, blocks = document.element.body, list[Block]()
        for number, element in enumerate(
            body.xpath(".//*[self::w:p or self::w:tbl][not(ancestor::w:tbl or ancestor::w:p)]"), 1
        ):
            if element.tag.endswith("}tbl"):
                count = sum(isinstance(block, Table) for block in blocks) + 1
                blocks.append(_table(WordTable(element, document), f"table {count}"))
            else:
                _add_paragraph(blocks, WordParagraph(element, document), f"paragraph {number}")
    except Exception as error:  # a damaged file raises whatever the zip and XML readers do
        raise InputError(f"{path} is a damaged Word document ({error}). Save it again as .docx.") from None
    if unread := [what for tags, what in _UNREAD.items() if body.xpath(f".//{tags}")]:
        progress(Update(None, note=f"{path}: these were left out: {'; '.join(unread)}."))
    return Document(path, tuple(blocks))


def _text(paragraph: Any) -> str:
    text = "".join(run.text for run in paragraph._p.xpath(_RUNS))
    for link in paragraph.hyperlinks:
        if link.text and link.address and (address := link.address.removeprefix("mailto:")).rstrip("/") not in text:
            text = text.replace(link.text, f"{link.text} ({address})", 1)
    return "\n".join(filter(None, (" ".join(line.split()) for line in text.split("\n"))))


def _add_paragraph(blocks: list[Block], paragraph: Any, place: str) -> None:
    if not (text := _text(paragraph)):
        return
    style = paragraph.style.name if paragraph.style else ""
    if heading := re.fullmatch(r"(?i)heading (\d)|title", style or ""):
        blocks.append(Heading(" ".join(text.split()), place, int(heading[1] or 0) + 1))
    elif numbering := _numbering(paragraph):
        blocks[-1:] = _with_entry(blocks[-1:], Entry(text, place), *numbering)
    elif _is_bold([paragraph]) and is_heading_like(text):
        blocks.append(Heading(text, place, 11))
    else:
        blocks.append(Paragraph(text, place))


def _numbering(paragraph: Any) -> tuple[bool, int] | None:
    """Return whether a list's paragraph is numbered, and its depth."""
    own = paragraph._p.xpath("./w:pPr/w:numPr") or (
        paragraph.style.element.xpath("./w:pPr/w:numPr") if paragraph.style else []
    )
    if not own or own[0].numId is None or not own[0].numId.val:
        return None
    level = own[0].ilvl.val if own[0].ilvl is not None else 0
    lists = paragraph.part.numbering_part.element
    kind = f'w:abstractNum[@w:abstractNumId=../w:num[@w:numId="{own[0].numId.val}"]/w:abstractNumId/@w:val]'
    formats = lists.xpath(f'./{kind}/w:lvl[@w:ilvl="{level}"]/w:numFmt/@w:val')
    styled = re.fullmatch(r"List \w+ (\d)", paragraph.style.name or "") if paragraph.style else None
    return formats not in (["bullet"], []), int(styled[1]) - 1 if styled and not level else level


def _with_entry(blocks: list[Block], entry: Entry, ordered: bool, depth: int) -> list[Block]:
    """Return the blocks with an entry added to the list that ends them, or to a new list after them."""
    if not (blocks and isinstance(last := blocks[-1], Listing) and (depth or last.ordered == ordered)):
        return [*blocks, Listing((entry,), ordered)]
    if not depth:
        return [*blocks[:-1], Listing((*last.entries, entry), ordered)]
    *others, parent = last.entries
    parent = Entry(parent.text, parent.place, tuple(_with_entry(list(parent.children), entry, ordered, depth - 1)))
    return [*blocks[:-1], Listing((*others, parent), last.ordered)]


def _table(table: Any, place: str) -> Table:
    def text(cell: Any) -> str:
        inner = [text(one) for nested in cell.tables for row in nested.rows for one in row.cells]
        return " ".join(" ".join([*map(_text, cell.paragraphs), *inner]).split())

    rows = [
        (f"{place}, row {number}", ("",) * row.grid_cols_before + tuple(map(text, row.cells)))
        for number, row in enumerate(table.rows, 1)
    ]
    first = [paragraph for row in table.rows[:1] for cell in row.cells for paragraph in cell.paragraphs]
    return Table(tuple(rows), bool(table._tbl.xpath("./w:tr[1]/w:trPr/w:tblHeader")) or _is_bold(first))


def _is_bold(paragraphs: list[Any]) -> bool:
    runs = [run for paragraph in paragraphs for run in paragraph.runs if run.text.strip()]
    return bool(runs) and all(run.bold for run in runs)
