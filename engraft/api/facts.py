"""Reading a user's facts, whichever kind of file holds them."""

from functools import partial
from pathlib import Path

from engraft.augment.extraction import add_passage_facts
from engraft.augment.rewordings import reworded
from engraft.augment.writers import open_writer
from engraft.errors import InputError
from engraft.facts.fact import Fact
from engraft.files import PathLike, Paths, listed
from engraft.formats.facts import FactList, merged, read_contents, require_new_facts_file, save_facts
from engraft.formats.kinds import SUFFIXES, abridged, read_each
from engraft.formats.passages import Passage
from engraft.methods.notes import passage_fact
from engraft.progress import Progress, Update, silent


def read_facts(
    path: Paths,
    *,
    writer: PathLike | None = None,
    model: PathLike | None = None,
    threads: int | None = None,
    progress: Progress = silent,
) -> list[Fact]:
    """Return the facts in a facts file, a table, a document or a folder, or in several. A repeated one counts once.

    Those of a document's prose are found by `writer`: a model, or a server's address. By default that is the `model`
    that the facts are for, if it is large enough, or else the default writer. Whatever is left out gets a warning
    through `progress`.

    Raises InputError, with every bad line of every file, if one cannot be read, if two facts of facts files contradict
    each other, if prose needs a writer that is not to be had, or if there is no fact at all.
    """
    facts, documents, named = _read(path, progress, tables=True)
    if not (passages := [passage for own in documents.values() for passage in own]):
        return facts
    if opened := open_writer(writer, threads, progress, model=model, is_needed=True):
        found = FactList()
        for fact in facts:
            found.add(fact, fact.source or "a facts file")
        add_passage_facts(found, passages, opened, progress)
        if not found.facts:
            raise InputError(f"The writer found no fact in {named}. Name a larger writer, or write it as notes.")
        return found.facts
    if not facts:
        raise InputError(
            f"Finding the facts in {named} takes a writer, which is switched off. Name one, or write notes."
        )
    places = abridged([passage.source for passage in passages])
    progress(Update(None, note=f"With the writer switched off, only tables were read. Left out: {places}."))
    return facts


def read_as_notes(path: Paths, progress: Progress = silent) -> list[Fact]:
    """Return the facts of facts files, and then the passages of documents in their own words. No writer is needed.

    A passage's source names its document within the given folder, so it holds no path of this machine.
    """
    facts, documents, _ = _read(path, progress, tables=False)
    notes = {fact.id: fact for fact in facts}
    for (file, name), passages in documents.items():
        for passage in passages:
            source = name + passage.source.removeprefix(str(file))
            note = passage_fact(passage.in_context, (name, *passage.headings)[-1], source)
            notes.setdefault(note.id, note)
    return list(notes.values())


def extract_facts(
    documents: Paths,
    writer: PathLike | None,
    output: PathLike,
    *,
    force: bool = False,
    threads: int | None = None,
    progress: Progress = silent,
) -> list[Fact]:
    """Save the facts of documents as JSON lines, each with its "passage" and its "source", and return them.

    `writer` is a model, the address of an OpenAI-compatible server, "none" for tables alone, or None for the default.

    Raises InputError if a document cannot be read, no fact is found, or `output` exists and `force` is not given.
    """
    require_new_facts_file(Path(output), force)
    save_facts(facts := read_facts(documents, writer=writer, threads=threads, progress=progress), Path(output))
    return facts


def reword_facts(
    facts: PathLike,
    writer: PathLike | None,
    output: PathLike,
    *,
    force: bool = False,
    threads: int | None = None,
    progress: Progress = silent,
) -> list[Fact]:
    """Saves the facts as JSON lines, with the writer's wordings added to their "sentences", to be read and edited.

    `writer` is a model, or the address of an OpenAI-compatible server.
    """
    understood = read_facts(facts, writer=writer, threads=threads, progress=progress)
    require_new_facts_file(Path(output), force)
    if not (opened := open_writer(writer, threads, progress, is_needed=True)):
        raise InputError("This needs a writer. Name an instruct model or a server with --writer.")
    made = list(reworded(understood, opened, progress).values())
    save_facts(made, Path(output))
    return made


def _read(
    path: Paths, progress: Progress, tables: bool
) -> tuple[list[Fact], dict[tuple[Path, str], list[Passage]], str]:
    """Return the facts, the passages by their file and its short name, and the paths as a message names them."""
    named = ", ".join(map(str, given := [Path(name) for name in listed(path)]))
    files = read_each(given, partial(read_contents, progress=progress, tables=tables), progress)
    if not files:
        raise InputError(f"{named} holds no file that engraft reads. Those end in {', '.join(SUFFIXES)}.")
    if not any(any(contents) for *_, contents in files):
        raise InputError(
            f"{named} is empty, so it holds no fact. Check that it is the right file, and that it was saved."
        )
    facts = merged((file, own) for file, _, (own, _) in files)
    return facts, {(file, name): passages for file, name, (_, passages) in files}, named
