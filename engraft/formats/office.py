"""Reads Word and OpenDocument text with anydoc, whose result is then read as HTML.

That converter keeps hidden text, reads 10⁶ as 106, and drops most kinds of checkbox and some hyphens. So the file's XML
has hidden text taken out, and the rest spelt out, before it is handed over.
"""

import io
import re
import zipfile
from collections import Counter
from collections.abc import Sequence
from html import escape
from pathlib import Path
from typing import Any, Literal

import anydoc
from lxml import etree

from engraft.errors import InputError
from engraft.formats.blocks import (
    LEVEL,
    LOWERED,
    RAISED,
    Block,
    Warn,
    checkbox,
)
from engraft.formats.kinds import is_xml
from engraft.formats.markup import html_text, read_html

_TEXT_PARTS = ("word/document", "word/footnotes", "word/endnotes", "content.xml")
_UNREAD = {"commentReference": "comments", "annotation": "comments", "altChunk": "embedded documents"}
_SHIFTS, _RAISES = {"superscript": RAISED, "subscript": LOWERED}, {str(half_points) for half_points in range(6, 40)}
_LETTERS = {"lower_alpha": "a", "upper_alpha": "A"}
_OFF = ("0", "false", "off")
_WINGDINGS = {0xFE: "☒", 0xFD: "☒", 0x78: "☒", 0xA8: "☐", 0x6F: "☐", 0x71: "☐", 0xFC: "✓", 0xFB: "✗"}
_BOXES = str.maketrans({"☒": "[x]", "☑": "[x]", "☐": "[ ]"})


def read_office(data: bytes, kind: Literal["docx", "odt"], path: Path, warn: Warn) -> list[Block]:
    """Return the blocks of a document, with its tracked changes accepted. Raises InputError if it is damaged."""
    left_out = Counter[str]()
    try:
        document = anydoc.to_document(_prepared(data, left_out), kind)
    except anydoc.ResourceLimitError as error:
        raise InputError(f"{path} is past a limit of the converter ({error}). Split it.") from None
    except (anydoc.ConvertError, etree.XMLSyntaxError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is a damaged or encrypted document ({error}). Save it again as .docx.") from None
    html = _html(document.blocks, {note.id: note.blocks for note in document.notes})
    del document  # a long one takes a gigabyte
    return read_html(html, path, warn, left_out)


def _prepared(data: bytes, left_out: Counter[str]) -> bytes:
    parser, made = etree.XMLParser(resolve_entities=False), io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as source, zipfile.ZipFile(made, "w") as target:
        sheets = [
            etree.fromstring(source.read(name), parser)
            for name in source.namelist()
            if name.endswith(("styles.xml", "numbering.xml"))
        ]
        for member in source.infolist():
            content = source.read(member)
            if is_xml(member) and member.filename.startswith(_TEXT_PARTS):
                root = etree.fromstring(content, parser)
                (_prepare_odt if member.filename == "content.xml" else _prepare_docx)(root, sheets, left_out)
                left_out.update(
                    _UNREAD[etree.QName(one).localname] for one in root.iter(*(f"{{*}}{t}" for t in _UNREAD))
                )
                content = etree.tostring(root)
            elif member.filename.startswith(("word/header", "word/footer")) and b"</w:t>" in content:
                left_out["page headers and footers"] += 1
            target.writestr(member.filename, content)
    return made.getvalue()


def _attribute(element: Any, name: str) -> str:
    """Return an attribute in any namespace, since Word's files come in two."""
    return next((value for key, value in element.items() if key.endswith(f"}}{name}")), "")


def _prepare_docx(root: Any, sheets: Sequence[Any], left_out: Counter[str]) -> None:
    styles = {_attribute(style, "styleId"): style for sheet in sheets for style in sheet.iter("{*}style")}

    def properties(owner: Any, depth: int = 0) -> dict[str, str]:
        """Those of a run or a style, over those of the styles that it names."""
        found: dict[str, str] = {}
        for link in ("../{*}pPr/{*}pStyle", "{*}basedOn", "{*}rPr/{*}rStyle"):
            if (named := owner.find(link)) is not None and (name := _attribute(named, "val")) in styles and depth < 9:
                if name not in known:
                    known[name] = properties(styles[name], depth + 1)
                found |= known[name]
        return found | {etree.QName(one).localname: _attribute(one, "val") for one in owner.iterfind("{*}rPr/{*}*")}

    known: dict[str, dict[str, str]] = {}
    _spell_marks(root, sheets, left_out)
    for run in root.iter("{*}r"):
        own, texts = properties(run), run.findall("{*}t")
        if own.get("vanish", "0") not in _OFF:
            left_out["hidden passages"] += bool(texts)
            run.clear()
        elif mark := _SHIFTS.get(own.get("vertAlign", "")) or RAISED * (own.get("position", "") in _RAISES):
            for text in texts:
                text.text = f"{mark}{text.text or ''}{LEVEL}"
    for prompt in list(root.iter("{*}showingPlcHdr")):  # "Click here to enter text" in a field that is not filled in
        for text in prompt.getparent().getparent().iter("{*}t"):
            text.text = ""


def _spell_marks(root: Any, sheets: Sequence[Any], left_out: Counter[str]) -> None:
    """Put text in the place of Word's hyphens, symbols, form checkboxes, and bullets that are boxes."""
    space = f"{{{etree.QName(root).namespace}}}"

    def spell(element: Any, text: str) -> None:
        element.clear()
        element.tag, element.text = f"{space}t", text
        element.set("{http://www.w3.org/XML/1998/namespace}space", "preserve")

    def before(element: Any, text: str) -> None:
        element.addprevious(run := etree.Element(f"{space}r"))
        spell(etree.SubElement(run, "t"), text)

    for hyphen in list(root.iter("{*}noBreakHyphen")):
        spell(hyphen, "-")
    for symbol in list(root.iter("{*}sym")):
        code = re.fullmatch("(?i)[0-9a-f]*([0-9a-f]{2})", _attribute(symbol, "char"))
        if code and _attribute(symbol, "font") == "Wingdings" and int(code[1], 16) in _WINGDINGS:
            spell(symbol, _WINGDINGS[int(code[1], 16)])
        else:
            left_out["symbols"] += 1
            spell(symbol, "�")
    for box in root.findall(".//{*}r/{*}fldChar/{*}ffData/{*}checkBox"):
        states = [*box.findall("{*}checked"), *box.findall("{*}default")]
        before(next(box.iterancestors("{*}r")), checkbox(bool(states) and _attribute(states[0], "val") not in _OFF))
    lists = {_attribute(one, "abstractNumId"): one for sheet in sheets for one in sheet.iter("{*}abstractNum")}
    bullets = {
        (_attribute(number, "numId"), _attribute(bullet.getparent(), "ilvl")): _attribute(bullet, "val")
        for sheet in sheets
        for number in sheet.iter("{*}num")
        for link in number.iter("{*}abstractNumId")
        for bullet in lists.get(_attribute(link, "val"), number).iter("{*}lvlText")
    }
    for item in root.findall(".//{*}p/{*}pPr/{*}numPr"):
        own = {etree.QName(one).localname: _attribute(one, "val") for one in item.iter("{*}numId", "{*}ilvl")}
        bullet = bullets.get((own.get("numId", ""), own.get("ilvl", "0")))
        if bullet in ("☒", "☑", "☐") and (first := item.getparent().getnext()) is not None:
            before(first, f"{bullet} ")


def _prepare_odt(root: Any, sheets: Sequence[Any], left_out: Counter[str]) -> None:
    styles = {
        _attribute(found.getparent(), "name"): found
        for sheet in (*sheets, root)
        for found in sheet.iterfind(".//{*}style/{*}text-properties")
    }
    for span in list(root.iter("{*}span", "{*}p", "{*}h", "{*}section")):
        style = styles.get(_attribute(span, "style-name"), span)
        position = _attribute(style, "text-position")
        if _attribute(style, "display") == "none":
            left_out["hidden passages"] += 1
            span.clear(keep_tail=True)
        elif position and not position.startswith("0") and not len(span):
            span.text = f"{LOWERED if position.startswith(('sub', '-')) else RAISED}{span.text or ''}{LEVEL}"


def _html(parts: Sequence[Any], notes: dict[str, Any]) -> str:
    """Return the converter's blocks or inlines as HTML. A footnote goes where its mark stands, in brackets."""
    return "".join(_element(part, notes) for part in parts)


def _element(part: Any, notes: dict[str, Any]) -> str:
    text, inner = escape(part.text or "").translate(_BOXES), _html(part.content or (), notes)
    match part.kind:
        case "text":
            return f"<s>{text}</s>" if part.style.strike else f"<b>{text}</b>" if part.style.bold else text
        case "paragraph":
            inner = inner.replace("</b><b>", "")
            return f"<ul><li>{inner}</ul>" if re.match(r"\s*\[[x ]\]", inner) else f"<p>{inner}</p>"
        case "heading":
            return f"<h{min(part.level, 6)}>{inner}</h{min(part.level, 6)}>"
        case "code_block" | "math":
            return f"${text}$" if isinstance(part, anydoc.Inline) else f"<pre>{text}</pre>"
        case "block_quote":
            return _html(part.blocks, notes)
        case "list":
            items = (
                f'<li data-marker="{escape(item.marker_label or "")}">{_html(item.blocks, notes)}'
                for item in part.list.items
            )
            tag, style = "ul" if part.list.marker == "bullet" else "ol", _LETTERS.get(part.list.marker)
            return f"<{tag} start={part.list.start} type={style}>{''.join(items)}</{tag}>"
        case "table":
            return _table(part.table, notes)
        case "link":
            return f'<a href="{escape(part.target.value)}">{inner}</a>'
        case "note_ref":
            return f" [{escape(html_text(_html(notes.pop(part.note_id, ()), notes)))}]".removesuffix(" []")
        case "checkbox":
            return checkbox(part.checked)
    return {"line_break": "<br>", "image": "<img>"}.get(part.kind, "")


def _table(table: Any, notes: dict[str, Any]) -> str:
    """The first rows are its header if they are in bold type and the others are not, or else if they are marked."""
    rows, html = [[slot.cell for slot in row if slot.cell] for row in table.grid], ""
    bold = [_is_bold([block for cell in cells for block in cell.blocks]) for cells in rows]
    height = (0 if all(bold) else bold.index(False)) or table.header_rows
    for at, cells in enumerate(rows):
        tag = "th" if at < height else "td"
        html += "<tr>" + "".join(
            f"<{tag} rowspan={cell.row_span} colspan={cell.col_span}>{_html(cell.blocks, notes)}" for cell in cells
        )
    return f"<table role={'presentation' if table.kind == 'layout' else 'table'}>{html}</table>"


def _is_bold(blocks: Sequence[Any]) -> bool:
    runs = [inline for block in blocks for inline in block.content or () if inline.style and inline.text.strip()]
    return bool(runs) and all(run.style.bold for run in runs)
