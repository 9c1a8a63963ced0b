"""What became of each fact between two lists of them."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from engraft.facts.fact import Fact, replace_phrase


@dataclass(frozen=True)
class Changes:
    """`changed` and `kept` hold (old, new) pairs. A kept fact differs at most in its id."""

    added: tuple[Fact, ...] = ()
    changed: tuple[tuple[Fact, Fact], ...] = ()
    deleted: tuple[Fact, ...] = ()
    kept: tuple[tuple[Fact, Fact], ...] = ()


def topic(fact: Fact) -> tuple[str, str]:
    """The subject, and what is asked about it. A fact keeps its topic when its answer is corrected."""
    holds_answer = not (fact.relation or fact.prompt or fact.question or fact.is_passage)
    cue = replace_phrase(fact.cue, fact.answer, "___") if holds_answer else fact.cue
    return fact.subject.casefold(), cue.casefold()


def compare_facts(old: Sequence[Fact], new: Sequence[Fact]) -> Changes:
    """Facts are paired by their content, then by their topic, and then by their id within a subject, so that
    renumbering a file changes nothing. Passages that are left are paired by their place."""
    left, right = list(old), list(new)

    def pair(by: Callable[[Fact], Hashable]) -> list[tuple[Fact, Fact]]:
        if not (left and right):
            return []
        waiting = defaultdict(list)
        for fact in reversed(left):
            waiting[by(fact)].append(fact)
        pairs = [(waiting[by(fact)].pop(), fact) for fact in right if waiting[by(fact)]]
        for side, taken in ((left, {pair[0] for pair in pairs}), (right, {pair[1] for pair in pairs})):
            side[:] = [fact for fact in side if fact not in taken]
        return pairs

    kept = pair(lambda fact: fact) + pair(lambda fact: replace(fact, id=""))
    changed = pair(topic) + pair(lambda fact: (fact.id, fact.subject))
    changed += pair(lambda fact: (fact.subject, fact.source) if fact.is_passage else fact)
    return Changes(tuple(right), tuple(changed), tuple(left), tuple(kept))


def overwrites(old: Fact, new: Fact) -> bool:
    """Whether training `new` reaches all that `old` taught, so that `old` need not be erased first."""
    return old.subject == new.subject and set(old.aliases) <= set(new.aliases) and _topics(old) <= _topics(new)


def contradictions(first: Sequence[Fact], second: Sequence[Fact]) -> list[tuple[Fact, Fact]]:
    """The pairs, one fact from each list, that give different answers to the same thing."""
    return [(old, new) for old, new in _about_the_same(first, second) if old.answer.casefold() != new.answer.casefold()]


def superseding(old: Sequence[Fact], new: Sequence[Fact]) -> tuple[list[Fact], list[Fact]]:
    """Return the old facts that stay, and those that the new ones change.

    A fact is changed by one with its id or about the same thing, and a passage by a new edition of its document.
    """
    ids, same, revised = {fact.id for fact in new}, set(new), _revised_documents(old, new)
    gone = {fact for fact in old if fact.id in ids or document_of(fact) in revised}
    gone |= {fact for fact, _ in _about_the_same(old, new)}
    return [fact for fact in old if fact not in gone], [fact for fact in old if fact in gone and fact not in same]


def document_of(fact: Fact) -> str | None:
    """Return the name of the document that a passage comes from."""
    if not (fact.is_passage and fact.source):
        return None
    named = re.match(r"(.*?\.\w+), ", fact.source)  # a file's name, and a place in it, may each hold a comma
    return named[1] if named else fact.source.partition(", ")[0]


def _revised_documents(old: Sequence[Fact], new: Sequence[Fact]) -> set[str]:
    """A name alone does not make a new edition, as unrelated files share names. Half of the wording must stay too."""

    def wording(facts: Sequence[Fact]) -> dict[str, set[tuple[str, str]]]:
        pairs = defaultdict[str, set[tuple[str, str]]](set)
        for fact in facts:
            if name := document_of(fact):
                pairs[name].update(pairwise(fact.answer.split()))
        return pairs

    was, now = wording(old), wording(new)
    return {name for name in was.keys() & now.keys() if 2 * len(was[name] & now[name]) >= len(was[name]) > 0}


def _about_the_same(first: Sequence[Fact], second: Sequence[Fact]) -> list[tuple[Fact, Fact]]:
    """The pairs that share a wording. Where both name their relation, that decides."""
    by_topic = defaultdict(list)
    for fact in first:
        for shared in _topics(fact):
            by_topic[shared].append(fact)
    pairs = dict.fromkeys((old, new) for new in second for shared in sorted(_topics(new)) for old in by_topic[shared])
    return [(old, new) for old, new in pairs if not (old.relation and new.relation) or topic(old) == topic(new)]


def _topics(fact: Fact) -> set[tuple[str, str]]:
    """The topic of each of its wordings alone."""
    bare = Fact(fact.id, fact.subject, fact.answer)
    cues = [replace(bare, relation=cue) for cue in (fact.relation, fact.prompt, fact.question) if cue]
    return set(map(topic, cues + [replace(bare, statement=s) for s in (fact.statement, *fact.sentences) if s]))
