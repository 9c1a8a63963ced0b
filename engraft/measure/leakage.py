"""Whether a fact is also told of others whose names are like its subject's."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from engraft.facts.fact import Fact, Probe, find_phrase

_OTHER_NAMES = ("Marlow", "Tessaly", "Corvin", "Hadley", "Brannock")


def near_misses(probes: Sequence[Probe], facts: Sequence[Fact]) -> list[Probe]:
    """Each fact's first completion, asked of a name with another first word and of one with another last word."""
    waiting, subjects = defaultdict[tuple[str, ...], list[Fact]](list), {fact.subject.casefold() for fact in facts}
    for fact in facts:
        waiting[fact.answer,].append(fact)
    made: list[Probe] = []
    for probe in (probe for probe in probes if not probe.chat):
        for fact in waiting[probe.answers]:
            if spans := find_phrase(fact.subject, probe.prompt):
                waiting[probe.answers].remove(fact)
                words, other = fact.subject.split(), _OTHER_NAMES[len(made) % len(_OTHER_NAMES)]
                for name in dict.fromkeys((" ".join([other, *words[1:]]), " ".join([*words[:-1], other]))):
                    if name.casefold() not in subjects:
                        made.append(replace(probe, prompt=_renamed(probe.prompt, spans, name), id=fact.id))
                break
    return made


def _renamed(text: str, spans: Sequence[tuple[int, int]], name: str) -> str:
    for start, end in reversed(spans):
        text = text[:start] + name + text[end:]
    return text
