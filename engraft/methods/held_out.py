"""Tries the entries on sentences that they were not trained on."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np

from engraft.autodiff.gradient import Differentiator
from engraft.facts.fact import Fact
from engraft.methods.descent import Placement, Values
from engraft.methods.examples import Example
from engraft.methods.reads import Reader

UNREAD, MISSPELT = "\0unread", "\0misspelt"


@dataclass(frozen=True)
class HeldOut:
    """How they fared. A sentence succeeds if each token of its answer ranks first.

    By fact, `slips` says how each failure went: UNREAD, MISSPELT, or the id of the sibling that answered, or else "".
    """

    by_fact: dict[str, float]
    success: float
    loss: float
    slips: dict[str, list[str]] = field(default_factory=dict)

    def has_taken(self, fact: Fact) -> bool:
        return self.by_fact.get(fact.id) == 1

    def weak(self, facts: Sequence[Fact]) -> tuple[Fact, ...]:
        """Those that were tried and failed most of their sentences."""
        return tuple(fact for fact in facts if self.by_fact.get(fact.id, 1) < 0.5)


def try_held_out(
    examples: Sequence[Example],
    entries: Reader,
    values: Values,
    differentiator: Differentiator,
    rehearsed: Collection[str] = (),
) -> HeldOut:
    """The facts that are new weigh as much together as those that are only `rehearsed`, however few they are."""
    examples = sorted(examples, key=lambda example: example.context)
    lines = [example.answer_line for example in examples]
    outcomes, slips, loss = defaultdict(list), defaultdict[str, list[str]](list), 0.0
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
                slips[example.fact.id] += [UNREAD] * bool(behind.any())
            elif behind.any():
                sibling = openings.get((example.fact.subject, int(shifted[0].argmax())), "")
                slips[example.fact.id].append(sibling if behind[0] else MISSPELT)
            loss += float((np.log(np.exp(shifted).sum(1)) - behind).sum())
    by_fact = {fact: float(np.mean(results)) for fact, results in outcomes.items()}
    groups = [[share for fact, share in by_fact.items() if (fact in rehearsed) == old] for old in (False, True)]
    success = float(np.mean([np.mean(group) for group in groups if group]))
    return HeldOut(by_fact, success, loss / len(examples), dict(slips))
