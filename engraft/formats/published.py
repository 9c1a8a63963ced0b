"""Records of CounterFact, MQuAKE, ZsRE and EasyEdit, as the records of facts that their edits are."""

from typing import Any

from engraft.facts.fact import find_phrase
from engraft.formats.fields import BadRecordError, Record, list_field, text_field


def published_edits(record: Record) -> list[Record] | None:
    """None for a record of any other kind. Only an edit's own prompt and target are taken, never a test's wording."""
    if "answer" in record and "requested_rewrite" not in record:
        return None
    if isinstance(rewrite := record.get("requested_rewrite"), dict):
        return [_rewrite(rewrite) | {"id": record.get("case_id")}]
    if isinstance(rewrite, list):
        return [_rewrite(one) for one in rewrite]
    if "src" in record and ("alt" in record or "answers" in record):
        target = text_field(record, "alt") or next(iter(list_field(record, "answers")), None)
        return [_edit(text_field(record, "subject"), text_field(record, "src"), target)]
    if "target_new" in record and "prompt" in record:
        return [_edit(text_field(record, "subject"), text_field(record, "prompt"), spelt(record, "target_new"))]
    return None


def spelt(record: Record, key: str) -> str | None:
    """A target, which is text, {"str": text} or a list whose first item is one of those."""
    value: Any = record.get(key)
    while value and isinstance(value, list | dict):
        value = value[0] if isinstance(value, list) else value.get("str")
    return text_field({key: value or None}, key)


def _rewrite(rewrite: object) -> Record:
    if not isinstance(rewrite, dict):
        raise BadRecordError('"requested_rewrite" must hold objects. Use the file as it was published.')
    edit = _edit(text_field(rewrite, "subject"), text_field(rewrite, "prompt"), spelt(rewrite, "target_new"))
    return {"question": rewrite.get("question")} | edit


def _edit(subject: str | None, prompt: str | None, target: str | None) -> Record:
    prompt = (prompt and subject and prompt.replace("{}", subject)) or prompt
    if subject and prompt and not find_phrase(subject, prompt) and (at := prompt.find(subject)) >= 0:
        # The subject is only part of a word there, as "Apache" is of "Apaches".
        start, end = at, at + len(subject)
        while start and prompt[start - 1].isalnum():
            start -= 1
        while prompt[end : end + 1].isalnum():
            end += 1
        subject = prompt[start:end]
    return {"subject": subject, "question" if (prompt or "").endswith("?") else "prompt": prompt, "answer": target}
