"""A user's files as passages: pieces in their own words, each of which can be read alone."""

import itertools
import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from engraft.errors import InputError
from engraft.facts.fact import Fact
from engraft.facts.sentences import sentences_of
from engraft.formats.blocks import Block, Code, Heading, Item, Paragraph, Table, Warn, text_of
from engraft.formats.documents import read_document
from engraft.formats.facts import FactList, fact_of, is_facts_text
from engraft.formats.fields import BadRecordError
from engraft.formats.grids import table_parts
from engraft.formats.kinds import container_of, files_in
from engraft.formats.tables import has_field_header, table_records
from engraft.formats.text import text_stream, unfenced
from engraft.progress import Progress, Update, silent

LONGEST = 700  # characters of a passage's text

_LEAD_IN = 200  # characters. A longer one is not repeated above each part of its list
_SAMPLE = 1 << 20  # characters
_STOPS = tuple(".!。！")


@dataclass(frozen=True)
class Passage:
    """A paragraph, a short list or a table's row, with the `headings` that it stands under, outermost first.

    `source` is its file and its place there, such as "staff.md, line 3".
    """

    text: str
    headings: tuple[str, ...] = ()
    source: str = ""

    @property
    def in_context(self) -> str:
        """The text under its heading path, as a model should read it."""
        return f"{' > '.join(self.headings)}\n{self.text}" if self.headings else self.text


def read_passages(path: Path, progress: Progress = silent) -> list[Passage]:
    """Return the passages of a document, a table, a file of notes in JSON, or a folder of those.

    Whatever is left out gets a warning through `progress`. Raises InputError, with the faults of every file, if one
    cannot be read or there is no text at all.
    """
    passages, problems = list[Passage](), []
    for file in files_in(path, progress):
        try:
            passages += _passages(_sections(read_document(file, _warning(file, progress), progress), file), file)
        except InputError as error:
            problems.append(str(error))
    if problems:
        raise InputError("\n".join(problems))
    if not passages:
        raise InputError(f"{path} is empty. Check that it is the right file, and that it was saved.")
    return passages


def read_facts_and_passages(file: Path, progress: Progress) -> tuple[list[Fact], list[Passage]]:
    """Return the facts of a document's tables, where their headers say what each cell is, and the rest as passages."""
    facts, rest, warn = FactList(), [], _warning(file, progress)
    for headings, blocks in _sections(read_document(file, warn, progress), file):
        for at, block in enumerate(blocks):
            if isinstance(block, Table) and (unread := _add_rows(facts, block, headings, file, warn)) is not None:
                rest += unread
                blocks[at] = Table(())
        rest += _passages([(headings, blocks)], file)
    return facts.facts, rest


def holds_facts(path: Path) -> bool:
    """Return whether a file has a fact in each record, for `read_facts`. Any other is for `read_passages`."""
    if (container := container_of(path)) == "xlsx":
        from engraft.formats.workbooks import first_rows

        return any(has_field_header(rows, "fact") for rows in first_rows(path))
    if container != "text" or path.is_fifo():
        return container == "text"
    with path.open("rb") as raw, text_stream(raw, path) as stream:
        return is_facts_text(unfenced(stream.read(_SAMPLE)), path)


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


def _warning(file: Path, progress: Progress) -> Warn:
    return lambda text: progress(Update(None, note=f"{file}: {text}"))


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


def _passages(sections: Iterable[tuple[tuple[str, ...], list[Block]]], file: Path) -> Iterator[Passage]:
    for headings, blocks in sections:
        parts: list[tuple[tuple[str, ...], Block]] = []
        for block in blocks:
            if not isinstance(block, Table):
                parts.append(((), block))
                continue
            before = parts[-1][1] if parts and not parts[-1][0] else None
            caption = (
                (before.text[:-1],)
                if isinstance(before, Paragraph) and before.text.endswith(":") and len(before.text) < 100
                else ()
            )
            parts[len(parts) - len(caption) :] = [((*caption, *titles), part) for titles, part in table_parts(block)]
        for titles, own in itertools.groupby(parts, lambda part: part[0]):
            for text, place in _pieces([part for _, part in own]):
                yield Passage(text, (*headings, *titles), f"{file}, {place}")


def _pieces(blocks: Sequence[Block]) -> Iterator[tuple[str, str]]:
    """Yield texts with their places. A list, a piece of code or an answer stays with what leads into it."""
    groups: list[list[Paragraph | Item | Code]] = []
    for block in blocks:
        assert isinstance(block, Paragraph | Item | Code)
        if groups and _belongs(groups[-1], block):
            groups[-1].append(block)
        else:
            groups.append([block])
    for first, *rest in groups:
        if not rest:
            yield from ((text, first.place) for text in cut_text(text_of([first]).removeprefix("- ")))
            continue
        lead = f"{first.text}\n" if isinstance(first, Paragraph) and len(first.text) <= _LEAD_IN else ""
        packed: list[tuple[str, str]] = []
        for block in rest if lead else (first, *rest):
            for text in cut_text(text_of([block]), LONGEST - len(lead)):
                if packed and len(packed[-1][0]) + len(text) < LONGEST:
                    packed[-1] = f"{packed[-1][0]}\n{text}", packed[-1][1]
                else:
                    packed.append((lead + text, block.place if packed else first.place))
        yield from packed or [(first.text, first.place)]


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


def _add_rows(facts: FactList, table: Table, headings: tuple[str, ...], file: Path, warn: Warn) -> list[Passage] | None:
    """Add a fact for each cell or row of a table, and return the rows that are unclear. None if it has no header."""
    if len({place for place, _ in table.rows}) < len(table.rows):
        table = replace(table, rows=[(f"{place}, row {at}", cells) for at, (place, cells) in enumerate(table.rows, 1)])
    has_header = table.header_rows or (table.header_rows is None and any(len(cells) > 2 for _, cells in table.rows))
    parts = list(table_parts(table))
    rows = {
        part.place: Passage(part.text, (*headings, *titles), f"{file}, {part.place}")
        for titles, part in parts
        if isinstance(part, Paragraph)
    }
    if (
        len(rows) < len(parts)
        or not rows
        or (records := table_records(table.rows, "fact", warn, has_header=bool(has_header))) is None
    ):
        return None
    unclear, read = set[str](), set[str]()
    for place, record in records:
        try:
            if isinstance(record, dict) and (row := rows.get(place)):
                facts.add(replace(fact_of(record), passage=row.in_context, source=row.source), place, merge=True)
                read.add(place)
            else:
                unclear.add(place)
        except BadRecordError:
            unclear.add(place)
    return [row for place, row in rows.items() if place in unclear or place not in read]
