"""JSON records, one to a line or in an array."""

import json
import re
from collections.abc import Iterator

from engraft.formats.blocks import Warn
from engraft.formats.fields import BadRecordError, Entry, field_name, record_of
from engraft.formats.kinds import abridged

MAX_RECORD_LENGTH = 1_000_000  # characters
MAX_NESTING = 64

_BETWEEN = re.compile(r"(?:[\s,\ufeff]+|(?:#|//|```).*)*+")
_WRAPPERS = ("facts", "probes", "data", "items", "records", "results", "memories", "notes", "examples", "rows")
_FIRST_KEY, _NEXT_KEY = (re.compile(rf'\s*{mark}\s*"((?:[^"\\]|\\.)*)"\s*:\s*') for mark in (r"\{", ","))
_CLOSE = re.compile(r"[\s,]*\}[\s`]*\Z")
_ARRAY = re.compile(r'\s*(\{\s*"(?:facts|probes|data|items|records)"\s*:\s*)?\[(?=\s*[{\]])', re.IGNORECASE)
_NEXT_RECORD = re.compile(r"\n[ \t]*\{")
# Numbers stay as they were typed: 1.50 is not 1.5. NaN is how pandas saves an empty cell.
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None, object_pairs_hook=record_of)
_TOO_DEEP = f"it is nested too deeply, more than {MAX_NESTING} levels. Keep to the fields of a fact."


def json_records(text: str, warn: Warn) -> Iterator[Entry]:
    """Yield each value, or what is wrong with it, with its line. After a fault it goes on at the next "{" line."""
    at, line, counted, closing = _skip(text, 0), 1, 0, ""
    if opened := _ARRAY.match(text, at):
        at, closing = opened.end(), r"\]\s*\}[\s`]*\Z" if opened[1] else r"\][\s`]*\Z"
    if (not opened or opened[1]) and (wrapped := _wrapped_list(text, _skip(text, 0), warn)):
        at, text, closing = wrapped[0] + 1, text[: wrapped[1] - 1], ""
    end = re.compile(closing or r"\Z")
    value: object = None
    while not end.match(text, at := _skip(text, at)):
        line, counted = line + text.count("\n", counted, at), at
        if at == len(text):
            if not isinstance(value, BadRecordError):
                yield Entry(
                    f"line {line}", BadRecordError("the list is not closed, so it may be cut short. End it with ].")
                )
            return
        value, at = _record(text, at)
        yield Entry(f"line {line}", value)


def _wrapped_list(text: str, at: int, warn: Warn) -> tuple[int, int] | None:
    """Return where the list of records starts and ends, if the text is one object that holds it beside other keys."""
    spans: dict[str, tuple[int, int]] = {}
    try:
        while found := (_NEXT_KEY if spans else _FIRST_KEY).match(text, at):
            at = _DECODER.raw_decode(text, found.end())[1]
            spans[field_name(found[1])] = found.end(), at
    except (json.JSONDecodeError, RecursionError):
        return None
    lists = [key for key in _WRAPPERS if key in spans and re.match(r"\[\s*[{\]]", text[spans[key][0] :][:1000])]
    if not lists or "answer" in spans or not _CLOSE.match(text, at):
        return None
    if others := [repr(key) for key in spans if key != lists[0]]:
        warn(f"the records are those under {lists[0]!r}. What it holds under {abridged(others)} was left out.")
    return spans[lists[0]]


def _record(text: str, start: int) -> tuple[object, int]:
    try:
        value, end = _DECODER.raw_decode(text, start)
    except (json.JSONDecodeError, RecursionError) as error:
        problem, following = _TOO_DEEP, _NEXT_RECORD.search(text, start)
        if isinstance(error, json.JSONDecodeError):
            hint = 'Write one object on each line, with straight "double quotes" and no comma before the }.'
            problem = f"not valid JSON ({error.msg.removesuffix(' at')}). {hint}"
            if _is_cut_short(text[start : following.start() if following else None].rstrip()):
                problem = "it ends before its closing }, so it was cut short. Complete it, or save the file again."
        return BadRecordError(problem), following.start() if following else len(text)
    if end - start > MAX_RECORD_LENGTH:
        return BadRecordError(f"it is longer than {MAX_RECORD_LENGTH:,} characters. Split it."), end
    return BadRecordError(_TOO_DEEP) if _depth(value) > MAX_NESTING else value, end


def _is_cut_short(record: str) -> bool:
    """Return whether a text is valid JSON as far as it goes."""
    try:
        _DECODER.decode(record)
    except json.JSONDecodeError as error:
        return error.msg.startswith("Unterminated") or bool(re.fullmatch(r"[\w.+-]*", record[error.pos :]))
    except RecursionError:
        pass
    return False


def _depth(value: object) -> int:
    depth, level = 0, [value]
    while level := [item for item in level if isinstance(item, dict | list)]:
        level = [inner for item in level for inner in (item.values() if isinstance(item, dict) else item)]
        depth += 1
    return depth


def _skip(text: str, at: int) -> int:
    between = _BETWEEN.match(text, at)
    return between.end() if between else at
