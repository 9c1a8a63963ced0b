"""Decides whether a continuation or a reply gives the answer."""

from collections.abc import Sequence

from engraft.facts.fact import Fact, Probe, find_phrase


def is_exact(probe: Probe, text: str, facts: Sequence[Fact]) -> bool:
    """A continuation must start with the answer. A reply must hold it, and answer nothing else about the subject."""
    if not probe.chat and len(probe.answers) == 1:
        (answer,) = probe.answers
        text = text.lstrip()
        return text.startswith(answer) and (0, len(answer)) in find_phrase(answer, text)
    return all(find_phrase(answer, text) for answer in probe.answers) and not siblings_in(probe, text, facts)


def siblings_in(probe: Probe, text: str, facts: Sequence[Fact]) -> tuple[str, ...]:
    """The ids of the subject's other facts whose answers the text gives."""
    subjects = {
        fact.subject
        for fact in facts
        if fact.id == probe.id or any(find_phrase(name, probe.prompt) for name in (fact.subject, *fact.aliases))
    }
    # A sibling's answer is no fault inside a wanted one ("Mars" in "Mars Hill"), or where the question itself gave it.
    wanted = [span for answer in probe.answers for span in find_phrase(answer, text)]
    given = (
        fact.id
        for fact in facts
        if fact.subject in subjects and not find_phrase(fact.answer, probe.prompt) and not _asks_for_part(probe, fact)
        for start, end in find_phrase(fact.answer, text)
        if not any(first <= start and end <= last for first, last in wanted)
    )
    return tuple(dict.fromkeys(given))


def _asks_for_part(probe: Probe, fact: Fact) -> bool:
    """Whether the probe asks for its own fact by pieces of the answer, as suits one that is a list of steps."""
    return fact.id == probe.id and all(find_phrase(answer, fact.answer) for answer in probe.answers)
