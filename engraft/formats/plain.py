"""Reads plain text, in which a line may be a note of its own, a part of a paragraph, or a row of a table."""

import itertools
import re
from dataclasses import replace
from functools import partial

from engraft.formats.blocks import MINOR, Block, Table, is_heading_like, tidy
from engraft.formats.layout import STOPS, Span, blocks_of

_CELL = re.compile(r"\S+(?: {1,2}\S+)*")
_RULE = re.compile(r"[\s=_*+|~-]{3,}")
_WRAPPED = range(50, 121)  # the widths, in characters, at which editors wrap


def read_plain(text: str) -> list[Block]:
    """Return the blocks of a text. A short line is a heading if it is underlined, or alone above a sentence."""
    texts = ["", *text.expandtabs(24).split("\n"), "", ""]
    lines, top, widths = [], 0, dict[str, int]()
    for _, found in itertools.groupby(enumerate(texts), lambda line: bool(line[1].strip())):
        run = {f"line {number}": line.rstrip() for number, line in found}
        if any(line.endswith(STOPS) for line in run.values()):  # else it is no prose, but a note on each line
            widths |= dict.fromkeys(run, max(map(len, run.values())))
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
    return [_unwrapped(block) for block in blocks_of(lines, partial(_wraps, widths))]


def _wraps(widths: dict[str, int], above: Span, line: Span) -> bool:
    is_broken = line.text[0].islower() and not above.text[0].islower() and line.text.endswith(STOPS)
    width = widths.get(above.place, 0)
    is_full = width in _WRAPPED and above.right + len(line.text.split()[0]) > 0.85 * width
    is_full = is_full and (line.text[0].islower() or not above.text.endswith(STOPS))
    return line.top == above.top + 1 and (is_full or (is_broken and not above.text.endswith(STOPS)))


def _unwrapped(block: Block) -> Block:
    return (
        block
        if isinstance(block, Table)
        else replace(block, text=re.sub(r"(?<=\w-)\n", "", block.text).replace("\n", " "))
    )
