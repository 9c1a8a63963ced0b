"""Tells a table's header from its data, and what its columns mean."""

import difflib
import re
from collections.abc import Sequence

from engraft.formats.fields import KNOWN_NAMES

WIDE_KINDS = ("fact", "note")  # the kinds of record that a wide table may hold
CUES = ("relation", "prompt", "question", "statement", "sentences")

_MAIN = ("subject", "relation", "prompt", "question", "statement", "answer")
# What people call the column that names each row's thing, the likeliest first.
_THINGS = (
    *("subject", "name", "full_name", "entity", "person", "employee", "member", "character", "product", "item", "term"),
    *("title", "topic", "contact", "customer", "company", "who", "first_name"),
)


def names_fields(names: Sequence[str], kind: str) -> bool:
    """Return whether a row names the fields of one record. Beside a name, a "value" or a "label" is not enough."""
    fields = {KNOWN_NAMES[name] for name in names if name in KNOWN_NAMES}
    if kind == "note" and not {"text", "note", "content", "memory"}.isdisjoint(names) and thing_column(names) is None:
        return True
    is_meant = kind not in WIDE_KINDS or "answer" in names or not fields.isdisjoint(CUES)
    return len(fields) > 1 and not fields.isdisjoint({"answer", "answers"}) and is_meant


def repeats_header(names: Sequence[str], header: Sequence[str]) -> bool:
    """Return whether a row among the data has two or more of a header's words, and so may start another table."""
    known = {name for name in names if name in _MAIN or (name and name in header)}
    return len(known) > 1 or (
        len(names) > 1
        and all(name in KNOWN_NAMES and len(name) > 1 for name in names if name)
        and len(set(names) - {""}) > 2
    )


def header_fault(names: Sequence[str]) -> str | None:
    """Return what is wrong with a row that is meant to name a record's fields, but does not. None for other rows."""
    fields = {KNOWN_NAMES[name] for name in names if name in KNOWN_NAMES}
    unknown = [name for name in names if name and name not in KNOWN_NAMES]
    needed = [*["answer"] * fields.isdisjoint({"answer", "answers"}), *(CUES[:4] if fields.isdisjoint(CUES) else ())]
    for name in unknown if fields else ():
        if close := difflib.get_close_matches(name, needed, 1, 0.8):
            return f"its header has {name!r}, which looks like a slip for {close[0]!r}. Correct it."
    if "answer" in needed and not {"relation", "prompt", "question"}.isdisjoint(names) and len(names) > 1:
        return f"its header has no column 'answer', only {', '.join(map(repr, filter(None, names)))}. Rename one."
    return None


def thing_column(names: Sequence[str]) -> int | None:
    """Return the column that names each row's thing in a wide table, if its name shows that."""
    if len(set(names) - {""}) < 2:
        return None
    first = next((at for at, name in enumerate(names) if not is_row_number(name)), 0)
    if names[first] in _THINGS or (names[first].endswith("_name") and names[first] != "last_name"):
        return first
    return next((names.index(thing) for thing in (*_THINGS[:4], "first_name", "title") if thing in names), None)


def is_row_number(name: str) -> bool:
    return name in ("", "id", "no", "nr", "index", "row", "unnamed_0")


def looks_like_header(cells: Sequence[str], rows: Sequence[Sequence[str]]) -> bool:
    """Return whether a row of unknown words is a header, because it is unlike the rows below it."""
    filled = [cell.strip() for cell in cells if cell.strip()]
    if (
        len(set(filled)) < max(len(filled), 2)
        or not rows
        or any(len(cell) > 40 or re.search(r"\d|[.?!]$", cell) for cell in filled)
    ):
        return False
    columns = [
        [row[at].strip() for row in rows if at < len(row) and row[at].strip()]
        for at, cell in enumerate(cells)
        if cell.strip()
    ]
    has_numbers = any(len(column) > 1 and all(re.search(r"\d", cell) for cell in column) for column in columns)
    return has_numbers or (
        all(map(str.islower, filled)) and bool(columns[0]) and all(cell[0].isupper() for cell in columns[0])
    )
