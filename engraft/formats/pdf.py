"""Reads a PDF with pdfplumber, which gives the words with their positions, and the tables that have rules.

Columns of text are read in the order in which they are drawn, since programs draw one to its end before the next.
"""

import io
import itertools
import logging
import re
import unicodedata
from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pdfplumber
from pdfminer.pdfdocument import PDFEncryptionError
from pdfminer.pdftypes import resolve1
from pdfminer.utils import decode_text

from engraft.errors import InputError
from engraft.formats.blocks import (
    LEVEL,
    LOWERED,
    MINOR,
    RAISED,
    Block,
    Item,
    Paragraph,
    Table,
    Warn,
    checkbox,
    text_of,
    tidy,
    warn_of,
)
from engraft.formats.kinds import abridged
from engraft.formats.layout import STOPS, Line, Span, blocks_of, bold_header
from engraft.progress import Progress, Update

MAX_PAGES = 1000

_MARGIN = 0.1  # of a page's height, where its header and its footer stand
_BOLD = re.compile(r"(?i)bold|black|demi|medi\b|cmbx|sfbx")
_WORD = re.compile(r"[^\W\d]{2}")
_RIGHT_TO_LEFT = re.compile("[\u0590-\u08ff\ufb1d-\ufefc]")
_WHITE = ((1,), (1, 1, 1), (0, 0, 0, 0))
_UNKNOWN = re.compile(r"\(cid:\d+\)")
_BROKEN = re.compile(r"(?<!\S)(\S*[^\W_])([-‐])\n(\S+)")

Part = Span | Table
Box = tuple[float, float, float, float]  # left, top, right, bottom


def read_pdf(data: bytes, path: Path, warn: Warn, progress: Progress) -> list[Block]:
    """Return the blocks of a PDF. Raises InputError if it is scanned, encrypted, damaged or too long."""
    logging.getLogger("pdfminer").setLevel(logging.ERROR)
    pages, edges, left_out = list[list[Part]](), list[set[Span]](), Counter[str]()
    try:
        with pdfplumber.open(io.BytesIO(data)) as document:
            if len(document.pages) > MAX_PAGES:
                raise InputError(f"{path} has more than {MAX_PAGES:,} pages, the limit for a document. Split it.")
            for page in document.pages:
                pages.append(parts := _parts(page, left_out))
                spans = [part for part in parts if isinstance(part, Span)]
                edges.append({span for span in spans if not _MARGIN < span.top / page.height < 1 - _MARGIN})
                page.close()
                progress(Update(f"Reading {path.name}", len(pages), len(document.pages)))
    except InputError:
        raise
    except Exception as error:  # a damaged file raises whatever its parser meets
        if any(isinstance(cause, PDFEncryptionError) for cause in (error, *error.args)):
            raise InputError(
                f"{path} is encrypted. Open it with its password, and save a copy that has none."
            ) from None
        raise InputError(f"{path} is a damaged PDF ({error}). Download or export it again.") from None
    if not any(pages):
        raise InputError(
            f"{path} has no text on its pages, so it is scanned or empty. Give the original document, or add a text "
            "layer with an OCR program such as OCRmyPDF."
        )
    if blank := [str(number) for number, parts in enumerate(pages, 1) if not parts]:
        warn(f"these pages hold no text, and may be scanned: {abridged(blank)}.")
    running = _running(edges)
    left_out["page headers and footers"] = len(running)
    warn_of(left_out, warn)
    return _blocks([[part for part in parts if isinstance(part, Table) or part not in running] for parts in pages])


def _parts(page: Any, left_out: Counter[str]) -> list[Part]:
    """Return a page's spans and ruled tables, in the order in which they are drawn."""
    place, words = f"page {page.page_number}", list(_words(page, left_out))
    left_out["pictures"] += len(page.images)
    tables = [(_around(cells), table) for cells in _grids(page) if (table := _ruled(cells, words, place))]

    def table_of(word: Any) -> Table | None:
        return next((table for box, table in tables if _is_inside(word, box)), None)

    parts: list[Part] = []
    for table, run in itertools.groupby(words, table_of):
        parts += _spans(list(run), place) if table is None else [table] * (table not in parts)
    return parts + list(_fields(page, place))


def _words(page: Any, left_out: Counter[str]) -> Iterator[Any]:
    rules = [edge for edge in page.horizontal_edges if edge["object_type"] != "curve_edge"]
    shown, seen, is_upright = [], set(), 2 * sum(char["upright"] for char in page.chars) > len(page.chars)
    painted = [one for one in (*page.rects, *page.curves) if one["fill"] and one["non_stroking_color"] not in _WHITE]
    grounds = [pdfplumber.utils.obj_to_bbox(one) for one in (*painted, *page.images)]
    for char in page.chars:
        a, b, *_ = char["matrix"]
        key = char["text"], round(char["x0"]), round(char["top"]), round(char["size"])
        is_stamp = not char["upright"] and not _MARGIN < char["x0"] / page.width < 1 - _MARGIN and is_upright
        if is_stamp or min(abs(a), abs(b)) > 0.5 * max(abs(a), abs(b)) or not _is_inside(char, page.bbox):
            left_out["characters that are slanted, up the margin or off the page"] += bool(char["text"].strip())
        elif (
            char["non_stroking_color"] in _WHITE
            and str(char["ncs"]).startswith("Device")
            and not any(_is_inside(char, box) for box in grounds)
        ):
            left_out["characters in white on white"] += bool(char["text"].strip())
        elif key not in seen or char["width"] < 1:  # some programs draw bold type twice
            seen.add(key)
            shown.append(
                char | {"text": char["text"][::-1]} if _RIGHT_TO_LEFT.match(char["text"]) else char
            )  # a ligature
    for word in pdfplumber.utils.extract_words(
        shown, use_text_flow=True, x_tolerance_ratio=0.13, extra_attrs=["size", "fontname"]
    ):
        middle, reach = (word["top"] + word["bottom"]) / 2, word["size"] / 5
        if word["upright"] and any(
            abs(rule["top"] - middle) < reach
            and rule["x0"] - 1 <= word["x0"]
            and word["x1"] <= rule["x1"] + 1
            and rule["width"] < 0.8 * page.width
            for rule in rules
        ):
            left_out["struck-out words"] += 1
            continue
        word["text"], unknown = _UNKNOWN.subn("•" if _UNKNOWN.fullmatch(word["text"]) else "�", word["text"])
        left_out["characters that its fonts do not name"] += unknown * ("�" in word["text"])
        if word["text"].strip("�"):
            yield word


def _is_inside(word: Any, box: Box) -> bool:
    return box[0] <= (word["x0"] + word["x1"]) / 2 < box[2] and box[1] <= (word["top"] + word["bottom"]) / 2 < box[3]


def _spans(words: Sequence[Any], place: str) -> list[Span]:
    """Join words until their line ends, or a gap wider than their type is high."""
    runs: list[list[Any]] = []
    for word in _in_line_order(words):
        last = runs[-1][-1] if runs else word
        size = max(word["size"], last["size"])
        is_level = word["top"] < last["bottom"] - size / 4 and last["top"] < word["bottom"] - size / 4
        if runs and (
            (is_level and -size < word["x0"] - last["x1"] < 1.1 * size) or not (word["upright"] or last["upright"])
        ):
            runs[-1].append(word)
        else:
            runs.append([word])
    return [span for run in runs if (span := _span(run, place)).text]


def _in_line_order(words: Sequence[Any]) -> Iterator[Any]:
    """Yield words as they are drawn, but those of a line in Hebrew or Arabic from the left."""
    for _, found in itertools.groupby(words, lambda word: round(word["bottom"] / 4)):
        line = list(found)
        is_mirrored = any(_RIGHT_TO_LEFT.search(word["text"]) for word in line)
        yield from sorted(line, key=lambda word: word["x0"]) if is_mirrored else line


def _span(words: Sequence[Any], place: str) -> Span:
    sizes = Counter(round(word["size"]) for word in words for _ in word["text"])
    main, text = max(words, key=lambda word: (min(sizes[round(word["size"])], sizes.total() / 3), word["size"])), ""
    for before, word in itertools.pairwise([words[0], *words]):
        text += " " * (word["x0"] - before["x1"] > 0.13 * main["size"] or not word["upright"])
        rise = (
            (main["bottom"] - word["bottom"]) / main["size"] if word["upright"] and word["size"] <= main["size"] else 0
        )
        mark = RAISED if rise > 0.22 else LOWERED if rise < -0.08 and word["size"] < 0.9 * main["size"] else ""
        text += f"{mark}{word['text']}{LEVEL}" if mark else word["text"]
    if len(_RIGHT_TO_LEFT.findall(text)) > len(text) / 3:  # numbers and Latin words in it still run from the left
        text = unicodedata.normalize(
            "NFKC", re.sub(r"[A-Za-z\d]([ -~]*[A-Za-z\d])?", lambda one: one[0][::-1], text)[::-1]
        )
    level = MINOR if all(_BOLD.search(word["fontname"]) for word in words) else None
    size = round(main["size"], 1) if main["upright"] else min(main["size"], 6)
    return Span(
        tidy(text.replace("\u00ad", "-")), words[0]["x0"], words[-1]["x1"], main["top"], size or 1, place, level
    )


def _grids(page: Any) -> Iterator[list[Box]]:
    """Yield the cells of each ruled table, with those at its sides that only the rules between its rows reach."""
    for found in page.find_tables():
        left, top, right, bottom = found.bbox
        across = [
            rule
            for rule in page.horizontal_edges
            if top - 2 < rule["top"] < bottom + 2 and rule["x0"] < right + 2 and rule["x1"] > left - 2
        ]
        start, end = min([left, *(rule["x0"] for rule in across)]), max([right, *(rule["x1"] for rule in across)])
        rows = list(itertools.pairwise([*sorted({box[1] for box in found.cells}), bottom]))
        sides = [(one, other) for one, other in ((start, left), (right, end)) if other - one > 10]
        yield [*found.cells, *((one, upper, other, lower) for one, other in sides for upper, lower in rows)]


def _around(cells: Sequence[Box]) -> Box:
    lefts, tops, rights, bottoms = zip(*cells, strict=True)
    return min(lefts), min(tops), max(rights), max(bottoms)


def _ruled(cells: Sequence[Box], words: Sequence[Any], place: str) -> Table | None:
    """Return a table, unless its rules are those of a picture or a frame, or do not part its rows."""
    whole = _around(cells)
    words = [word for word in words if _is_inside(word, whole)]
    lefts, tops = (sorted({box[side] for box in cells}) for side in (0, 1))
    grid, taken = [[list[Span]() for _ in lefts] for _ in tops], 0
    for box in cells:
        own = [word for word in words if box[1] <= word["bottom"] and word["top"] < box[3] and _is_inside(word, box)]
        spans, taken = _spans(own, place), taken + len(own)
        for row in grid[tops.index(box[1]) : bisect(tops, box[3] - 1)]:
            for column in range(lefts.index(box[0]), bisect(lefts, box[2] - 1)):
                row[column] = spans
    rows: list[list[str]] = []
    for row in grid:
        # Numbers do not wrap, so several in one cell are rows that no rule parts.
        stacked = {len(spans) for spans in row if len(spans) > 1 and not any(_WORD.search(one.text) for one in spans)}
        if not stacked or not rows:
            rows.append(["\n".join(span.text for span in spans) for spans in row])
        elif {len(spans) for spans in row} <= {0, 1, height := max(stacked)}:
            rows += [[spans[at % len(spans)].text if spans else "" for spans in row] for at in range(height)]
        else:
            return None
    if sum(len(set(row) - {""}) > 1 for row in rows) < 2 or taken < len(words):
        return None
    return Table([(place, row) for row in rows], bold_header([[one for spans in row for one in spans] for row in grid]))


def _fields(page: Any, place: str) -> Iterator[Table]:
    """Yield what was filled into a form, which is not among the page's words."""
    rows = {}
    for annotation in map(resolve1, resolve1(page.page_obj.annots) or ()):
        field = {**(resolve1(annotation.get("Parent")) or {}), **annotation} if isinstance(annotation, dict) else {}
        name, value = resolve1(field.get("TU") or field.get("T")), resolve1(field.get("V"))
        if isinstance(name, bytes) and "FT" in field:
            state = getattr(value, "name", "")
            shown = (
                decode_text(value)
                if isinstance(value, bytes)
                else {"Off": checkbox(False), "Yes": checkbox(True), "On": checkbox(True)}.get(state, state)
            )
            rows[tidy(decode_text(name))] = tidy(str(shown))
    if filled := [(place, row) for row in rows.items() if row[1]]:
        yield Table(filled, 0)


def _running(edges: Sequence[set[Span]]) -> set[Span]:
    """Return the lines in the margins that several pages repeat, or that start or end with their page's number."""
    found = defaultdict[tuple[str | int, int], list[Line]](list)
    for page, spans in enumerate(edges):
        for line in _lines(list(spans)):
            text, height = " ".join(span.text for span in line), round(line[0].top / 5)
            if len(line) < 3 and not text.endswith("."):
                for number in set(re.findall(r"^\d{1,6}\b|\b\d{1,6}$", text)):
                    found[int(number) - page, height].append(line)
                text = re.sub(r"\d+", "0", text) if len(line) == 1 else text
            found[re.sub(r"^\d+|\d+$", "", text), height].append(line)
    enough = min(max(len(edges), 2), 3)
    return {span for lines in found.values() if len(lines) >= enough for line in lines for span in line}


def _lines(spans: Sequence[Span]) -> list[Line]:
    lines: list[list[Span]] = []
    for span in sorted(spans, key=lambda span: span.top):
        if lines and span.top - lines[-1][0].top < min(span.size, lines[-1][0].size) / 2:
            lines[-1].append(span)
        else:
            lines.append([span])
    return [sorted(line, key=lambda span: span.left) for line in lines]


def _blocks(pages: Sequence[Sequence[Part]]) -> list[Block]:
    spans = [part for parts in pages for part in parts if isinstance(part, Span)]
    sizes = Counter[float]()
    for span in spans:
        sizes[span.size] += len(span.text)
    body = max(sizes, key=sizes.__getitem__, default=0)
    larger = sorted({round(size) for size in sizes if size > 1.12 * body}, reverse=True)[: MINOR - 1]

    def ranked(span: Span) -> Span:
        if round(span.size) in larger and span.size > 1.12 * body and _WORD.search(span.text):
            return replace(span, level=larger.index(round(span.size)) + 1)
        return span if span.size > 0.85 * body else replace(span, level=None)

    blocks: list[Block] = []
    for column in (column for parts in pages for column in _columns(parts)):
        if isinstance(column, Table):
            found: list[Block] = [column]
        else:
            lines = _lines(list(map(ranked, column)))
            found = list(blocks_of(lines, partial(_wraps, column)))
        blocks += found[_continued(blocks, found[0]) :]
    unbroken = _BROKEN.sub(" ", text_of(blocks))
    words = set(re.findall(r"\w+(?:-\w+)*", unbroken.lower()))
    return _with_labels([_with_texts(block, partial(_unwrapped, words=words)) for block in blocks])


def _columns(parts: Sequence[Part]) -> Iterator[list[Span] | Table]:
    """A new column starts where the drawing goes back up by more than a cell's few lines."""
    column: list[Span] = []
    for at, part in enumerate(parts):
        is_new = isinstance(part, Table)
        if isinstance(part, Span) and column and column[-1].top - part.top > 6 * part.size:
            near = [one for one in (*column[-8:], *parts[at : at + 8]) if isinstance(one, Span)]
            is_new = sum(one.is_prose for one in near) > len(near) / 4  # else it is a table, drawn column by column
        if is_new and column:
            yield column
            column = []
        if isinstance(part, Table):
            yield part
        else:
            column.append(part)
    if column:
        yield column


def _wraps(column: Sequence[Span], above: Span, line: Span) -> bool:
    """A line goes on with the one above if it follows closely, and its first word would not have fitted there."""
    near = [
        one
        for one in column
        if abs(one.top - above.top) < 6 * above.size and abs(one.left - above.left) < 3 * above.size
    ]
    word = (line.right - line.left) * (len(line.text.split()[0]) + 4) / len(line.text)
    is_full = above.right + word > max(one.right for one in (above, line, *near)) and (
        above.is_prose or above.level is not None
    )
    is_open, gap = not above.text.endswith(STOPS), (line.top - above.top) / line.size
    if abs(above.size - line.size) > 0.12 * line.size or gap > (2.6 if is_open and line.text[0].islower() else 1.6):
        return False
    if is_open:
        return is_full or line.text[0].islower() or above.text.endswith(("-", ","))
    return line.text[0].islower() or (is_full and line.left < above.left + line.size / 2)


def _continued(blocks: list[Block], first: Block) -> bool:
    """Add a column's first block to the one that the end of the last column cut off, if there is one."""
    for back, block in enumerate(reversed(blocks[-12:]), 1):  # footnotes and figures may stand between
        match block, first:
            case Table(), Table() if back == 1 and len(block.rows[-1][1]) == len(first.rows[0][1]):
                if block.rows[-1][0] != first.rows[0][0]:  # on the next page
                    blocks[-1] = replace(block, rows=[*block.rows, *first.rows])
                    return True
            case Paragraph() | Item(), Paragraph() if not block.text.endswith(STOPS):
                is_lower, is_long = first.text[0].islower(), len(block.text) > 45 and not block.text.startswith("^")
                if (is_long and (is_lower or block.text.endswith("-"))) or (back == 1 and (is_lower or is_long)):
                    blocks[-back] = replace(block, text=f"{block.text}\n{first.text}")
                    return True
    return False


def _with_labels(blocks: Sequence[Block]) -> list[Block]:
    """Put a short line that is no sentence with what follows it. It may be a title in plain type, or a line of code."""
    made, is_label = list[Block](), False
    for block in blocks:
        label = made[-1] if is_label else None
        if isinstance(label, Paragraph) and isinstance(block, Paragraph):
            made[-1] = replace(label, text=f"{label.text}\n{block.text}")
        elif isinstance(label, Paragraph) and isinstance(block, Table):
            title = label.place, [label.text] * len(block.rows[0][1])
            made[-1] = Table([title, *block.rows], block.header_rows and block.header_rows + 1)
        else:
            made.append(block)
        is_label = isinstance(block, Paragraph) and len(block.text) < 60 and not block.text.endswith(STOPS)
    return made


def _with_texts(block: Block, change: Callable[[str], str]) -> Block:
    if isinstance(block, Table):
        return replace(block, rows=[(place, list(map(change, cells))) for place, cells in block.rows])
    return replace(block, text=change(block.text))


def _unwrapped(text: str, words: set[str]) -> str:
    """A hyphen at a line's end goes if it parts a plain word. One in an address, a code or a double name stays."""

    def mended(found: re.Match[str]) -> str:
        start, end = found[1].lstrip("(“\"'"), found[3].rstrip(".,;:!?)”\"'")
        is_plain = start.isalpha() and end.isalpha() and end.islower() and f"{start}-{end}".lower() not in words
        is_compound = (
            len(start) > 3 and len(end) > 3 and f"{start}{end}".lower() not in words and {start.lower(), end} <= words
        )
        return found[1] + found[2] * (not is_plain or is_compound) + found[3]

    return re.sub(r"(?<=[\u3000-\u9fff])\n|(?<=\w[/@–])\n", "", _BROKEN.sub(mended, text)).replace("\n", " ")
