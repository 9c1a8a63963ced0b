"""Reads HTML with Beautiful Soup. Markdown and reStructuredText are rendered first, so that one walk serves all."""

import re
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml
from bs4 import BeautifulSoup, NavigableString, Tag
from markdown_it import MarkdownIt
from markdown_it.common.html_blocks import block_names
from soupsieve import SelectorSyntaxError

from engraft.errors import InputError
from engraft.formats.blocks import (
    LEVEL,
    LOWERED,
    MAX_CELLS,
    MINOR,
    RAISED,
    Block,
    Code,
    Heading,
    Item,
    Paragraph,
    Table,
    Warn,
    checkbox,
    is_heading_like,
    text_of,
    tidy,
    warn_of,
)

_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)^(?:---|\.\.\.)[ \t]*$", re.DOTALL | re.MULTILINE)
_WIKI_LINK = re.compile(r"!?\[\[([^\[\]|\n]*)(?:\\?\|([^\[\]\n]*))?\]\]")
_BLOCKS = frozenset([*block_names, "pre"]) - {"option", "optgroup"}
_INLINE_TAG = re.compile(
    r"</?(a|abbr|b|br|cite|code|del|em|font|i|img|input|ins|kbd|mark|picture|q|s|samp|small|span|strike|strong|sub|sup|"
    r"tt|u|var|wbr|script)\b|<!--",
    re.IGNORECASE,
)
_LEFT_OUT = {
    "navigation menus": "nav, [role=navigation]",
    "hidden passages": "[hidden]:not([hidden=until-found])",
    "struck-out passages": "del, s, strike",
    "embedded media": "video, audio, iframe, object, embed, canvas",
}
_STYLES = {
    "hidden passages": re.compile(r"(?i)display\s*:\s*none|visibility\s*:\s*(hidden|collapse)"),
    "struck-out passages": re.compile(r"(?i)line-through"),
}
_FADED = re.compile(r"(?i)(opacity|font-size)\s*:\s*0[a-z]*\s*(;|$)")
_FORMULAS = {
    "mfrac": "({})/({})",
    "msup": "{}^({})",
    "msub": "{}_({})",
    "msubsup": "{}_({})^({})",
    "mroot": "{}^(1/{})",
}
_MOST_RULES = 100


def read_markdown(text: str, path: Path, warn: Warn) -> list[Block]:
    """Return the blocks of a Markdown text, with its front matter. Raises InputError if that is not valid."""
    properties, text = _front_matter(text, path)
    text = _WIKI_LINK.sub(lambda link: link[2] or link[1], text)
    text = re.sub(r"(?m)(?<=[.!]\n)-{3,}[ \t]*$", "***", text)  # a sentence above "---" is no heading
    text = re.sub(r"(?m)^(?=\[\^)", r"\\", text)  # a footnote would pass for a link's address, and vanish
    parser = MarkdownIt("commonmark", {"maxNesting": 100}).enable(["table", "strikethrough"])
    tokens = parser.parse(text)
    for token in tokens:
        if token.map and token.type == "html_block":
            token.content = re.sub(r"<\w+", rf'\g<0> data-line="{token.map[0] + 1}"', token.content, count=1)
        elif token.map:
            token.attrSet("data-line", token.map[0] + 1)
        for child in token.children or ():
            if child.type == "softbreak":
                child.type = "hardbreak"
            elif child.type == "html_inline" and not _is_tag(child.content):  # "<your name>" is text
                child.type = "text"
    blocks = read_html(parser.renderer.render(tokens, parser.options, {}), path, warn)
    title = next((value for key, value in properties.items() if key.lower() in ("title", "name")), None)
    lines = [Item(f"{key}: {value}", "front matter") for key, value in properties.items() if value and value != title]
    if title:
        return [Heading(title, "front matter", 0), *lines, *blocks]
    opening = int(bool(blocks) and isinstance(blocks[0], Heading))
    return [*blocks[:opening], *lines, *blocks[opening:]]


def read_rst(text: str, path: Path, warn: Warn) -> list[Block]:
    """Return the blocks of a reStructuredText. No file that it includes is read."""
    from docutils.core import publish_parts  # it is slow to import

    settings = {"file_insertion_enabled": False, "raw_enabled": False, "_disable_config": True, "halt_level": 5}
    settings |= {"warning_stream": False, "doctitle_xform": False, "syntax_highlight": "none"}  # type: ignore[dict-item]
    page = _parsed(publish_parts(text, writer="html5", settings_overrides=settings)["html_body"])
    for message in page.select(".system-message"):  # Sphinx's directives are unknown here, and stay as they are typed
        message.replace_with(*message.find_all("pre"))
    return read_html(str(page), path, warn)


def read_html(html: str, path: Path, warn: Warn, left_out: Counter[str] | None = None) -> list[Block]:
    """Return the blocks that a web page shows. A converter that made the page says what it has `left_out`."""
    page, left_out = _parsed(html), left_out or Counter()
    title = tidy(page.head.title.get_text()) if page.head and page.head.title else ""
    for tag in page.find_all("math"):
        tag.parent.attrs.pop("style", None)  # wikis hide it, and show a picture of it
        tag.replace_with(f" {_formula(tag)} ")
    for what, tag in list(_unshown(page)):
        left_out[what] += bool(tag.get_text().strip() or what == "embedded media")
        tag.clear()  # an empty cell keeps the others in their columns
        tag.name = tag.name if tag.name in ("td", "th") else "span"
    for tag in page.find_all(("script", "style", "head", "template", "noscript", "svg")):
        tag.extract()
    left_out["pictures"] = len(page.find_all("img"))
    warn_of(left_out, warn)
    try:
        blocks = list(_Walk(path).blocks(page))
    except RecursionError:
        raise InputError(f"{path} is nested too deeply to read. Save it as plain text.") from None
    return [Heading(title, "title", 0), *blocks] if title and blocks and not page.h1 else blocks


def html_text(html: str) -> str:
    """Return the text of a piece of HTML."""
    return tidy(_spelt(_parsed(html)))


def _parsed(html: str) -> Any:
    with warnings.catch_warnings(action="ignore"):  # that a short text looks like a file's name
        return BeautifulSoup(html, "lxml")


def _is_tag(html: str) -> bool:
    return bool(_INLINE_TAG.match(html)) or re.split(r"\W", html.lstrip("</"))[0].lower() in _BLOCKS


def _unshown(page: Any) -> Iterator[tuple[str, Any]]:
    """Yield each element that a reader would not take for part of the text, after the reason."""
    sheets = re.sub(r"/\*.*?\*/", "", " ".join(tag.get_text() for tag in page.find_all("style")), flags=re.DOTALL)
    sheets = re.sub(r"@[^{};@]*\{(?:[^{}]*\{[^{}]*\})*[^{}]*\}", "", sheets)  # rules for print and for small screens
    rules = [rule.partition("{")[::2] for rule in sheets.split("}")]
    for what, selector in _LEFT_OUT.items():
        yield from ((what, tag) for tag in page.select(selector))
    # In a style sheet these mostly serve a layout or an animation, and the text is shown all the same.
    yield from (("hidden passages", tag) for tag in page.find_all(style=_FADED) if not tag.find())
    for what, style in _STYLES.items():
        yield from ((what, tag) for tag in page.find_all(style=style))
        for selector in [selector for selector, body in rules if style.search(body)][:_MOST_RULES]:
            with suppress(SelectorSyntaxError, NotImplementedError):
                yield from ((what, tag) for tag in page.select(selector) if tag.name not in ("html", "body"))


def _front_matter(text: str, path: Path) -> tuple[dict[str, str], str]:
    """What stands between two rules at the top is front matter only if it opens with a key and its value."""
    found = _FRONT_MATTER.match(text)
    if not found or not re.match(r"(?:#.*\n)*[\w\"'][^\n:.]{0,40}:(\s|$)", found[1]):
        return {}, text
    try:
        if any(isinstance(token, yaml.AliasToken) for token in yaml.scan(found[1])):
            raise yaml.YAMLError("a value starts with *")
        loaded = yaml.load(found[1], yaml.BaseLoader)  # every value stays text, so 1.50, 007 and "no" read as typed
        return {key: _flattened(value) for key, value in loaded.items()}, "\n" * found[0].count("\n") + text[
            found.end() :
        ]
    except (yaml.YAMLError, RecursionError) as error:
        line = getattr(getattr(error, "problem_mark", None), "line", 0) + 2
        raise InputError(
            f"{path}, line {line}: the front matter is not valid YAML ({getattr(error, 'problem', error)}). Put that "
            "value in double quotes."
        ) from None


def _flattened(value: Any) -> str:
    if isinstance(value, dict):
        return "; ".join(f"{key}: {_flattened(inner)}" for key, inner in value.items())
    if isinstance(value, list):
        return ", ".join(map(_flattened, value))
    return "" if value in ("null", "~") else tidy(_WIKI_LINK.sub(lambda link: link[2] or link[1], value))


class _Walk:
    """Turns the elements of a page into blocks. A page that was rendered from Markdown carries its lines."""

    def __init__(self, path: Path) -> None:
        self._path, self._count, self._cells = path, 0, 0

    def blocks(self, parent: Tag) -> Iterator[Block]:
        run: list[Any] = []
        for child in (*parent.children, None):
            if child is not None and not (isinstance(child, Tag) and (child.name in _BLOCKS or child.find(_BLOCKS))):
                run.append(child)
                continue
            if text := tidy("".join(map(_spelt, run))):
                parts = [part for part in run if part.get_text().strip()]
                is_bold = parent.name == "p" and len(parts) == 1 and parts[0].name in ("b", "strong")
                place = self._place(parent)
                yield Heading(text, place, MINOR) if is_bold and is_heading_like(text) else Paragraph(text, place)
            run = []
            if isinstance(child, Tag):
                yield from self._block(child)

    def _place(self, tag: Tag) -> str:
        self._count += 1
        line = next((one["data-line"] for one in (tag, *tag.parents) if one.has_attr("data-line")), None)
        return f"line {line}" if line else f"paragraph {self._count}"

    def _block(self, tag: Any) -> Iterator[Block]:
        if re.fullmatch("h[1-6]|summary", tag.name):
            if text := " ".join(tidy(_spelt(tag)).removesuffix("¶").split()):
                yield Heading(text, self._place(tag), int(tag.name[1]) if tag.name[0] == "h" else MINOR)
        elif tag.name == "pre":
            for line_end in tag.find_all("br"):
                line_end.replace_with("\n")
            if text := tag.get_text().strip("\n"):
                yield Code(text, self._place(tag.code or tag))
        elif tag.name in ("ul", "ol"):
            number = _number(tag, "start")
            for item in tag.find_all(recursive=False):
                number = _number(item, "value", number)
                if text := text_of(self.blocks(item) if item.name == "li" else self._block(item)):
                    is_letter = tag.get("type") in ("a", "A") and 0 < number <= 26
                    shown = chr(ord(tag["type"]) + number - 1) if is_letter else number
                    marker = item.get("data-marker") or (f"{shown}." if tag.name == "ol" else "-")
                    yield Item(text.removeprefix("- "), self._place(item), marker)
                number += item.name == "li"
        elif tag.name == "dl":
            yield from self._definitions(tag)
        elif tag.name == "table" and tag.get("role") != "presentation":
            yield from self._table(tag)
        else:
            yield from self.blocks(tag)
            if tag.name == "details":  # its summary heads nothing that follows
                yield Heading("", "", MINOR)

    def _definitions(self, tag: Any) -> Iterator[Block]:
        terms, is_used = list[str](), False
        for part in (part for part in tag.find_all(("dt", "dd")) if part.find_parent("dl") is tag):
            text = text_of(self.blocks(part))
            if part.name == "dt":
                terms, is_used = [*(() if is_used else terms), text.rstrip(":")], False
            elif text:
                yield Paragraph(f"{', '.join(terms)}: {text}" if terms else text, self._place(part))
                is_used = True
        if terms and not is_used:
            yield Heading(", ".join(terms), self._place(tag), MINOR)

    def _table(self, tag: Any) -> Iterator[Block]:
        rows = [row for row in tag.find_all("tr") if row.find_parent("table") is tag]
        own = [row.find_all(("td", "th"), recursive=False) for row in rows]
        holds_page = tag.find(("h1", "h2", "table", "p") if len(rows) == 1 else ("h1", "h2"))
        if all(len(cells) < 2 for cells in own) or (holds_page and tag.get("role") != "table"):
            yield from self.blocks(tag)  # it only lays the page out
            return
        grid = [dict[int, str]() for _ in rows]
        for at, cells in enumerate(own):
            column = 0
            for cell in cells:
                while column in grid[at]:
                    column += 1
                text = text_of(self.blocks(cell)) or " ".join(image.get("alt", "") for image in cell.find_all("img"))
                covered = grid[at : at + (_number(cell, "rowspan") or len(rows))]
                columns = range(column, column + min(_number(cell, "colspan") or 1, 100))
                self._cells += len(covered) * len(columns)
                if self._cells > MAX_CELLS:
                    raise InputError(f"{self._path} has more than {MAX_CELLS:,} cells, the limit. Split it.")
                for row in covered:
                    row.update(dict.fromkeys(columns, text))
        marked = [
            row.parent.name == "thead" or all(cell.name == "th" or not cell.get_text().strip() for cell in cells)
            for row, cells in zip(rows, own, strict=True)
        ]
        header_rows = [*marked, False].index(False) if tag.find(("th", "thead")) and not all(marked) else None
        texts = [[row.get(column, "") for column in range(max(row, default=-1) + 1)] for row in grid]
        if caption := tag.find("caption", recursive=False):  # as a row across the top, it is the table's title
            rows, texts = [caption, *rows], [[tidy(_spelt(caption))] * max(map(len, texts)), *texts]
            header_rows = header_rows and header_rows + 1
        yield Table(list(zip(map(self._place, rows), texts, strict=True)), header_rows)


def _number(tag: Tag, name: str, otherwise: int = 1) -> int:
    given = str(tag.get(name, "")).strip()
    return int(given) if given.isdecimal() and len(given) < 9 else otherwise


def _spelt(node: Any) -> str:
    """A link keeps its address, unless that only leads to another file or to a part of this one."""
    if not isinstance(node, Tag):
        return re.sub(r"\s+", " ", node) if type(node) is NavigableString else ""
    if node.name == "input":
        kind = str(node.get("type", "text")).lower()
        is_shown = kind not in ("hidden", "password", "submit", "button", "reset")
        return (
            checkbox(node.has_attr("checked"))
            if kind in ("checkbox", "radio")
            else f" {node.get('value', '')} " * is_shown
        )
    if node.name == "select":
        return f" {', '.join(map(_spelt, node.select('option[selected]') or node.select('option')[:1]))} "
    text, href = "".join(map(_spelt, node.children)), str(node.get("href", ""))
    style = str(node.get("style", "")).replace(" ", "")
    if node.name in ("sup", "sub") or re.search("vertical-align:su(per|b)", style):
        if node.find("a") and text.strip().isalnum():  # a note's mark
            return f"[{text.strip()}]"
        return f"{RAISED if node.name == 'sup' or 'align:super' in style else LOWERED}{text}{LEVEL}"
    address = re.sub(r"^(mailto|tel):", "", href)
    if text.strip() and re.match(r"\w+://|mailto:|tel:", href) and address.rstrip("/") not in text:
        return f"{text} ({address})"
    return f"{text}\n" if node.name in _BLOCKS or node.name == "br" else text


def _formula(node: Any) -> str:
    """Return MathML on one line."""
    if not isinstance(node, Tag):
        return str(node).strip()
    if node.get("alttext") or node.name.startswith("annotation"):
        return str(node.get("alttext", ""))
    parts = [_formula(child) for child in node.children if str(child).strip()]
    if (form := _FORMULAS.get(node.name)) and form.count("{}") == len(parts):
        return re.sub(r"\((\w+)\)", r"\1", form.format(*parts))
    return f"√({' '.join(parts)})" if node.name == "msqrt" else " ".join(parts)
