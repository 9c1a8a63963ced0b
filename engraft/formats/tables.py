"""The rows of CSV and TSV text, and records from rows under a header."""

import csv
import difflib
import itertools
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from engraft.facts.fact import QUESTION_MARKS
from engraft.formats.blocks import Table, Warn
from engraft.formats.fields import CUES, KNOWN_NAMES, BadRecordError, Cell, Entry, Record, Row, field_names, record_of
from engraft.formats.grids import ROW_NUMBERS, sheet_tables, thing_column
from engraft.formats.kinds import DELIMITED, HTML, abridged

_TITLE_ROWS = 30
_DELIMITERS = "\t;,|"
_LIST_SEPARATORS = {"aliases": r"[|;\n]", "answers": r"[|;\n]", "sentences": r"[|\n]", "choices": r"[|\n]"}
_NOTE_COLUMNS = {*KNOWN_NAMES, "", "note", "content", "memory", "enabled", "disable"} - {"name", "value", "label"}
_RULE = re.compile(r"\s*:?-+:?(\s+:?-+:?)+\s*")
_MAIN = ("subject", "answer", *CUES)
_NOTHING = ("", "-", "–", "—", "n/a")
_YEAR_AS_FLOAT = re.compile(r"^(\d{4})\.0$")  # as pandas saves a column that has a gap


def table_contents(rows: Iterable[Row], kind: str, path: Path, warn: Warn) -> Iterator[Entry | Table]:
    """Yield a record for each row under a header that names the fields of a `kind`, and any other rows as tables."""
    rows, ahead = itertools.tee(rows)
    first = _first_texts(ahead)
    del ahead  # or it would hold every row
    if any(_is_header(field_names(texts), kind) for texts in first):
        yield from _entries(rows, kind, others := list[Row](), warn)
        yield from sheet_tables(others, path, warn)
    elif _are_questions(first):
        warn("its two columns were read as questions and their answers.")
        asked = itertools.islice(_filled(rows), not first[0][0].endswith(QUESTION_MARKS), None)
        yield from (Entry(place, _record(["question", "answer"], cells)) for place, cells, _ in asked)
    else:
        yield from sheet_tables(rows, path, warn)


def row_records(labels: Sequence[str], rows: Sequence[Sequence[str]], warn: Warn) -> Iterator[list[Record]]:
    """Yield the records of facts in each row of a document's table.

    Unless its header names a fact's fields, a row is a thing that one column names, and each other column a relation.
    """
    names = ["question", "answer"] if _are_questions([labels, *rows]) else field_names(labels)
    if _is_header(names, "fact"):
        yield from (
            [] if _fault(names) else [record_of(zip(names, map(_value, names, cells), strict=True))] for cells in rows
        )
        return
    if (thing := thing_column(labels)) is None:  # the first column that tells the rows apart. A grid's has no name
        named = [at for at, name in enumerate(names) if name not in ROW_NUMBERS]
        columns = {at: [cells[at] for cells in rows[:_TITLE_ROWS]] for at in (0, *named)}
        distinct = (at for at, own in columns.items() if len(set(own)) == len(own) and not all(map(str.isdecimal, own)))
        thing = next(distinct, named[0] if named else 0)
    warn(f"each row was read as a thing that {labels[thing]!r} names, with a fact in each cell.")
    surnames = [at for at, name in enumerate(names) if name in ("last_name", "surname")]
    naming = [thing, *(surnames if names[thing] == "first_name" else ())]
    aliases = [at for at, name in enumerate(names) if KNOWN_NAMES.get(name) == "aliases"]
    relations = {at: _relation(label, labels) for at, label in enumerate(labels) if at not in naming + aliases}
    for at in [at for at in relations if names[at] in ROW_NUMBERS]:
        if relations.pop(at) or not all(cells[at].isdecimal() for cells in rows):  # and not for pandas' index
            warn(f"the column {labels[at]!r} was left out, as it has no name or numbers the rows.")
    for given in rows:
        cells = [" ".join(cell.split()) for cell in given]
        about: Record = {names[at]: _value(names[at], given[at]) for at in aliases}
        about["subject"] = " ".join(cells[at] for at in naming)
        yield [
            about | {"relation": relation, "answer": _YEAR_AS_FLOAT.sub(r"\1", cell) if "year" in names[at] else cell}
            for at, relation in relations.items()
            if (cell := cells[at]).lower() not in _NOTHING
        ]


def text_rows(text: str, kind: str) -> Iterator[Row]:
    """Return the rows of CSV or TSV text, whose delimiter is the one that fits."""
    delimiter = _delimiter(text, kind)
    # Spreadsheets quote the cells of a TSV, and scripts leave quotes as they are.
    quoting = delimiter != "\t" or not any(isinstance(cells, BadRecordError) for _, cells in delimited_rows(text, "\t"))
    return (row for row in delimited_rows(text, delimiter, quoting) if _texts(row[1])[:1] != ["sep="])


def is_delimited(text: str, path: Path) -> bool:
    """Return whether a text is delimited rows, by its name or its start. A table in Markdown is part of a document."""
    if path.suffix.lower() in (*DELIMITED, *HTML, ".rst") or re.search(r"(?m)^\|? *:?-+:? *\|", text := text[:20_000]):
        return path.suffix.lower() in DELIMITED
    rows = _first_texts(delimited_rows(text, delimiter := _delimiter(text, "fact")))
    if any(_names_fields(field_names(cells), "fact") for cells in rows) or (delimiter == "\t" and _are_questions(rows)):
        return True
    is_even = len(rows) > 1 and len(rows[0]) > 1 and all(len(cells) == len(rows[0]) for cells in rows[:-1] or rows)
    return is_even and (delimiter == "\t" or thing_column(rows[0]) is not None or bool(_fault(field_names(rows[0]))))


def delimited_rows(text: str, delimiter: str, quoting: bool = True) -> Iterator[Row]:
    reader = csv.reader(
        (line[0] for line in re.finditer(r".*\n|.+", text)),  # StringIO would hold four bytes for each character
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if quoting else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=True,
    )
    while True:
        place = f"line {reader.line_num + 1}"
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            problem = f'its quotes do not pair up ({error}). Inside a quoted cell, write " as "".'
            if "field limit" in str(error) and place == f"line {reader.line_num}":  # else a quote was left open
                problem = f"a cell is longer than {csv.field_size_limit():,} characters, the limit. Split it."
            yield place, BadRecordError(problem)
        else:
            if len(cells) < 2 or not _RULE.fullmatch(" ".join(cells)):  # a Markdown table's rule
                # ="007" is how spreadsheets are made to keep a number as text.
                yield place, [cell[2:-1] if cell.startswith('="') and cell.endswith('"') else cell for cell in cells]


def _delimiter(text: str, kind: str) -> str:
    """The one that makes a known header, or else the one that cuts most rows into the same number of cells."""

    def fitness(delimiter: str) -> tuple[bool, bool, int]:
        rows = _first_texts(delimited_rows(text[:1_000_000], delimiter))
        widths = [len(cells) for cells in rows if len(cells) > 1]
        is_known = any(_names_fields(field_names(cells), kind) for cells in rows)
        is_wide = any(thing_column(cells) is not None for cells in rows)
        return is_known, is_wide, max(map(widths.count, widths), default=0)

    return max(_DELIMITERS, key=fitness)


def _entries(rows: Iterable[Row], kind: str, others: list[Row], warn: Warn) -> Iterator[Entry]:
    """A later header starts another table. The rows of one that names no fields are added to `others`."""
    header, fault, titles, gaps, count = list[str](), None, [], [], 0
    filled = itertools.chain(_filled(rows), [("", [], False)])
    for (place, cells, after_gap), (_, below, gap_below) in itertools.pairwise(filled):
        texts = _texts(cells)
        if isinstance(cells, BadRecordError):
            yield Entry(place, cells)
        elif _starts_table(texts, after_gap or not (header or others), header, kind):
            header = names if _is_header(names := field_names(texts), kind) else []
            others += [] if header else [(place, []), (place, cells)]
            if fault := _fault(header) if kind == "fact" or not _names_fields(header, kind) else None:
                yield Entry(place, BadRecordError(fault))
        elif others and not header:
            others.append((place, cells))
        elif not header or (
            len(set(texts) - {""}) == 1 and _starts_table(_texts(below), after_gap or gap_below, header, kind)
        ):
            titles.append(place)
        elif not fault:
            count += 1
            gaps += [place] * (after_gap and count > 1)
            yield Entry(place, _record(header, cells))
    if titles:
        warn(f"what stands above a header was left out: {abridged(titles)}.")
    if 0 < len(gaps) < max(count - 1, 2):
        warn(f"the rows after a blank one ({abridged(gaps)}) were read with the columns of the table above them.")


def _starts_table(texts: list[str], after_gap: bool, header: Sequence[str], kind: str) -> bool:
    """With no blank row above it, a row among the records is a header only if it has several of a header's words."""
    names = field_names(texts)
    if (after_gap or not header) and (_is_header(names, kind) or (after_gap and thing_column(texts) is not None)):
        return True
    given = set(names) - {""}
    is_known = len(given) > 2 and all(name in KNOWN_NAMES and len(name) > 1 for name in given)
    return bool(header) and (is_known or len(given.intersection((*_MAIN, *header))) > 1)


def _is_header(names: Sequence[str], kind: str) -> bool:
    """Return whether a row names the fields of a record, or is meant to.

    Beside other columns, one that is called "note" or "text" is only a cell of its row.
    """
    is_notes = _names_fields(names, "note") and set(names) <= _NOTE_COLUMNS
    return is_notes or (kind != "note" and (_names_fields(names, kind) or bool(_fault(names))))


def _names_fields(names: Sequence[str], kind: str) -> bool:
    """For a fact or a note, a name beside a "value" or a "label" is not enough."""
    fields = {KNOWN_NAMES[name] for name in names if name in KNOWN_NAMES}
    if kind == "note" and not {"text", "note", "content", "memory"}.isdisjoint(names) and thing_column(names) is None:
        return True
    is_meant = kind not in ("fact", "note") or "answer" in names or not fields.isdisjoint((*CUES, "sentences"))
    return len(fields) > 1 and not fields.isdisjoint({"answer", "answers"}) and is_meant


def _fault(names: Sequence[str]) -> str | None:
    """Return what is wrong with a row that is meant to name a fact's fields, but does not. None for other rows."""
    fields = {KNOWN_NAMES[name] for name in names if name in KNOWN_NAMES}
    unknown = [name for name in names if name and name not in KNOWN_NAMES]
    needed = [*["answer"] * fields.isdisjoint({"answer", "answers"}), *CUES * fields.isdisjoint((*CUES, "sentences"))]
    for name in unknown if fields else ():
        if close := difflib.get_close_matches(name, needed, 1, 0.8):
            return f"its header has {name!r}, which looks like a slip for {close[0]!r}. Correct it."
    if "answer" in needed and not {"relation", "prompt", "question"}.isdisjoint(names) and len(names) > 1:
        return f"its header has no column 'answer', only {', '.join(map(repr, filter(None, names)))}. Rename one."
    return None


def _are_questions(rows: Sequence[Sequence[str]]) -> bool:
    """Return whether rows are questions with their answers, under a header in any language or under none."""
    return (
        bool(rows)
        and len(rows[0]) == 2
        and all(len(cells) == 2 and cells[0].endswith(QUESTION_MARKS) for cells in rows[1:] or rows)
    )


def _filled(rows: Iterable[Row]) -> Iterator[tuple[str, Sequence[Cell] | BadRecordError, bool]]:
    """The rows that hold something, each with whether a blank one came before it."""
    after_gap = False
    for place, cells in rows:
        if is_filled := isinstance(cells, BadRecordError) or any(map(_is_filled, cells)):
            yield place, cells, after_gap
        after_gap = not is_filled


def _first_texts(rows: Iterable[Row]) -> list[list[str]]:
    return [_texts(cells) for _, cells, _ in itertools.islice(_filled(rows), _TITLE_ROWS)]


def _record(names: Sequence[str], cells: Sequence[Cell] | BadRecordError) -> Record | BadRecordError:
    if isinstance(cells, BadRecordError):
        return cells
    if any(map(_is_filled, cells[len(names) :])):
        hint = 'Name that column, or put a cell that holds the delimiter in "double quotes".'
        return BadRecordError(f"it has more cells than the header has names. {hint}")
    return record_of((name, _value(name, cell)) for name, cell in zip(names, cells, strict=False))


def _relation(label: str, labels: Sequence[str]) -> str:
    """Return a column's name as words: "Start_Year:" and "StartYear" are "Start Year"."""
    words = label if " " in label else re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z]{2})|_", " ", label)
    return " ".join((words.lower() if "".join(labels).isupper() else words).strip(" :").split())


def _is_filled(cell: Cell) -> bool:
    return isinstance(cell, BadRecordError) or bool(cell.strip())


def _texts(cells: Sequence[Cell] | BadRecordError) -> list[str]:
    """Up to the last cell that is filled."""
    texts = (
        [] if isinstance(cells, BadRecordError) else [cell.strip() if isinstance(cell, str) else "0" for cell in cells]
    )
    while texts and not texts[-1]:
        texts.pop()
    return texts


def _value(name: str, cell: Cell) -> object:
    separator = _LIST_SEPARATORS.get(KNOWN_NAMES.get(name, ""))
    if separator is None or isinstance(cell, BadRecordError):
        return cell
    if re.match(r"\s*\[\s*'", cell):
        return BadRecordError(f"{name!r} holds a Python list. Write its items with | between them.")
    with suppress(ValueError, RecursionError):
        if isinstance(listed := json.loads(cell, parse_int=str, parse_float=str), list):
            return listed
    return [item for item in re.split(separator, cell) if item.strip()]
