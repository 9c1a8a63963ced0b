"""From documents to a facts file."""

import os
from collections.abc import Sequence
from pathlib import Path

from engraft.augment.passages import extraction_request, passages, supported_facts
from engraft.augment.writers import ask, require_writer
from engraft.errors import InputError
from engraft.facts.fact import Fact
from engraft.files import PathLike
from engraft.formats.facts import read_facts
from engraft.formats.saving import require_new_facts_file, save_records
from engraft.formats.text import read_text
from engraft.progress import Progress, Update, silent

_REPLY_TOKENS = 256
_SUFFIXES = (".md", ".markdown", ".txt")


def extract_facts(
    documents: PathLike | Sequence[PathLike],
    writer: PathLike,
    output: PathLike,
    *,
    force: bool = False,
    threads: int | None = None,
    progress: Progress = silent,
) -> list[Fact]:
    """Saves the facts that a writer finds in text or Markdown files, each with its "passage" and its "source".

    `writer` is a model, or the address of an OpenAI-compatible server.
    """
    require_new_facts_file(output := Path(output), force)
    given = [documents] if isinstance(documents, str | os.PathLike) else documents
    read = [(file, p) for name in given for file in _files(Path(name)) for p in passages(read_text(file, progress))]
    if not read:
        raise InputError("The documents hold no prose. Give files of plain text or Markdown.")
    requests = [extraction_request(passage) for _, passage in read]
    replies = ask(require_writer(writer, threads, progress), requests, _REPLY_TOKENS, "Reading", progress)
    records: dict[tuple[str, str], dict[str, str]] = {}
    for (file, passage), reply in zip(read, replies, strict=True):
        for found in supported_facts(reply, passage):
            found |= {"passage": passage.text, "source": f"{file}, line {passage.line}"}
            first = records.setdefault((found["subject"].casefold(), found["relation"].casefold()), found)
            if first["answer"].casefold() != found["answer"].casefold():
                note = "{source}: {answer!r} was left out, since the {relation} of {subject} is given".format(**found)
                progress(Update(None, note=f"{note} as {first['answer']!r} in {first['source']}."))
    if not records:
        raise InputError(f"The writer gave no fact that its {len(read)} passages bear out. Try a larger one.")
    save_records(list(records.values()), output)
    return read_facts(output)


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    found = (file for file in sorted(path.rglob("*")) if file.suffix.lower() in _SUFFIXES and file.is_file())
    return [file for file in found if not any(part.startswith(".") for part in file.relative_to(path).parts)]
