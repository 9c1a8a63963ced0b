"""Records from rows under a header, and the rows of CSV and TSV text."""

import csv
import itertools
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from engraft.errors import InputError
from engraft.formats.blocks import Warn
from engraft.formats.fields import KNOWN_NAMES, BadRecordError, Cell, Row, field_name, record_of
from engraft.formats.grids import header_height, joined_header
from engraft.formats.headers import (
    WIDE_KINDS,
    header_fault,
    is_row_number,
    looks_like_header,
    names_fields,
    repeats_header,
    thing_column,
)
from engraft.formats.kinds import DELIMITED, HTML, abridged

_TITLE_ROWS = 30
_DELIMITERS = "\t;,|"
_LIST_SEPARATORS = {"aliases": r"[|;\n]", "answers": r"[|;\n]", "sentences": r"[|\n]", "choices": r"[|\n]"}
_ASKS = ("?", "？", "؟")
_NOTE_COLUMNS = {*KNOWN_NAMES, "", "note", "content", "memory", "enabled", "disable"} - {"name", "value", "label"}
_RULE = re.compile(r"\s*:?-+:?(\s+:?-+:?)+\s*")
_NOTHING = ("", "-", "–", "—", "n/a")
_YEAR_AS_FLOAT = re.compile(r"^(\d{4})\.0$")  # as pandas saves a column that has a gap


@dataclass(frozen=True)
class _Header:
    """In a wide table, a row is a thing, which the column `thing` names, and each other column is a relation."""

    place: str
    labels: list[str]
    names: list[str]
    thing: int | None = None
    fault: str | None = None


def table_records(
    rows: Iterable[Row], kind: str, warn: Warn, *, has_header: bool = False
) -> Iterator[tuple[str, object]] | None:
    """Return each record of a table, or what is wrong with it, with its place. None if no header is found.

    A later header starts another table. With `has_header` the first row is the header, whatever its words are.
    """
    filled = _filled(rows)
    first = list(itertools.islice(filled, _TITLE_ROWS))
    texts = [_texts(cells) for _, cells, _ in first]
    width = max(map(len, texts), default=0)
    at = next((at for at, cells in enumerate(texts) if names_fields(_names(cells), kind)), None)
    for above, cells in enumerate(texts[:at]):
        if kind in WIDE_KINDS and len(set(cells) - {""}) > 1 and (has_header or len(cells) > width / 2):
            names = _names(cells)
            is_named = thing_column(names) is not None or header_fault(names)
            if is_named or (at is None and (has_header or looks_like_header(cells, texts[above + 1 :]))):
                at = above
                break
            has_header = False
    if at is None:
        if not _are_questions(texts):
            return None
        warn("its two columns were read as questions and their answers.")
        first[: not texts[0][0].endswith(_ASKS)], at = [(first[0][0], ["question", "answer"], False)], 0
    elif kind in WIDE_KINDS and not names_fields(_names(texts[at]), kind):
        at -= bool(at and header_height(texts[at - 1 :]) > 1)
        height = header_height(texts[at:])
        first[at : at + height] = [(first[at][0], joined_header(texts[at : at + height]), False)]
    if titles := [place for place, _, _ in first[:at]]:
        warn(f"what stands above its header was left out: {abridged(titles)}.")
    return _records(itertools.chain(first[at:], filled), [_texts(cells) for _, cells, _ in first[at + 1 :]], kind, warn)


def has_field_header(rows: Iterable[Row], kind: str) -> bool:
    """Return whether a table's header names the fields of a record, or is meant to."""
    first = [_texts(cells) for _, cells, _ in itertools.islice(_filled(rows), _TITLE_ROWS)]
    headers = list(map(_names, first))
    if kind == "note":  # beside other columns, one called "note" or "text" is only a cell of its row
        return any(names_fields(names, kind) and set(names) <= _NOTE_COLUMNS for names in headers) or _are_questions(
            first
        )
    return any(names_fields(names, kind) or header_fault(names) for names in headers) or _are_questions(first)


def no_header(path: Path, kind: str) -> InputError:
    if kind not in WIDE_KINDS:
        return InputError(f"{path} has no header row that engraft knows. Add one, such as prompt and answer.")
    return InputError(
        f"{path} looks like a table, but has no header row that engraft knows. Add one: subject, relation and answer "
        "if each row is a fact, or name and the names of the other columns if each row is a thing."
    )


def text_rows(text: str, kind: str) -> Iterator[Row]:
    """Return the rows of CSV or TSV text, whose delimiter is the one that fits."""
    delimiter = _delimiter(text, kind)
    # Spreadsheets quote the cells of a TSV, and scripts leave quotes as they are.
    quoting = delimiter != "\t" or not any(isinstance(cells, BadRecordError) for _, cells in delimited_rows(text, "\t"))
    return (row for row in delimited_rows(text, delimiter, quoting) if _texts(row[1])[:1] != ["sep="])


def is_anki(text: str) -> bool:
    return bool(re.match(r"\n*#(separator|html|columns|\w+ column):", text))


def is_delimited(text: str, path: Path) -> bool:
    """Return whether a text is delimited rows, by its name or its start. A table in Markdown is part of a document."""
    if path.suffix.lower() in (*DELIMITED, *HTML, ".rst") or re.search(r"(?m)^\|? *:?-+:? *\|", text := text[:20_000]):
        return path.suffix.lower() in DELIMITED
    delimiter = _delimiter(text, "fact")
    rows = [_texts(cells) for _, cells, _ in itertools.islice(_filled(delimited_rows(text, delimiter)), _TITLE_ROWS)]
    if any(names_fields(_names(cells), "fact") for cells in rows) or (delimiter == "\t" and _are_questions(rows)):
        return True
    is_even = len(rows) > 1 and len(rows[0]) > 1 and all(len(cells) == len(rows[0]) for cells in rows[:-1] or rows)
    return is_even and (
        delimiter == "\t" or thing_column(_names(rows[0])) is not None or bool(header_fault(_names(rows[0])))
    )


def _are_questions(rows: Sequence[Sequence[str]]) -> bool:
    """Return whether rows are questions with their answers, under a header in any language or under none."""
    return (
        bool(rows)
        and len(rows[0]) == 2
        and all(len(cells) == 2 and cells[0].endswith(_ASKS) for cells in rows[1:] or rows)
    )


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
        rows = [
            _texts(cells)
            for _, cells, _ in itertools.islice(_filled(delimited_rows(text[:1_000_000], delimiter)), _TITLE_ROWS)
        ]
        headers, widths = list(map(_names, rows)), [len(cells) for cells in rows if len(cells) > 1]
        is_wide = any(thing_column(names) is not None for names in headers)
        return any(names_fields(names, kind) for names in headers), is_wide, max(map(widths.count, widths), default=0)

    return max(_DELIMITERS, key=fitness)


def _filled(rows: Iterable[Row]) -> Iterator[tuple[str, Sequence[Cell] | BadRecordError, bool]]:
    """The rows that hold something, each with whether a blank one came before it."""
    after_gap = False
    for place, cells in rows:
        if is_filled := isinstance(cells, BadRecordError) or any(map(_is_filled, cells)):
            yield place, cells, after_gap
        after_gap = not is_filled


def _records(
    rows: Iterator[tuple[str, Sequence[Cell] | BadRecordError, bool]],
    sample: Sequence[Sequence[str]],
    kind: str,
    warn: Warn,
) -> Iterator[tuple[str, object]]:
    header, count, gaps = None, 0, []
    for (place, cells, after_gap), (_, below, gap_below) in itertools.pairwise(
        itertools.chain(rows, [("", [], False)])
    ):
        texts = _texts(cells)
        if isinstance(cells, BadRecordError):
            yield place, cells
        elif header is None or _starts_table(texts, after_gap, header):
            if header is None or _names(texts) != header.names:
                header = _header(place, texts, sample if header is None else (), kind, warn)
                if header.fault:
                    yield place, BadRecordError(header.fault)
        elif len(set(texts) - {""}) == 1 and _starts_table(_texts(below), after_gap or gap_below, header):
            warn(f"{place} was left out, as the title of the table below it.")
        elif not header.fault:
            count += 1
            gaps += [place] * (after_gap and count > 1)
            yield from _row_records(place, cells, header, warn)
    if 0 < len(gaps) < max(count - 1, 2):
        warn(f"the rows after a blank one ({abridged(gaps)}) were read with the columns of the table above them.")


def _starts_table(texts: list[str], after_gap: bool, header: _Header) -> bool:
    names = _names(texts)
    if repeats_header(names, header.names) or not after_gap:
        return repeats_header(names, header.names)
    is_wider = len(names) > len(header.names) and header.thing is not None and not re.search(r"\d", "".join(texts))
    return is_wider or names_fields(names, "fact") or thing_column(names) is not None


def _header(place: str, labels: list[str], sample: Sequence[Sequence[str]], kind: str, warn: Warn) -> _Header:
    names = _names(labels)
    fault = header_fault(names) if kind in WIDE_KINDS or not names_fields(names, kind) else None
    if names_fields(names, kind) or fault or kind not in WIDE_KINDS:
        return _Header(place, labels, names, fault=fault)
    if (thing := thing_column(names)) is None:
        named = [at for at, name in enumerate(names) if not is_row_number(name)]
        # The first column that tells the rows apart. That of a grid may have no name.
        columns = {at: [cells[at] for cells in sample if at < len(cells)] for at in range(len(names))}
        distinct = (
            at for at, cells in columns.items() if len(set(cells)) == len(cells) and not all(map(str.isdecimal, cells))
        )
        thing = next((at for at in distinct if at in named or not at), named[0] if named else 0)
    if kind == "fact":
        warn(f"each row under {place} was read as a thing that {labels[thing]!r} names, with a fact in each cell.")
    if numbers := [repr(label) for label, name in zip(labels, names, strict=False) if name and is_row_number(name)]:
        warn(f"the column {abridged(numbers)} was left out, as it numbers the rows.")
    return _Header(place, [label.lower() for label in labels] if "".join(labels).isupper() else labels, names, thing)


def _row_records(place: str, cells: Sequence[Cell], header: _Header, warn: Warn) -> Iterator[tuple[str, object]]:
    names = header.names
    if any(map(_is_filled, cells[len(names) :])):
        yield (
            place,
            BadRecordError(
                "it has more cells than the header has names. Name that column, or put a cell that holds the delimiter "
                'in "double quotes".'
            ),
        )
        return
    row = list(zip(header.labels, names, cells, strict=False))
    if header.thing is None:
        yield place, record_of((name, _value(name, cell)) for _, name, cell in row)
        return
    naming = [header.thing]
    if names[header.thing] == "first_name":
        naming += [at for at, name in enumerate(names) if name in ("last_name", "surname")]
    parts = [cells[at] if at < len(cells) else "" for at in naming]
    subject = " ".join(" ".join(map(str, parts)).split())
    faults = [part for part in parts if isinstance(part, BadRecordError)]
    if faults or not subject:
        yield (
            place,
            faults[0] if faults else BadRecordError(f"its {header.labels[header.thing]!r} is empty. Fill it in."),
        )
        return
    aliases = {name: _value(name, cell) for _, name, cell in row if KNOWN_NAMES.get(name) == "aliases"}
    for at, (label, name, cell) in enumerate(row):
        if at in naming or KNOWN_NAMES.get(name) == "aliases" or str(cell).strip().lower() in _NOTHING:
            continue
        if isinstance(cell, BadRecordError):
            yield place, cell
        elif not is_row_number(name):
            value = _YEAR_AS_FLOAT.sub(r"\1", cell.strip()) if "year" in name.split("_") else cell
            yield place, {"subject": subject, "relation": _relation(label), "answer": " ".join(value.split())} | aliases
        elif not name and not cell.strip().isdecimal():
            warn(f"{place}: {cell!r} was left out, since its column has no name.")


def _relation(label: str) -> str:
    """Return a column's name as words: "Start_Year:" and "StartYear" are "Start Year"."""
    return " ".join(
        (label if " " in label else re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z]{2})|_", " ", label)).strip(" :").split()
    )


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


def _names(texts: Sequence[str]) -> list[str]:
    return [field_name(text) if len(text) < 100 else "0" for text in texts]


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
