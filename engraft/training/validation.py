"""Validation: tries the entries on held-out sentences, and says why a fact failed them."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np

from engraft.autodiff.gradient import Differentiator
from engraft.facts.fact import Fact
from engraft.training.examples import Example
from engraft.training.placement import Lookup, Placement, Values

UNREAD, MISSPELT, UNHEARD, UNWRITTEN = "\0unread", "\0misspelt", "\0unheard", "\0unwritten"
_CROWDED = 16  # facts on a subject


@dataclass(frozen=True)
class ValidationResult:
    """Success and loss on held-out sentences. One succeeds if each token of its answer ranks first.

    By fact, `failures` says how each went: one of the constants above, the id of the sibling that answered, or "".
    `by_kind` has the success in each kind of conversation, where the method tries those.
    """

    by_fact: dict[str, float]
    success: float
    loss: float
    failures: dict[str, list[str]] = field(default_factory=dict)
    by_kind: dict[str, float] = field(default_factory=dict)

    def weak(self, facts: Sequence[Fact]) -> tuple[Fact, ...]:
        """The facts that were tried and failed most of their sentences."""
        return tuple(fact for fact in facts if self.by_fact.get(fact.id, 1) < 0.5)

    def causes(self, facts: Sequence[Fact]) -> dict[str, str]:
        """The likely cause and its cure, by the weak facts' ids."""
        by_id, crowds = {fact.id: fact for fact in facts}, Counter(fact.subject for fact in facts)

        def cause(fact: Fact) -> str:
            ((failure, _),) = Counter(self.failures.get(fact.id) or [""]).most_common(1)
            if failure == UNREAD:
                return "Its subject reads no entry in some wordings. Give it a longer name."
            if failure == MISSPELT:
                return "The answer starts right and then goes astray. Shorten it, or split the fact."
            if failure == UNWRITTEN:
                return "The time ran out before it, and it was left out. `engraft sync` adds it."
            if failure == UNHEARD:
                return 'A question in other words does not find it. Give it a "relation", or more "sentences".'
            if failure in by_id:
                return f"It gets the answer of {failure} ({by_id[failure].cue}). Word the two less alike."
            if crowds[fact.subject] > _CROWDED:
                return f"Its subject has {crowds[fact.subject]} facts. Move some to a subject of their own."
            return 'The model keeps an answer of its own. Give the fact more wordings, under "sentences".'

        return {fact.id: cause(fact) for fact in self.weak(facts)}


def validate(
    examples: Sequence[Example],
    entries: Lookup,
    values: Values,
    differentiator: Differentiator,
    rehearsed: Collection[str] = (),
) -> ValidationResult:
    """Score the examples. The new facts together weigh as much as the `rehearsed` ones, however few they are."""
    examples = sorted(examples, key=lambda example: example.context)
    lines = [example.answer_line for example in examples]
    outcomes, failures, loss = defaultdict(list), defaultdict[str, list[str]](list), 0.0
    openings = {(e.fact.subject, e.tokens[e.answer.start]): e.fact.id for e in examples}
    for members, batch in differentiator.batches(lines):
        placement = Placement([entries.reads(lines[member].tokens) for member in members], batch, entries.parts)
        logits = differentiator.forward(batch, placement.deltas(values)).logits
        for member, rows in zip(members, batch.rows, strict=True):
            example = examples[member]
            shifted = logits[rows] - logits[rows].max(1, keepdims=True)
            behind = shifted[np.arange(len(rows)), example.tokens[example.answer.start : example.answer.stop]]
            outcomes[example.fact.id].append(bool((behind == 0).all()))
            if not example.prompt_entries(entries):
                failures[example.fact.id] += [UNREAD] * bool(behind.any())
            elif behind.any():
                sibling = openings.get((example.fact.subject, int(shifted[0].argmax())), "")
                failures[example.fact.id].append(sibling if behind[0] else MISSPELT)
            loss += float((np.log(np.exp(shifted).sum(1)) - behind).sum())
    by_fact = {fact: float(np.mean(results)) for fact, results in outcomes.items()}
    groups = [[share for fact, share in by_fact.items() if (fact in rehearsed) == old] for old in (False, True)]
    success = float(np.mean([np.mean(group) for group in groups if group]))
    return ValidationResult(by_fact, success, loss / len(examples), dict(failures))
