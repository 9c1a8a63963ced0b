"""A document as the readers give it: headings, paragraphs, lists and tables, each with its place in the file."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Heading:
    text: str
    place: str
    level: int


@dataclass(frozen=True)
class Paragraph:
    """Its text has no markup. A line feed stands where the author ended a line."""

    text: str
    place: str


@dataclass(frozen=True)
class Code:
    text: str
    place: str


@dataclass(frozen=True)
class Entry:
    """An item of a list, and the blocks that are nested under it."""

    text: str
    place: str
    children: tuple["Block", ...] = ()


@dataclass(frozen=True)
class Listing:
    entries: tuple[Entry, ...]
    ordered: bool


@dataclass(frozen=True)
class Table:
    """Rows are (place, cells). `has_header` is whether the document marks the first as the header."""

    rows: tuple[tuple[str, tuple[str, ...]], ...]
    has_header: bool


Block = Heading | Paragraph | Code | Listing | Table


@dataclass(frozen=True)
class Document:
    """`properties` is its front matter, with each value as a list of texts."""

    path: Path
    blocks: tuple[Block, ...]
    properties: dict[str, list[str]] = field(default_factory=dict)

    @property
    def title(self) -> str:
        """The title in its front matter, or else the heading that opens it and has no equal, or else its name."""
        named = [texts[0] for key, texts in self.properties.items() if key.lower() in ("title", "name") and texts]
        tops = [block for block in self.blocks if isinstance(block, Heading) and block.level == 1]
        return next(iter(named), tops[0].text if tops == list(self.blocks[:1]) != [] else self.path.stem)

    def sections(self) -> Iterator[tuple[tuple[Heading, ...], list[Block]]]:
        """Yield each run of blocks between headings, after the headings that it stands under, outermost first."""
        above: tuple[Heading, ...] = ()
        blocks: list[Block] = []
        for block in self.blocks:
            if isinstance(block, Heading):
                if blocks or (above and above[-1].level >= block.level):
                    yield above, blocks
                above, blocks = (*(heading for heading in above if heading.level < block.level), block), []
            else:
                blocks.append(block)
        yield above, blocks
