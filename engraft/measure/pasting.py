"""An overlay's rival: the same facts, pasted into the prompt."""

from collections.abc import Iterable, Sequence

from engraft.facts.fact import find_phrase
from engraft.formats.conversations import Message
from engraft.measure.subjects import Subjects, stated


def with_facts_pasted(messages: Sequence[Message], subjects: Subjects) -> tuple[Message, ...]:
    """Return the messages with the notes on what the user brings up at the end of the system prompt."""
    if not (notes := notes_for((text for role, text in messages if role == "user"), subjects)):
        return tuple(messages)
    system = messages[0][1] if messages[0][0] == "system" else "You are a helpful assistant."
    turns = [message for message in messages if message[0] != "system"]
    return (("system", f"{system}\n\nFacts you know:\n{notes}"), *turns)


def notes_for(texts: Iterable[str], subjects: Subjects) -> str:
    """Return a line for each subject that the texts name, with its aliases and all of its facts.

    A text that names no subject brings up those whose answers it holds, so that reverse questions are served too.
    """
    about = dict.fromkeys(found for text in texts for found in subjects.named_in(text) or _answering(text, subjects))
    return "\n".join(_notes(subject, subjects) for subject in about)


def _answering(text: str, subjects: Subjects) -> list[str]:
    return [subject for subject, own in subjects.facts.items() if any(find_phrase(fact.answer, text) for fact in own)]


def _notes(subject: str, subjects: Subjects) -> str:
    aliases = [f"{subject} is also known as {alias}." for alias in subjects.names[subject][1:]]
    return " ".join([*aliases, *map(stated, subjects.facts[subject])])
