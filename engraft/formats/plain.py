"""Finds headings, lists and tables in text that has only spacing to show them, as a .txt file or a PDF has."""

import itertools
import re
from collections.abc import Iterator, Sequence

from engraft.formats.blocks import Block, Entry, Heading, Listing, Paragraph, Table
from engraft.formats.markup import is_heading_like

Line = tuple[str, str]  # its place, and its text

_BULLET = re.compile(r"\s*(?:[-*+–](?=\s)|[•◦▪●○■‣·\x7f\uf0b7\uf0a7]|(?P<number>\d{1,2})[.)](?=\s))\s*")
_GAP = re.compile(r"\t+| {3,}")
_PAIR, _SHORT_PAIR = re.compile(r"[^:.\n]{1,30}: .*[^,]"), re.compile(r"[^:\n]{1,30}: .{0,30}[^.,]")
_RULE = re.compile(r"[\s=_*+|-]{3,}")
_WORDS_IN_A_CELL = 5  # on average. Columns with more are columns of prose


def plain_blocks(lines: Sequence[Line]) -> list[Block]:
    """Return the blocks in lines of plain text. Lists and tables go on across blank lines and pages."""
    blocks: list[Block] = []
    for is_blank, run in itertools.groupby(lines, lambda line: not line[1].strip()):
        for block in () if is_blank else _blocks([line for line in run if not _RULE.fullmatch(line[1])]):
            blocks[-1:] = _joined(blocks[-1], block) if blocks else [block]
    return [_prose(block) for block in blocks]


def _blocks(lines: list[Line]) -> Iterator[Block]:
    cells = [_cells(text) for _, text in lines]
    spread = [cell.count(" ") + 1 for row in cells if len(row) == 2 for cell in row]
    if len(spread) > max(len(lines), 4) and sum(spread) > _WORDS_IN_A_CELL * len(spread):
        middle = min(text.rindex(row[1]) for (_, text), row in zip(lines, cells, strict=True) if len(row) == 2)
        yield from plain_blocks([(place, " ".join(text[:middle].split())) for place, text in lines])
        yield from plain_blocks([(place, " ".join(text[middle:].split())) for place, text in lines])
        return
    block: Block | None = None
    for at, ((place, spaced), row) in enumerate(zip(lines, cells, strict=True)):
        text, bullet = " ".join(spaced.split()), _BULLET.match(spaced)
        following = lines[at + 1][1].strip() if at + 1 < len(lines) else ""
        goes_on = text[0].islower() or not _text_of(block).endswith((".", "!", "?", ":"))
        if bullet:
            new: Block = Listing((Entry(" ".join(spaced[bullet.end() :].split()), place),), bool(bullet["number"]))
        elif len(row) > 1:
            new = Table(((place, row),), False)
        elif isinstance(block, Listing) and goes_on and (text[0].islower() or len(_text_of(block)) > 60):
            block = Listing((Entry(f"{_text_of(block)} {text}", block.entries[0].place),), block.ordered)
            continue
        elif _is_heading(text, following) and not (isinstance(block, Paragraph) and goes_on):
            new = Heading(text.lstrip("# "), place, 2)
        elif isinstance(block, Paragraph) and not _ends_entry(block.text, text):
            block = Paragraph(f"{block.text}\n{text}", block.place)
            continue
        else:
            new = Paragraph(text, place)
        if block:
            yield block
        block = new
    if block:
        yield block


def _ends_entry(text: str, following: str) -> bool:
    """Return whether a text is a list's "label: value" whose bullet is only drawn, given the line that follows it."""
    are_pairs = _PAIR.fullmatch(text) and _PAIR.fullmatch(following)
    return bool(are_pairs or _SHORT_PAIR.fullmatch(text)) and not following[0].islower()


def _cells(text: str) -> tuple[str, ...]:
    """Justified prose has gaps too, but one between most of its words."""
    cells = tuple(_GAP.split(text.strip()))
    is_prose = sum(cell[0].islower() and cell[-1].isalpha() for cell in cells) > max(len(cells) // 2, 2)
    return (text.strip(),) if is_prose or (len(cells) == 2 and cells[0].endswith(":")) else cells


def _is_heading(text: str, following: str) -> bool:
    wraps = following[:1].islower() or (len(text) > 45 and bool(following))
    return is_heading_like(text) and not text[0].islower() and not wraps and not re.search(r"[a-z]{3}\. ", text)


def _text_of(block: Block | None) -> str:
    return block.entries[-1].text if isinstance(block, Listing) else block.text if isinstance(block, Paragraph) else "."


def _joined(first: Block, second: Block) -> list[Block]:
    match first, second:
        case Listing(), Listing() if first.ordered == second.ordered:
            return [Listing(first.entries + second.entries, first.ordered)]
        case Table(), Table() if len(first.rows[0][1]) >= len(second.rows[0][1]):
            return [Table(first.rows + second.rows, False)]
        case Paragraph(), Paragraph() if second.text[0].islower() and not first.text.endswith((".", "!", "?", ":")):
            return [Paragraph(f"{first.text}\n{second.text}", first.place)]
    return [first, second]


def _prose(block: Block) -> Block:
    """One row makes no table."""
    is_row = isinstance(block, Table) and len(block.rows) == 1
    return Paragraph(" ".join(block.rows[0][1]), block.rows[0][0]) if isinstance(block, Table) and is_row else block
