"""Finds the common relations whose wordings ask for a subject's facts."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from engraft.augment.bank import Relation, relations
from engraft.augment.statements import bare, is_phrase, own_question, statement
from engraft.facts.fact import Fact, find_phrase

_VAGUE = ("number", "time", "title", "place", "group", "key", "use", "subject", "term", "rate", "base", "head", "city")
_NAMED, _IN_ITS_NAME, _IN_ITS_WORDS = 300, 200, 100


@dataclass(frozen=True)
class Match:
    """The facts, by id, that a common relation may ask for. Unless it is `sure`, it may also ask for none of them."""

    ids: tuple[str, ...]
    sure: bool


def match_relations(facts: Sequence[Fact]) -> dict[str, Match]:
    """Return, by label, the common relations that match any of one subject's facts.

    A match is sure if the relation is the fact's best, and no sibling fits that relation better.
    """
    scores = {(fact.id, label): score for fact in facts for label, score in _scores(fact).items()}
    best = {fact.id: max(_scores(fact).values()) for fact in facts}
    matches = {}
    for label in relations():
        if top := max(scores[fact.id, label] for fact in facts):
            ids = tuple(fact.id for fact in facts if scores[fact.id, label] == top)
            matches[label] = Match(ids, any(best[id] == top for id in ids))
    return matches


@lru_cache(maxsize=1024)
def _scores(fact: Fact) -> dict[str, int]:
    """By label. Among matches of one kind, a longer one scores more."""
    name, text = (
        (fact.relation or "").replace("_", " ").casefold(),
        f"{own_question(fact) or ''} {statement(fact) or ''}",
    )
    if not is_phrase(fact.subject):  # the words of a name say nothing of the relation
        text = text.replace(bare(fact.subject), "")

    def score(relation: Relation) -> int:
        if name in relation.names:
            return _NAMED
        if found := [len(other) for other in relation.names if find_phrase(other, name) and other not in _VAGUE]:
            return _IN_ITS_NAME + max(found)
        found = [len(phrase) for phrase in relation.phrases if find_phrase(phrase, text)]
        return _IN_ITS_WORDS + max(found) if found else 0

    return {label: score(relation) for label, relation in relations().items()}
