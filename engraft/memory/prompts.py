"""Puts recalled items into a prompt, for a model that has no reader."""

import re
from collections.abc import Sequence

from engraft.memory.phrases import is_question, telling
from engraft.memory.questions import is_task
from engraft.memory.reader.candidates import NO_ANSWER
from engraft.memory.store import Item

_FOR_A_QUESTION = f"Answer from the notes in a few words. If they do not say, reply: {NO_ANSWER}\n"


def question_with_notes(question: str, items: Sequence[Item]) -> str:
    return _after_notes(items, _FOR_A_QUESTION + question)


def message_with_notes(message: str, items: Sequence[Item]) -> tuple[str, tuple[Item, ...]]:
    """Word a chat's message, and return the items that it shows.

    Only a question that touches the user or an item is held to the items. Anything else is shown those that share a
    word with it, so that a greeting stays a greeting.
    """
    sharing = tuple(item for item in items if telling(item.text) & telling(message))
    is_own = sharing or re.search(r"\b(?:my|our|I|we)\b", message, re.I)
    if items and is_own and is_question(message) and not is_task(message):
        return question_with_notes(message, items), tuple(items)
    return (_after_notes(sharing, message) if sharing else message), sharing


def _after_notes(items: Sequence[Item], text: str) -> str:
    return "Notes:\n" + "".join(f"- {item.text}\n" for item in items) + f"\n{text}"
