"""Reading a user's facts, whichever kind of file holds them."""

import os
from collections.abc import Sequence
from pathlib import Path

from engraft.errors import InputError
from engraft.facts.fact import Fact
from engraft.files import PathLike
from engraft.formats import facts as facts_files
from engraft.formats.documents import is_document, read_document
from engraft.formats.fields import BadRecordError
from engraft.formats.kinds import SUFFIXES, files_in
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

    A document's prose is read with the help of `writer`: a model, a server's address, or "none" for rules alone. By
    default that is the default writer or, if it is larger, the `model` that the facts are for. Whatever is left out
    gets a remark through `progress`.

    Raises InputError, with every bad line of every file, if one cannot be read, if two facts of facts files contradict
    each other, or if there is no fact at all.
    """
    given = [Path(name) for name in ([path] if isinstance(path, str | os.PathLike) else path)]
    files = [file for name in given for file in files_in(name, progress)]
    facts, documents, problems = facts_files.FactList(), [], []
    for file in files:
        try:
            if file not in given and not file.stat().st_size:
                progress(Update(None, note=f"{file} is empty."))
            elif is_document(file):
                documents.append(read_document(file, progress))
            elif len(files) == 1:
                return facts_files.read_facts(file, progress=progress)
            else:
                for fact in facts_files.read_facts(file, progress=progress):
                    facts.add(fact, str(file))
        except InputError as error:
            problems.append(str(error))
        except BadRecordError as error:
            problems.append(f"{file}: {error}")
    if problems:
        raise InputError("\n".join(problems))
    if documents:
        # Facts files need neither the engine nor an HTTP client, which are slow to import.
        from engraft.augment.writers import open_writer
        from engraft.extraction.documents import add_document_facts

        add_document_facts(facts, documents, lambda: open_writer(writer, threads, progress, model=model), progress)
    if facts.facts:
        return facts.facts
    named = ", ".join(map(str, given))
    if not files:
        raise InputError(f"{named} holds no file that engraft reads. Those end in {', '.join(SUFFIXES)}.")
    if not any(document.blocks or document.properties for document in documents):
        raise InputError(
            f"{named} is empty, so it holds no fact. Check that it is the right file, and that it was saved."
        )
    raise InputError(
        f"{named} was read as a document, and no fact was found in it. Prose that is not English needs a --writer, and "
        "a table needs a header row."
    )
