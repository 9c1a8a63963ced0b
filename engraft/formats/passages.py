"""A user's files as passages: pieces in their own words, each of which can be read alone."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from engraft.errors import InputError
from engraft.formats.blocks import Block, Listing, Table
from engraft.formats.documents import is_document, read_document
from engraft.formats.kinds import files_in
from engraft.formats.note_records import read_note_records
from engraft.progress import Progress, silent


@dataclass(frozen=True)
class Passage:
    """A paragraph, a list or a table's row, with the `headings` that it stands under, outermost first.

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
            passages += _passages(file, progress)
        except InputError as error:
            problems.append(str(error))
    if problems:
        raise InputError("\n".join(problems))
    if not passages:
        raise InputError(f"{path} holds no text. Check that it is the right file, and that it was saved.")
    return passages


def holds_facts(path: Path) -> bool:
    """Return whether a file is a facts file, for `read_facts`, and not a document, for `read_passages`."""
    return not is_document(path)


def _passages(file: Path, progress: Progress) -> Iterator[Passage]:
    if not is_document(file):
        yield from (Passage(text, (), f"{file}, {place}") for text, place in read_note_records(file, progress))
        return
    for headings, blocks in read_document(file, progress).sections():
        for text, place in (piece for block in blocks for piece in _pieces(block)):
            yield Passage(text, tuple(heading.text for heading in headings), f"{file}, {place}")


def _pieces(block: Block) -> Iterator[tuple[str, str]]:
    if isinstance(block, Table):
        for place, cells in block.rows[1:]:
            yield "; ".join(f"{name}: {cell}" for name, cell in zip(block.rows[0][1], cells, strict=False)), place
    elif isinstance(block, Listing):
        for entry in block.entries:
            yield entry.text, entry.place
            yield from (piece for child in entry.children for piece in _pieces(child))
    else:
        yield block.text, block.place
