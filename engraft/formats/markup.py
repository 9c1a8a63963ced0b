"""Reads Markdown and HTML. Markdown is rendered first, so that one walk serves both, and HTML inside Markdown too."""

import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml
from bs4 import BeautifulSoup, NavigableString, Tag
from markdown_it import MarkdownIt

from engraft.errors import InputError
from engraft.formats.blocks import Block, Code, Document, Entry, Heading, Listing, Paragraph, Table
from engraft.progress import Progress, Update

_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)^(?:---|\.\.\.)[ \t]*$", re.DOTALL | re.MULTILINE)
_WIKI_LINK = re.compile(r"!?\[\[([^\[\]|\n]*)(?:\\?\|([^\[\]\n]*))?\]\]")
_UNSEEN = ("script", "style", "head", "title", "template", "noscript", "svg")
_INLINE = frozenset(
    [
        "a",
        "abbr",
        "b",
        "bdi",
        "br",
        "cite",
        "code",
        "data",
        "del",
        "em",
        "font",
        "i",
        "img",
        "input",
        "ins",
        "kbd",
        "label",
        "mark",
        "q",
        "s",
        "samp",
        "small",
        "span",
        "strong",
        "sub",
        "sup",
        "time",
        "tt",
        "u",
        "var",
        "wbr",
    ]
)
_TAGS = _INLINE | frozenset(
    [
        "article",
        "blockquote",
        "caption",
        "center",
        "dd",
        "details",
        "div",
        "dl",
        "dt",
        "figcaption",
        "figure",
        "h1",
        "h2",
        "h3",
        "h4",
        "h5",
        "h6",
        "hr",
        "li",
        "nav",
        "ol",
        "p",
        "pre",
        "script",
        "section",
        "style",
        "summary",
        "table",
        "tbody",
        "td",
        "tfoot",
        "th",
        "thead",
        "tr",
        "ul",
    ]
)
_WIDEST_SPAN = 100


def read_markdown(text: str, path: Path, progress: Progress) -> Document:
    """Return the document in a Markdown text, with its front matter. Raises InputError if that is not valid."""
    properties, text = _front_matter(text, path)
    parser = MarkdownIt("commonmark", {"breaks": True, "maxNesting": 100}).enable(["table", "strikethrough"])
    tokens = parser.parse(_with_plain_rules(text))
    for token in tokens:
        if token.type == "html_block" and token.map:
            token.content = f'<div data-line="{token.map[0] + 1}">{token.content}</div>'
        elif token.map:
            token.attrSet("data-line", token.map[0] + 1)
        for child in token.children or ():  # "<your name>" is no tag
            if (
                child.type == "html_inline"
                and (tag := re.match(r"</?(\w+)", child.content))
                and tag[1].lower() not in _TAGS
            ):
                child.type = "text"
    return Document(
        path, _Walk(path, progress, rendered=True).read(parser.renderer.render(tokens, parser.options, {})), properties
    )


def read_html(text: str, path: Path, progress: Progress) -> Document:
    """Return the document in a web page."""
    return Document(path, _Walk(path, progress, rendered=False).read(text))


def html_text(html: str) -> str:
    """Return the text of a piece of HTML."""
    return _text(list(_parsed(html).children))


def _parsed(html: str) -> BeautifulSoup:
    with warnings.catch_warnings(action="ignore"):  # that a short text looks like a file's name
        return BeautifulSoup(html, "lxml")


def _with_plain_rules(text: str) -> str:
    """Text straight above "---" would be a heading, but a whole sentence there stands above a rule."""
    return re.sub(r"(?m)(?<=[.!]\n)-{3,}[ \t]*$", "***", text)


def _front_matter(text: str, path: Path) -> tuple[dict[str, list[str]], str]:
    """What stands between two rules at the top is front matter only if it opens with a key and its value."""
    found = _FRONT_MATTER.match(text)
    if not found or not re.match(r"(?:#.*\n)*[\w\"'][^\n:.]{0,40}:(\s|$)", found[1]):
        return {}, text
    try:
        # Every value stays text, so that 1.50, 007 and "no" read as they were typed.
        if any(isinstance(token, yaml.AliasToken) for token in yaml.scan(found[1])):
            raise yaml.YAMLError("a value starts with *")
        loaded = yaml.load(found[1], yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        line = getattr(getattr(error, "problem_mark", None), "line", 0) + 2
        raise InputError(
            f"{path}, line {line}: the front matter is not valid YAML ({getattr(error, 'problem', error)}). Put that "
            "value in double quotes."
        ) from None
    return dict(_flattened(loaded)), "\n" * found[0].count("\n") + text[found.end() :]


def _flattened(value: Any, key: str = "") -> Iterator[tuple[str, list[str]]]:
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _flattened(inner, f"{key} {name}".strip())
    else:
        items = value if isinstance(value, list) else [value]
        texts = [
            item if isinstance(item, str) else " ".join(text for _, inner in _flattened(item) for text in inner)
            for item in items
        ]
        yield key, [_tidy(text) for text in texts if text.strip() not in ("", "null", "~")]


class _Walk:
    """Turns the elements of a page into blocks. A `rendered` page carries the lines of its Markdown."""

    def __init__(self, path: Path, progress: Progress, *, rendered: bool) -> None:
        self._path, self._progress, self._rendered = path, progress, rendered
        self._count = 0

    def read(self, html: str) -> tuple[Block, ...]:
        page = _parsed(html)
        for tag in page.find_all(_UNSEEN):
            tag.decompose()
        for names, what in (
            (("nav",), "navigation menus"),
            (("img",), "pictures"),
            (("del", "s"), "struck-out passages"),
        ):
            if found := page.find_all(names):
                self._progress(Update(None, note=f"{self._path}: its {what} ({len(found)}) were left out."))
            for tag in found:
                tag.decompose()
        try:
            return tuple(self._blocks(page))
        except RecursionError:
            raise InputError(f"{self._path} is nested too deeply to read. Save it as plain text.") from None

    def _place(self, tag: Tag) -> str:
        if not self._rendered:
            self._count += 1
            return f"paragraph {self._count}"
        marked = next((one for one in (tag, *tag.parents) if one.has_attr("data-line")), None)
        marked = marked or tag.find(attrs={"data-line": True})  # type: ignore[call-overload]
        return f"line {marked['data-line'] if marked else 1}"

    def _blocks(self, parent: Tag) -> Iterator[Block]:
        run: list[Any] = []
        for child in (*parent.children, None):
            if child is not None and (
                not isinstance(child, Tag) or (child.name in _INLINE and not child.find(("p", "table", "li")))
            ):
                run.append(child)
                continue
            if text := _text(run):
                yield self._paragraph(text, run, self._place(parent))
            run = []
            if isinstance(child, Tag):
                yield from self._block(child)

    def _paragraph(self, text: str, run: list[Any], place: str) -> Block:
        """A short line that is all in bold type is a heading."""
        parts = [part for part in run if _text([part])]
        is_bold = len(parts) == 1 and parts[0].name in ("b", "strong") and parts[0].parent.name == "p"
        return Heading(text, place, 7) if is_bold and is_heading_like(text) else Paragraph(text, place)

    def _block(self, tag: Tag) -> Iterator[Block]:
        if re.fullmatch("h[1-6]|summary", tag.name):
            if text := _text([tag]):
                yield Heading(" ".join(text.split()), self._place(tag), int(tag.name[1]) if tag.name[0] == "h" else 7)
        elif tag.name == "pre":
            yield Code(tag.get_text().strip("\n"), self._place(tag))
        elif tag.name in ("ul", "ol"):
            items = [child for child in tag.children if isinstance(child, Tag)]
            yield Listing(tuple(map(self._entry, items)), tag.name == "ol")
        elif tag.name == "dl":
            terms = [(value, value.find_previous_sibling("dt")) for value in tag.find_all("dd")]
            texts = [(value, f"{_text([term]).rstrip(':')}: " * bool(term) + _text([value])) for value, term in terms]
            yield Listing(tuple(Entry(text, self._place(value)) for value, text in texts), False)
        elif tag.name == "table" and not tag.find(("table", "h1", "h2", "h3")):  # those only lay a page out
            if tag.caption and (caption := _text([tag.caption])):
                yield Paragraph(caption, self._place(tag))
            yield self._table(tag)
        else:
            yield from self._blocks(tag)

    def _entry(self, item: Tag) -> Entry:
        blocks = list(self._blocks(item) if item.name == "li" else self._block(item))
        if blocks and isinstance(first := blocks[0], Paragraph | Heading):
            return Entry(re.sub(r"^\[[ xX]\] ", "", first.text), first.place, tuple(blocks[1:]))
        return Entry("", self._place(item), tuple(blocks))

    def _table(self, tag: Tag) -> Table:
        """A cell that spans rows or columns is repeated in each."""
        rows, hanging = [], dict[int, tuple[str, int]]()
        for row in tag.find_all("tr"):
            cells = {column: text for column, (text, _) in hanging.items()}
            hanging = {column: (text, left - 1) for column, (text, left) in hanging.items() if left > 1}
            for cell in row.find_all(("td", "th")):
                for _ in range(_span(cell, "colspan")):
                    column = next(free for free in range(len(cells) + 1) if free not in cells)
                    cells[column] = " ".join(_text([cell]).split())
                    if _span(cell, "rowspan") > 1:
                        hanging[column] = cells[column], _span(cell, "rowspan") - 1
            rows.append(
                (self._place(row), tuple(cells.get(column, "") for column in range(max(cells, default=-1) + 1)))
            )
        return Table(tuple(rows), bool(tag.tr and not tag.tr.td))


def is_heading_like(text: str) -> bool:
    """Return whether a text is one short line that is no sentence and no "label: value"."""
    return len(text) < 80 and text.count(" ") < 10 and not re.search(r"\n|: |[.!,;:。]$", text)


def _span(cell: Tag, name: str) -> int:
    given = str(cell.get(name, "1"))
    return min(max(int(given), 1), _WIDEST_SPAN) if given.isdecimal() and len(given) < 9 else 1


def _text(nodes: list[Any]) -> str:
    return _tidy("".join(map(_spelt, nodes)))


def _spelt(node: Any) -> str:
    """A link keeps its address, unless that only leads to another file or to a part of this one."""
    if not isinstance(node, Tag):
        return re.sub(r"\s+", " ", node) if type(node) is NavigableString else ""
    text = "".join(map(_spelt, node.children))
    address = re.sub(r"^(mailto|tel):", "", href := str(node.get("href", "")))
    if node.name == "a" and re.match(r"https?:|mailto:|tel:", href) and address.rstrip("/") not in text:
        return f"{text} ({address})"
    return text if node.name in _INLINE - {"br"} else f"{text}\n"


def _tidy(text: str) -> str:
    text = _WIKI_LINK.sub(lambda link: link[2] or link[1], text)
    return "\n".join(filter(None, (" ".join(line.split()) for line in text.split("\n"))))
