"""An overlay's rival: the same facts, pasted into the prompt."""

from collections.abc import Sequence

from engraft.facts.fact import find_phrase
from engraft.formats.conversations import Message
from engraft.measure.subjects import Subjects, stated


def with_facts_pasted(messages: Sequence[Message], subjects: Subjects) -> tuple[Message, ...]:
    """Return the messages with each subject's facts above the user's message that first brings it up.

    A message that names no subject brings up those whose answers it holds, so that reverse questions are served too.
    """
    pasted, shown = set[str](), []
    for role, text in messages:
        about = (subjects.named_in(text) or _answering(text, subjects)) if role == "user" else []
        notes = [line for subject in about if subject not in pasted for line in _notes(subject, subjects)]
        pasted.update(about)
        shown.append((role, f"{' '.join(notes)}\n\n{text}" if notes else text))
    return tuple(shown)


def _answering(text: str, subjects: Subjects) -> list[str]:
    return [subject for subject, own in subjects.facts.items() if any(find_phrase(fact.answer, text) for fact in own)]


def _notes(subject: str, subjects: Subjects) -> list[str]:
    aliases = [f"{subject} is also known as {alias}." for alias in subjects.names[subject][1:]]
    return [*aliases, *map(stated, subjects.facts[subject])]
