"""Reads the text of a PDF."""

import io
import logging
import re
import unicodedata
from collections import Counter
from pathlib import Path

from engraft.errors import InputError
from engraft.formats.blocks import Document
from engraft.formats.plain import Line, plain_blocks
from engraft.progress import Progress, Update

MAX_PAGES = 1000

_LIGATURE = re.compile("[\ufb00-\ufb06]")


def read_pdf(data: bytes, path: Path, progress: Progress) -> Document:
    """Return the document in a PDF. Raises InputError if it is scanned, encrypted, damaged or too long."""
    pages = _pages(data, path, progress)
    blank = [str(number) for number, page in enumerate(pages, 1) if not re.search(r"\w", page)]
    if len(blank) == len(pages):
        raise InputError(
            f"{path} has no text on its pages, so it is scanned or empty. Give the original document, or add a text "
            "layer with an OCR program such as OCRmyPDF."
        )
    if blank:
        progress(Update(None, note=f"{path}: these pages hold no text, and may be scanned: {', '.join(blank)}."))
    running = _running_lines(pages)
    if running:
        progress(Update(None, note=f"{path}: the headers and footers of its pages were left out."))
    lines: list[Line] = []
    for number, page in enumerate(pages, 1):
        own = page.strip("\n").split("\n")
        kept = [line for at, line in enumerate(own) if 0 < at < len(own) - 1 or _unnumbered(line) not in running]
        lines += [(f"page {number}", line) for line in (*"\n".join(kept).strip("\n").split("\n"), "")]
    return Document(path, tuple(plain_blocks(lines)))


def _pages(data: bytes, path: Path, progress: Progress) -> list[str]:
    import pypdf  # it is slow to import

    logging.getLogger("pypdf").setLevel(logging.ERROR)
    encrypted = InputError(f"{path} is encrypted. Open it with its password, and save or print a copy that has none.")
    try:
        reader = pypdf.PdfReader(io.BytesIO(data))
        if len(reader.pages) > MAX_PAGES:
            raise InputError(f"{path} has more than {MAX_PAGES:,} pages, the limit for a document. Split it.")
        pages = []
        for page in reader.pages:
            text = (
                page.extract_text(extraction_mode="layout", layout_mode_strip_rotated=False)
                if "/Contents" in page
                else ""
            )
            pages.append(_LIGATURE.sub(lambda found: unicodedata.normalize("NFKC", found[0]), text).rstrip())
            progress(Update(f"Reading {path.name}", len(pages), len(reader.pages)))
    except InputError:
        raise
    except (pypdf.errors.FileNotDecryptedError, pypdf.errors.DependencyError):
        raise encrypted from None
    except Exception as error:  # a damaged file raises whatever its parser meets
        raise InputError(f"{path} is a damaged PDF ({error}). Download or export it again.") from None
    return pages


def _running_lines(pages: list[str]) -> set[str]:
    """Return the first and last lines that most pages repeat, and bare page numbers."""
    edges = Counter(line for page in pages for line in {_unnumbered(page.strip().split("\n")[end]) for end in (0, -1)})
    return {
        line
        for line, count in edges.items()
        if line == "0" or (line and count > max(len(pages) / 2, 1) and not line.endswith("."))
    }


def _unnumbered(line: str) -> str:
    return re.sub(r"\d+", "0", " ".join(line.split()))
