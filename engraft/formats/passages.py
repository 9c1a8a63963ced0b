"""A user's files as passages: pieces in their own words, each of which can be read alone."""

import itertools
import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from engraft.errors import InputError
from engraft.facts.sentences import sentences_of
from engraft.formats.blocks import Block, Code, Heading, Item, Paragraph, Table, text_of
from engraft.formats.grids import table_parts
from engraft.formats.kinds import read_each
from engraft.formats.readers import read_file
from engraft.progress import Progress, silent

LONGEST = 700  # characters of a passage's text

_LEAD_IN = 200  # characters. A longer one is not repeated above each part of its list
_STOPS = tuple(".!。！")


@dataclass(frozen=True)
class Passage:
    """A paragraph, a short list or a table's row, with the `headings` that it stands under, outermost first.

    `source` is its file and its place there, such as "staff.md, line 3". A row has its `cells`, by their `labels`.
    """

    text: str
    headings: tuple[str, ...] = ()
    source: str = ""
    labels: Sequence[str] = field(default=(), compare=False, repr=False)
    cells: Sequence[str] = field(default=(), compare=False, repr=False)

    @property
    def in_context(self) -> str:
        """The text under its heading path, as a model should read it."""
        return f"{' > '.join(self.headings)}\n{self.text}" if self.headings else self.text


def read_passages(path: Path, progress: Progress = silent) -> list[Passage]:
    """Return the passages of a document, a table, a file of notes in JSON, or a folder of those.

    Whatever is left out gets a warning through `progress`. Raises InputError, with the faults of every file, if one
    cannot be read or there is no text at all.
    """

    def read(file: Path) -> list[Passage]:
        list(read_file(file, "note", blocks := list[Block](), progress))  # which makes a block of each record
        return list(passages_of(blocks, file))

    if not (passages := [passage for *_, own in read_each([path], read, progress) for passage in own]):
        raise InputError(f"{path} is empty. Check that it is the right file, and that it was saved.")
    return passages


def passages_of(document: Sequence[Block], file: Path) -> Iterator[Passage]:
    """Yield the passages of a file's blocks. A line with a colon that stands above a table is its title."""
    for headings, blocks in _sections(document, file):
        parts: list[tuple[tuple[str, ...], Block]] = []
        for block in blocks:
            if not isinstance(block, Table):
                parts.append(((), block))
                continue
            before = parts[-1][1] if parts and not parts[-1][0] else None
            is_caption = isinstance(before, Paragraph) and before.text.endswith(":") and len(before.text) < 100
            caption = (text_of([parts.pop()[1]])[:-1],) if is_caption else ()
            parts += [((*caption, *titles), part) for titles, part in table_parts(block)]
        for titles, own in itertools.groupby(parts, lambda part: part[0]):
            for text, first in _pieces([part for _, part in own]):
                row = (first.labels, first.cells) if isinstance(first, Paragraph) else ()
                yield Passage(text, (*headings, *titles), f"{file}, {first.place}", *row)


def cut_text(text: str, longest: int = LONGEST) -> list[str]:
    """Return a text in pieces of at most `longest` characters, cut between lines or sentences where it has any."""
    if len(text) <= longest:
        return [text] * bool(text.strip())
    even = len(text) / -(-len(text) // longest)
    pieces = [""]
    for line in text.split("\n"):
        sentences = [line] if len(line) <= longest else sentences_of(line)
        parts = [part for one in sentences for part in ([one] if len(one) <= longest else textwrap.wrap(one, longest))]
        for at, part in enumerate(parts):
            if len(pieces[-1]) >= even or len(pieces[-1]) + len(part) >= longest:
                pieces.append(part)
            else:
                pieces[-1] += (" " if at else "\n") + part
    return [piece.strip("\n ") for piece in pieces if piece.strip()]


def _sections(blocks: Sequence[Block], file: Path) -> Iterator[tuple[tuple[str, ...], list[Block]]]:
    """Yield each run of blocks between headings, after the headings above it. One with nothing under it is a text."""
    # In a vault a file's name is its note's title. A name such as "notes", "README" or "2026-03" says nothing.
    is_titled = file.suffix.lower() == ".md" and re.match(r"[^\W\d][^A-Z]", file.stem) and file.stem[0].isupper()
    has_title = any(isinstance(block, Heading) and block.level < 2 for block in blocks[:1])
    above = [Heading(file.stem, "", -1)] if is_titled and not has_title else []
    run: list[Block] = []
    for block in (*blocks, Heading("", "", -1)):
        if not isinstance(block, Heading):
            run.append(block)
            continue
        if not run and above and above[-1].text and above[-1].place and above[-1].level >= block.level:
            bare = above.pop()
            run = [Paragraph(bare.text, bare.place)]
        if run:
            yield tuple(dict.fromkeys(heading.text for heading in above if heading.text)), run
        if len(block.text) > _LEAD_IN:
            run = [Paragraph(block.text, block.place)]
        else:
            above, run = [*(heading for heading in above if heading.level < block.level), block], []


def _pieces(blocks: Sequence[Block]) -> Iterator[tuple[str, Paragraph | Item | Code]]:
    """Yield texts, each with its first block. A list, a piece of code or an answer stays with what leads into it."""
    groups: list[list[Paragraph | Item | Code]] = []
    for block in blocks:
        assert isinstance(block, Paragraph | Item | Code)
        if groups and _belongs(groups[-1], block):
            groups[-1].append(block)
        else:
            groups.append([block])
    for first, *rest in groups:
        if not rest:
            yield from ((text, first) for text in cut_text(text_of([first]).removeprefix("- ")))
            continue
        lead = f"{first.text}\n" if isinstance(first, Paragraph) and len(first.text) <= _LEAD_IN else ""
        packed: list[tuple[str, Paragraph | Item | Code]] = []
        for block in rest if lead else (first, *rest):
            for text in cut_text(text_of([block]), LONGEST - len(lead)):
                if packed and len(packed[-1][0]) + len(text) < LONGEST:
                    packed[-1] = f"{packed[-1][0]}\n{text}", packed[-1][1]
                else:
                    packed.append((lead + text, block if packed else first))
        yield from packed or [(first.text, first)]


def _belongs(group: Sequence[Paragraph | Item | Code], block: Paragraph | Item | Code) -> bool:
    last = group[-1]
    if any(isinstance(one, Paragraph) and one.stands_alone for one in (last, block)):
        return False
    if isinstance(block, Code) or (isinstance(last, Paragraph) and last.text.endswith((":", "?", "：", "？"))):
        return True
    if not (isinstance(block, Item) and isinstance(last, Item)):
        return False
    # Bullets that are whole sentences, and that nothing leads into, are each a passage.
    return (
        not isinstance(group[0], Item)
        or block.marker != "-"
        or not (last.text.endswith(_STOPS) or block.text.endswith(_STOPS))
    )
