"""Reads plain text, in which a line may be a note of its own, a part of a paragraph, or a row of a table."""

import re
from dataclasses import replace

from engraft.formats.blocks import MINOR, Block, Table, is_heading_like, tidy
from engraft.formats.layout import STOPS, Span, blocks_of

_CELL = re.compile(r"\S+(?: {1,2}\S+)*")
_RULE = re.compile(r"[\s=_*+|~-]{3,}")
_WRAPPED = range(50, 121)  # the widths, in characters, at which editors wrap


def read_plain(text: str) -> list[Block]:
    """Return the blocks of a text. A short line is a heading if it is underlined, or alone above a sentence."""
    texts = ["", *text.expandtabs(24).split("\n"), "", ""]
    lines, top = [], 0
    for number, line in enumerate(texts[:-2]):
        if _RULE.fullmatch(line):
            continue
        top += 1
        level = None
        if _RULE.fullmatch(below := texts[number + 1]) and abs(len(below.strip()) - len(line.strip())) < 3:
            level = 1 if "=" in below else 2
        elif not (texts[number - 1].strip() or below.strip()) and line[:1].isupper() and line.count(" ") < 4:
            level = MINOR if is_heading_like(line) and len(texts[number + 2]) >= _WRAPPED.start else None
        cells = [(tidy(found[0]), *found.span()) for found in _CELL.finditer(line)]
        if spans := [Span(*cell, top, 1, f"line {number}", level) for cell in cells if cell[0]]:
            lines.append(spans)
    return [_unwrapped(block) for block in blocks_of(lines, _wraps)]


def _wraps(above: Span, line: Span) -> bool:
    is_broken = line.text[0].islower() and not above.text[0].islower() and line.text.endswith(STOPS)
    is_full = above.right in _WRAPPED and (line.text[0].islower() or not above.text.endswith(STOPS))
    return line.top == above.top + 1 and (is_full or (is_broken and not above.text.endswith(STOPS)))


def _unwrapped(block: Block) -> Block:
    return (
        block
        if isinstance(block, Table)
        else replace(block, text=re.sub(r"(?<=\w-)\n", "", block.text).replace("\n", " "))
    )
