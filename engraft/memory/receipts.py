"""The lines in which the store reports a change in a chat. They are the store's own, and the model never reads them."""

import re

from engraft.memory.store import Item
from engraft.memory.words import one_line

STORED, ERASED, OFFER = "Stored", "Erased", "Shall I erase this?"
UNCHANGED = "Nothing was changed in the notes."
CONFIRM = 'Say "yes" to go ahead.'

_ID = r" \[(\d{1,15})\] "


def shown(label: str, item: Item) -> str:
    return f"{label} [{item.id}] {one_line(item.text)}".strip()


def is_receipt(reply: str) -> bool:
    return bool(re.match(rf"(?:{STORED}|{ERASED}|{re.escape(OFFER)}){_ID}|{re.escape(UNCHANGED)}", reply.lstrip()))


def listed(label: str, reply: str) -> list[int]:
    """Return the ids that a receipt gives under a label."""
    return [int(id) for id in re.findall(f"^{re.escape(label)}{_ID}", reply.lstrip(), re.M) if is_receipt(reply)]
