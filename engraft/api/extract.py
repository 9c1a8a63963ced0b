"""From documents to a facts file."""

from collections.abc import Sequence
from pathlib import Path

from engraft.api.facts import read_facts
from engraft.facts.fact import Fact
from engraft.files import PathLike
from engraft.formats.saving import require_new_facts_file, save_records
from engraft.progress import Progress, silent


def extract_facts(
    documents: PathLike | Sequence[PathLike],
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
    require_new_facts_file(output := Path(output), force)
    facts = read_facts(documents, writer=writer, threads=threads, progress=progress)
    save_records([{key: value for key, value in vars(fact).items() if value} for fact in facts], output)
    return facts
