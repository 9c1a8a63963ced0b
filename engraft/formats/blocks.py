"""A document as the converters give it: headings, paragraphs, items of lists and tables, each with its place."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from engraft.progress import Progress, Update

Warn = Callable[[str], None]

MAX_CELLS = 1_000_000  # of a sheet, or of a document's tables
MINOR = 20  # the level of a heading that is only a line in bold type, or a caption

# Converters put raised and lowered text between these noncharacters, and `tidy` spells it out.
RAISED, LOWERED, LEVEL = "\ufdd0", "\ufdd1", "\ufdd2"

_SHIFTED = re.compile(f"([{RAISED}{LOWERED}])((?:[^{RAISED}{LOWERED}{LEVEL}]|{LEVEL}\\1)*){LEVEL}")
_INVISIBLE = re.compile(f"[\0\u00ad\u200b\ufeff{RAISED}{LOWERED}{LEVEL}]")


@dataclass(frozen=True)
class Heading:
    text: str
    place: str
    level: int


@dataclass(frozen=True)
class Paragraph:
    """Its text has no markup. A line feed stands where the author ended a line. A row or a record `stands_alone`.

    A row under a header also has its `cells`, by their `labels`.
    """

    text: str
    place: str
    stands_alone: bool = False
    labels: Sequence[str] = ()
    cells: Sequence[str] = ()


@dataclass(frozen=True)
class Code:
    text: str
    place: str


@dataclass(frozen=True)
class Item:
    """An item of a list, with what is nested under it. Its `marker` is "-", or its number as that is shown."""

    text: str
    place: str
    marker: str = "-"


@dataclass(frozen=True)
class Table:
    """Rows are (place, cells), and a merged cell stands in each place that it covers.

    `header_rows` is how many of them the document marks as the header, or None where it does not say.
    """

    rows: Sequence[tuple[str, Sequence[str]]]
    header_rows: int | None = None


Block = Heading | Paragraph | Code | Item | Table


def tidy(text: str) -> str:
    """Return a text with single spaces and no empty lines, and with 10^7 for what would otherwise read as 107."""
    text = _INVISIBLE.sub("", _SHIFTED.sub(_unshifted, unicodedata.normalize("NFC", text)))
    return "\n".join(filter(None, (" ".join(line.split()) for line in text.split("\n"))))


def text_of(blocks: Iterable[Block]) -> str:
    """Return blocks as the text of the cell or the item that holds them."""
    lines = []
    for block in blocks:
        if isinstance(block, Table):
            lines += [" | ".join(cells) for _, cells in block.rows]
        else:
            lines.append(
                f"{block.marker} {block.text}".replace("\n", "\n  ") if isinstance(block, Item) else block.text
            )
    return "\n".join(filter(None, lines))


def is_heading_like(text: str) -> bool:
    """Return whether a text is one short line that is no sentence and no "label: value"."""
    return len(text) < 80 and text.count(" ") < 10 and not re.search(r"\n|: |[.!,;:。]$", text)


def checkbox(is_ticked: bool) -> str:
    return " [x] " if is_ticked else " [ ] "


def warning_on(path: Path, progress: Progress) -> Warn:
    return lambda text: progress(Update(None, note=f"{path}: {text}"))


def warn_of(left_out: Counter[str], warn: Warn) -> None:
    """Say how many things of each kind were left out."""
    if counts := [f"{what} ({count})" for what, count in left_out.items() if count]:
        warn(f"these were left out: {', '.join(counts)}.")


def _unshifted(found: re.Match[str]) -> str:
    spaced = found[2].replace(LEVEL + found[1], "")
    text, is_raised = spaced.strip(), found[1] == RAISED
    before, after = found.string[found.start() - 1 : found.start()], found.string[found.end() : found.end() + 1]
    if is_raised and after in ("/", "⁄") and text.isdecimal():  # a fraction, perhaps after a whole number
        return f" {text}" if before.isdecimal() else text
    is_ending = len(text) > 1 and text.isalpha() and text.islower()  # as in 1st and 2ème
    if not re.match(r"[-+−]?\w", text) or is_ending or not (is_raised or before.isdecimal()):
        return spaced
    mark = "^" if is_raised else "_"
    return spaced.replace(text, mark + (text if re.fullmatch(r"[-+−]?[\w.,]+", text) else f"({text})"))
