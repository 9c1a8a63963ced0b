"""Tells what kind of file a user gave, and finds the files in a folder."""

import re
import zipfile
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Literal, TypeVar

from engraft.errors import InputError
from engraft.files import require_size
from engraft.formats.text import MAX_TEXT_BYTES
from engraft.progress import Progress, Update

Container = Literal["pdf", "docx", "odt", "xlsx", "text"]
Read = TypeVar("Read")

MAX_XML_BYTES, MAX_XML_ELEMENTS = 64 << 20, 1_500_000  # of a Word file or a workbook, unpacked

MARKDOWN, HTML = (".md", ".markdown"), (".html", ".htm", ".xhtml")
JSON, DELIMITED = (".json", ".jsonl", ".ndjson"), (".csv", ".tsv")
SUFFIXES = (*MARKDOWN, *HTML, *JSON, *DELIMITED, ".txt", ".rst", ".pdf", ".docx", ".odt", ".xlsx")

_FOREIGN = {
    rb"\xd0\xcf\x11\xe0": "an old or an encrypted Office file. Save it as .xlsx or .docx, with no password",
    rb"\{\\rtf": "a Rich Text file. Save it as .docx",
    rb"\x89PNG|\xff\xd8\xff|GIF8|II\*\0|MM\0\*": "a picture. Turn it into text with an OCR program",
    rb"\x1f\x8b|BZh\d1AY|\xfd7zXZ|7z\xbc|Rar!|\x28\xb5\x2f\xfd": "a compressed file. Unpack it first",
    rb"PAR1": "a Parquet file. Export it as JSON lines or CSV",
    rb"SQLite format": "a database. Export its table as CSV",
    rb"GGUF": "a model or an overlay. Give the file that holds the facts here",
}
_FOREIGN_ARCHIVES = {
    "ppt/": "a PowerPoint file. Export it as PDF",
    "META-INF/container.xml": "an e-book. Convert it to .docx or HTML",
    "content.xml": "an OpenDocument sheet or presentation. Save it as .xlsx or PDF",
    "collection.anki": "an Anki package. Export the deck as Notes in Plain Text",
    "Index/": "a Pages or Numbers file. Export it as .docx or .xlsx",
}
_NAMED = 5  # files in a warning


def container_of(path: Path) -> Container:
    """Return what a file is, by its first bytes. A pipe is text, since it can be read only once.

    Raises InputError, saying what it looks like, if it is of a kind that engraft does not read or is past the limit.
    """
    if path.is_fifo():
        return "text"
    require_size(path, MAX_TEXT_BYTES, "a file")
    with path.open("rb") as file:
        start = file.read(16)
    if start.lstrip().startswith(b"%PDF-"):
        return "pdf"
    if start.startswith(b"PK\3\4"):
        return _archive(path)
    for mark, advice in _FOREIGN.items():
        if re.match(mark, start):
            raise InputError(f"{path} looks like {advice}.")
    return "text"


def read_each(paths: Iterable[Path], read: Callable[[Path], Read], progress: Progress) -> list[tuple[Path, str, Read]]:
    """Return each file, its name within the folder that was given, and what is `read` from it.

    Raises InputError with the faults of all files, since `sync` would erase the facts of one that was passed over.
    """
    found, problems = [], []
    for path in paths:
        for file in files_in(path, progress):
            try:
                found.append((file, file.name if file == path else file.relative_to(path).as_posix(), read(file)))
            except InputError as error:
                problems.append(str(error))
    if problems:
        raise InputError("\n".join(problems))
    return found


def files_in(path: Path, progress: Progress) -> list[Path]:
    """Return the files that engraft reads in a folder and below it, with a warning on the others, or else [path]."""
    if not path.is_dir():
        return [path]
    known, others = list[Path](), list[Path]()
    for file in sorted(path.rglob("*")):
        if file.is_file() and not any(part.startswith((".", "~$")) for part in file.relative_to(path).parts):
            (known if file.suffix.lower() in SUFFIXES and file.stat().st_size else others).append(file)
    if names := [str(file.relative_to(path)) for file in others]:
        progress(Update(None, note=f"{path}: files that are empty or of other kinds were left out: {abridged(names)}."))
    return known


def abridged(items: list[str]) -> str:
    """Return the first few items, and how many more there are."""
    return ", ".join(items[:_NAMED]) + f" and {len(items) - _NAMED:,} more" * (len(items) > _NAMED)


def looks_like_json(text: str, path: Path) -> bool:
    """Return whether a text is JSON. Its name decides only where its start could be either."""
    return path.suffix.lower() in JSON or bool(
        re.match(r'(?:\s*(?:#|//) .*\n)*\s*(\[\s*)?\{\s*["\'}]|\s*\[\s*("[^"\n]*"\s*[,\]]|\]\s*\Z)', text)
    )


def is_xml(member: zipfile.ZipInfo) -> bool:
    return member.filename.lower().endswith((".xml", ".rels"))


def _archive(path: Path) -> Container:
    try:
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
            kinds: dict[Container, bool] = {
                "docx": any(name.startswith("word/") for name in names),
                "xlsx": any(name.startswith("xl/") for name in names),
                "odt": "mimetype" in names and b"opendocument.text" in archive.open("mimetype").read(100),
            }
            if kind := next((kind for kind, fits in kinds.items() if fits), None):
                _require_modest(archive, path)
                return kind
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError) as error:
        raise InputError(f"{path} is damaged or cut short ({error}). Save or download it again.") from None
    advice = (advice for start, advice in _FOREIGN_ARCHIVES.items() if any(name.startswith(start) for name in names))
    raise InputError(f"{path} looks like {next(advice, 'a zip archive. Unpack it, and give the folder')}.")


def _require_modest(archive: zipfile.ZipFile, path: Path) -> None:
    """A parser's memory goes by the number of elements, so that has a limit too."""
    parts = [member for member in archive.infolist() if is_xml(member)]
    for members, limit, what in ((parts, MAX_XML_BYTES, " of text"), (archive.infolist(), MAX_TEXT_BYTES, "")):
        if sum(member.file_size for member in members) > limit:
            raise InputError(f"{path} unpacks to more than {limit >> 20} MiB{what}, the limit. Split it.")
    if sum(xml.count(b"<") - xml.count(b"</") for xml in map(archive.read, parts)) > MAX_XML_ELEMENTS:
        raise InputError(f"{path} holds more than {MAX_XML_ELEMENTS:,} XML elements, the limit. Split it.")
