"""Conversations that test an overlay, and the files that hold them."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from engraft.errors import InputError
from engraft.files import PathLike
from engraft.formats.blocks import warning_on
from engraft.formats.fields import BadRecordError, Record, field_name, parse_records, text_field
from engraft.formats.json_records import json_records
from engraft.formats.text import read_text
from engraft.progress import Progress, silent

KINDS = (
    *("yes-no", "infer", "use", "form", "language", "join", "correction"),  # a fact must be put to use
    *("follow-up", "prose", "reverse", "name-form", "system"),  # it must be given
    *("shared-words", "aside", "task", "moving-on", "unwritten"),  # it must stay out
)
NEED_FLAGS = re.IGNORECASE | re.DOTALL
MAX_CONVERSATION_LENGTH = 20_000  # characters

Message = tuple[str, str]  # a role and its text

_MESSAGE = '{"role": "user", "content": "..."}'


@dataclass(frozen=True)
class Conversation:
    """Messages that end with the user's, and regular expressions that the reply must match and must `avoid`."""

    kind: str
    messages: tuple[Message, ...]
    need: tuple[str, ...] = ()
    avoid: tuple[str, ...] = ()

    def as_record(self) -> Record:
        """Return it as a line of a conversations file holds it."""
        patterns = {"need": list(self.need), "avoid": list(self.avoid)}
        return {"kind": self.kind, "messages": message_records(self.messages), **patterns}


def message_records(messages: Iterable[Message]) -> list[dict[str, str]]:
    """Return the messages as a chat request holds them."""
    return [{"role": role, "content": text} for role, text in messages]


def read_conversations(path: PathLike, *, progress: Progress = silent) -> list[Conversation]:
    """Return the conversations in a JSON file.

    Raises InputError, naming every bad line, if one is malformed or a pattern is no regular expression.
    """
    entries = json_records(read_text(path := Path(path), progress), warning_on(path, progress))  # whatever its name
    if not (found := parse_records(entries, path, "conversation", lambda record, _: _conversation(record))):
        raise InputError(f"{path} holds no conversation. Write one on each line.")
    return found


def _conversation(record: Record) -> Conversation:
    for value in record.values():
        if isinstance(value, BadRecordError):
            raise value
    messages = _messages(record.get("messages"))
    if not (typed := text_field(record, "kind")):
        raise BadRecordError('it has no "kind". Add a name under which to count it, such as "follow-up".')
    kind = spelt if (spelt := field_name(typed).replace("_", "-")) in KINDS else typed
    if record.get("need") is None and kind != "unwritten":
        raise BadRecordError('it has no "need". List the patterns that a good reply matches, or give [] for none.')
    return Conversation(kind, messages, _patterns(record, "need"), _patterns(record, "avoid"))


def _messages(given: object) -> tuple[Message, ...]:
    if not isinstance(given, list) or not given or not all(isinstance(message, dict) for message in given):
        raise BadRecordError(f'"messages" must be a list such as [{_MESSAGE}].')
    messages = []
    for number, message in enumerate(given, 1):
        role, text = (text_field(message, "role") or "").lower(), message.get("content")
        if role not in ("user", "assistant") and (role, number) != ("system", 1):
            raise BadRecordError(f'message {number} has the role {role!r}. Use "user", "assistant", or "system" first.')
        if not isinstance(text, str) or not text.strip():
            raise BadRecordError(f'message {number} has no text as its "content". Write it as {_MESSAGE}.')
        messages.append((role, _text(text, f"message {number}")))
    if messages[-1][0] != "user":
        raise BadRecordError('the last message must be the user\'s. Remove the reply, and put what it holds in "need".')
    if sum(len(text) for _, text in messages) > MAX_CONVERSATION_LENGTH:
        raise BadRecordError(f"its messages are longer than {MAX_CONVERSATION_LENGTH:,} characters. Shorten them.")
    return tuple(messages)


def _patterns(record: Record, key: str) -> tuple[str, ...]:
    given = record.get(key)
    return tuple(_pattern(one, key) for one in ([] if given is None else given if isinstance(given, list) else [given]))


def _pattern(given: object, key: str) -> str:
    if not isinstance(given, str) or not given:
        raise BadRecordError(f'"{key}" must be a list of regular expressions, each in double quotes and none empty.')
    if "\b" in given:
        raise BadRecordError(f"the {key} {given!r} holds a backspace. In JSON a word boundary is written \\\\b.")
    pattern = _text(given, f'"{key}"')
    try:
        re.compile(pattern, NEED_FLAGS)
    except (re.error, OverflowError, RecursionError) as error:
        hint = "Correct it, or put \\\\ before a sign that stands for itself."
        raise BadRecordError(f"the {key} {given!r} is no regular expression ({error}). {hint}") from error
    return pattern


def _text(text: str, place: str) -> str:
    if re.search(r"[\0\ud800-\udfff]", text):
        raise BadRecordError(f"{place} holds a character that is not text. Remove its \\u escape.")
    return unicodedata.normalize("NFC", text)
