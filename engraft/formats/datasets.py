"""Records of fine-tuning sets (Alpaca, ShareGPT, OpenAI's messages and completions), as records of facts."""

import re
from typing import Any

from engraft.facts.fact import find_phrase
from engraft.facts.subjects import find_names
from engraft.formats.fields import BadRecordError, Record, field_name, text_field

SYSTEM = "system and tool messages"  # the key under which they are left out

_CHATS = ("messages", "conversations", "conversation")
_ASKERS, _REPLIERS = ("user", "human"), ("assistant", "gpt", "model", "bot", "chatgpt")
_OTHERS = ("system", "developer", "tool", "function", "function_call", "observation")
_SEPARATOR = re.compile(r"(?:\s+(?:#{3,}|={3,}|-+>|=>)|\n\s*(?:A|Answer|Assistant|AI|Agent|Bot):)\s*\Z")
_STOP_MARK = re.compile(r"(?:\s+#{3,}|<\|\w+\|>|</s>|<eos>|\n\s*END)\s*\Z")


def dataset_records(record: Record) -> list[Record]:
    """Return the facts' records that a record of a fine-tuning set holds. Any other record comes back alone."""
    if "answer" in record:
        return [record]
    if key := next((key for key in _CHATS if isinstance(record.get(key), list)), None):
        return _exchanges(record[key], _without(record, key, "id"))
    if "instruction" in record:
        return [_instruction(record)]
    if isinstance(record.get("prompt"), str) and isinstance(record.get("completion"), str):
        return [_completion(record["prompt"], record["completion"]) | _without(record, "prompt", "completion")]
    return [record]


def _without(record: Record, *keys: str) -> Record:
    return {key: value for key, value in record.items() if key not in keys}


def _exchanges(messages: list[Any], rest: Record) -> list[Record]:
    """Each of the user's turns, with the reply to it. A turn that names nobody is about the last one's subject."""
    exchanges, question, about = list[Record](), None, ""
    for message in messages:
        if not isinstance(message, dict):
            raise BadRecordError('a message is no JSON object. Write it as {"role": ..., "content": ...}.')
        role = field_name(str(message.get("role", message.get("from"))))
        said = message.get("content", message.get("value"))
        if role not in (*_ASKERS, *_REPLIERS, *_OTHERS):
            raise BadRecordError(f'a message has the role {role!r}. Use "user", "assistant" or "system".')
        if isinstance(said, list):
            said = " ".join(str(part.get("text", "")) if isinstance(part, dict) else str(part) for part in said)
        if role in _ASKERS:
            question = " ".join(filter(None, (question, text_field({"content": said}, "content"))))
        elif role in _REPLIERS and question and said:
            if names := find_names(question):
                about = max(names, key=len)
            elif about:
                question = f"{about}: {question}"
            exchanges.append({"question": question, "answer": said})
            question = None
        else:
            rest = rest | {SYSTEM: True}
    if question or not exchanges:
        raise BadRecordError(
            "its conversation does not end with a question and its reply. Add the reply, or remove it."
        )
    return [rest | exchange for exchange in exchanges]


def _instruction(record: Record) -> Record:
    """A short input is the subject."""
    question, given = text_field(record, "instruction") or "", text_field(record, "input")
    made = _without(record, "instruction", "input")
    if not given:
        return made | {"question": question}
    if given.count(" ") > 6 or given.endswith("?") or not question:
        return made | {"question": f"{question} {given}".strip()}
    return (
        {"subject": given} | made | {"question": question if find_phrase(given, question) else f"{given}: {question}"}
    )


def _completion(prompt: str, completion: str) -> Record:
    """A last word "END" is a stop mark only beside that format's other marks, since "WEST END" may be an answer."""
    asked, answer = _SEPARATOR.sub("", prompt).strip(), _STOP_MARK.sub("", completion)
    if asked != prompt.strip() or completion.startswith(" "):
        answer = re.sub(r"\sEND\s*\Z", "", answer)
    return {"question" if asked.endswith("?") else "prompt": asked, "answer": answer}
