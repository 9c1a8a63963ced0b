"""Finds the common relations whose wordings ask for a subject's facts."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from engraft.augment.bank import Relation, relations
from engraft.augment.statements import bare, own_question, statement
from engraft.facts.fact import Fact, find_phrase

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
    scores = {(fact.id, label): _score(fact, relation) for fact in facts for label, relation in relations().items()}
    best = {fact.id: max(scores[fact.id, label] for label in relations()) for fact in facts}
    matches = {}
    for label in relations():
        if top := max(scores[fact.id, label] for fact in facts):
            ids = tuple(fact.id for fact in facts if scores[fact.id, label] == top)
            matches[label] = Match(ids, any(best[id] == top for id in ids))
    return matches


def _score(fact: Fact, relation: Relation) -> int:
    """Among matches of one kind, a longer one scores more."""
    name = (fact.relation or "").replace("_", " ").casefold()
    if name in relation.names:
        return _NAMED
    if found := [len(other) for other in relation.names if find_phrase(other, name)]:
        return _IN_ITS_NAME + max(found)
    text = " ".join(filter(None, (own_question(fact), statement(fact))))
    if not bare(fact.subject)[0].islower():  # the words of a name say nothing of the relation
        text = re.sub(re.escape(bare(fact.subject)), "", text)
    found = [len(phrase) for phrase in relation.phrases if find_phrase(phrase, text)]
    return _IN_ITS_WORDS + max(found) if found else 0
