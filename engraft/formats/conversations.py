"""Conversations that test an overlay, and the files that hold them."""

import re
import unicodedata
from dataclasses import dataclass
from pathlib import Path

from engraft.files import PathLike
from engraft.formats.fields import BadRecordError, Record, field_name, text_field
from engraft.formats.records import read_records
from engraft.formats.text import read_text
from engraft.progress import Progress, silent

KINDS = ("aside", "task", "moving-on", "unwritten", "yes-no", "follow-up", "prose", "reverse", "name-form", "system")
NEED_FLAGS = re.IGNORECASE | re.DOTALL
MAX_CONVERSATION_LENGTH = 20_000  # characters

Message = tuple[str, str]  # a role and its text

_MESSAGE = '{"role": "user", "content": "..."}'


@dataclass(frozen=True)
class Conversation:
    """Messages that end with the user's, and the regular expressions that the reply must match."""

    kind: str
    messages: tuple[Message, ...]
    need: tuple[str, ...] = ()

    def as_record(self) -> Record:
        """Return it as a line of a conversations file holds it."""
        messages = [{"role": role, "content": text} for role, text in self.messages]
        return {"kind": self.kind, "messages": messages, "need": list(self.need)}


def read_conversations(path: PathLike, *, progress: Progress = silent) -> list[Conversation]:
    """Return the conversations in a JSON file.

    Raises InputError, naming every bad line, if one is malformed or a `need` is no regular expression.
    """
    text = read_text(Path(path), progress) + "\n"  # JSON whatever the file's name, since a table cannot hold messages
    return read_records(Path(path), "conversation", lambda record, _: _conversation(record), progress, json=text)


def _conversation(record: Record) -> Conversation:
    for value in record.values():
        if isinstance(value, BadRecordError):
            raise value
    messages = _messages(record.get("messages"))
    if not (typed := text_field(record, "kind")):
        raise BadRecordError(f'it has no "kind". Add one of {", ".join(KINDS)}, or a name of your own.')
    kind = spelt if (spelt := field_name(typed).replace("_", "-")) in KINDS else typed
    need = record.get("need")
    if need is None and kind != "unwritten":
        raise BadRecordError('it has no "need". List the patterns that a good reply matches, or give [] for none.')
    patterns = [] if need is None else need if isinstance(need, list) else [need]
    return Conversation(kind, messages, tuple(map(_pattern, patterns)))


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


def _pattern(given: object) -> str:
    if not isinstance(given, str) or not given:
        raise BadRecordError('"need" must be a list of regular expressions, each in double quotes and none empty.')
    if "\b" in given:
        raise BadRecordError(f"the need {given!r} holds a backspace. In JSON a word boundary is written \\\\b.")
    pattern = _text(given, '"need"')
    try:
        re.compile(pattern, NEED_FLAGS)
    except (re.error, OverflowError, RecursionError) as error:
        cure = "Correct it, or put \\\\ before a sign that stands for itself."
        raise BadRecordError(f"the need {given!r} is no regular expression ({error}). {cure}") from error
    return pattern


def _text(text: str, place: str) -> str:
    if re.search(r"[\0\ud800-\udfff]", text):
        raise BadRecordError(f"{place} holds a character that is not text. Remove its \\u escape.")
    return unicodedata.normalize("NFC", text)
