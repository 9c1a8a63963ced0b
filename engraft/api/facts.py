"""Reading a user's facts, whichever kind of file holds them."""

import os
from collections.abc import Sequence
from pathlib import Path

from engraft.augment.writers import open_writer
from engraft.errors import InputError
from engraft.extraction.documents import add_passage_facts
from engraft.facts.fact import Fact
from engraft.files import PathLike
from engraft.formats import facts as facts_files
from engraft.formats.fields import BadRecordError
from engraft.formats.kinds import SUFFIXES, abridged, files_in
from engraft.formats.passages import Passage, holds_facts, read_facts_and_passages
from engraft.progress import Progress, Update, silent


def read_facts(
    path: PathLike | Sequence[PathLike],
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
    given = [Path(name) for name in ([path] if isinstance(path, str | os.PathLike) else path)]
    files = [file for name in given for file in files_in(name, progress)]
    facts, passages, problems = facts_files.FactList(), list[Passage](), []
    for file in files:
        try:
            if file not in given and not file.stat().st_size:
                progress(Update(None, note=f"{file} is empty."))
                continue
            if holds_facts(file):
                found, prose = facts_files.read_facts(file, progress=progress), list[Passage]()
            else:
                found, prose = read_facts_and_passages(file, progress)
            if len(files) == 1 and found and not prose:
                return found
            passages += prose
            for fact in found:
                facts.add(fact, str(file))
        except InputError as error:
            problems.append(str(error))
        except BadRecordError as error:
            problems.append(f"{file}: {error}")
    if problems:
        raise InputError("\n".join(problems))
    named = ", ".join(map(str, given))
    if passages and (opened := open_writer(writer, threads, progress, model=model, is_needed=True)):
        add_passage_facts(facts, passages, opened, progress)
    elif passages and not facts.facts:
        raise InputError(
            f"Finding the facts in {named} takes a writer, which is switched off. Name one, or write notes."
        )
    elif passages:
        places = abridged([passage.source for passage in passages])
        progress(Update(None, note=f"With the writer switched off, only tables were read. Left out: {places}."))
    if facts.facts:
        return facts.facts
    if not files:
        raise InputError(f"{named} holds no file that engraft reads. Those end in {', '.join(SUFFIXES)}.")
    if not passages:
        raise InputError(
            f"{named} is empty, so it holds no fact. Check that it is the right file, and that it was saved."
        )
    raise InputError(f"The writer found no fact in {named}. Name a larger writer, or write it as notes.")
