"""The edit method's first step: for each subject, the vector that makes its facts' expressions give their answers."""

from collections import defaultdict
from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from engraft.autodiff.gradient import Differentiator
from engraft.methods.checkpoint import Checkpoint
from engraft.methods.descent import Descent, Placement
from engraft.methods.examples import Example
from engraft.methods.lessons import Lesson, batch_targets, reply_lesson, shuffled_batches
from engraft.methods.means import Means
from engraft.methods.reads import Reader
from engraft.methods.recipe import Recipe
from engraft.methods.training import require_finite
from engraft.progress import Progress, Update

Item = TypeVar("Item")

_JUDGED_ON = 8  # a fact's latest expressions, or half as many if it has but one
_ANCHOR_EVERY = 3  # rounds
_LEAST_FACTS = 4  # in a round: fewer get several expressions each


def seek_targets(
    expressions: Sequence[Example],
    anchors: Sequence[Lesson],
    reader: Reader,
    descent: Descent,
    differentiator: Differentiator,
    recipe: Recipe,
    means: Means,
    progress: Progress,
    checkpoint: Checkpoint | None = None,
) -> int:
    """In each round every fact gives one expression, and all of them share batches. Returns the number of rounds.

    An expression's loss is taken before it is trained on, so it is an honest test the first time. A subject is done
    when the latest losses of all its facts are low. Its anchors hold the rest of what the model says about it.
    """
    rng, vocabulary = np.random.default_rng(recipe.seed), differentiator.model.vocabulary_size
    by_fact, by_subject = defaultdict(list), defaultdict(list)
    for anchor in anchors:
        by_subject[anchor.example.fact.subject.casefold()].append(anchor)
    for example in expressions:
        by_fact[example.fact].append(example)
    at = (checkpoint and checkpoint.resume(descent.arrays)) or {
        "round": 0,
        "rng": rng.bit_generator.state,
        "losses": {fact.id: [np.inf] for fact in by_fact},
        "expressions to come": {fact.id: [] for fact in by_fact},
        "anchors to come": {subject: [] for subject in by_subject},
    }
    rng.bit_generator.state, losses = at["rng"], at["losses"]
    for done in range(at["round"], recipe.max_rounds):
        if checkpoint and checkpoint.due:
            checkpoint.save(descent.arrays, at | {"round": done, "rng": rng.bit_generator.state})
        subjects = {fact.subject.casefold() for fact in by_fact if np.mean(losses[fact.id]) > recipe.enough_loss}
        facts = [fact for fact in by_fact if fact.subject.casefold() in subjects]
        progress(Update("Editing", done, recipe.max_rounds, f"{len(by_fact) - len(facts)} of {len(by_fact)} taken"))
        if not facts or (done and means.time_is_up):
            return done
        repeats = range(max(_LEAST_FACTS // len(facts), 1))
        drawn = [_draw(by_fact[fact], at["expressions to come"][fact.id], rng) for fact in facts for _ in repeats]
        lessons = [reply_lesson(example, reader, vocabulary, recipe) for example in drawn]
        if done % _ANCHOR_EVERY == _ANCHOR_EVERY - 1:
            lessons += [_draw(own, at["anchors to come"][s], rng) for s, own in by_subject.items() if s in subjects]
        for members, batch in shuffled_batches(lessons, differentiator, rng):
            placement = Placement([lesson.reads for lesson in members], batch, reader.parts)
            deltas = placement.deltas(descent.values, recipe.noise, rng)
            step = differentiator.step(batch, deltas, batch_targets(members, batch, vocabulary))
            descent.step(placement, require_finite(step.gradients))
            for lesson, rows in zip(members, batch.rows, strict=True):
                if lesson.example.reply:
                    fact = lesson.example.fact
                    latest = [*losses[fact.id], float((step.losses[rows] / lesson.targets.weights).mean())]
                    losses[fact.id] = latest[-(_JUDGED_ON if len(by_fact[fact]) > 1 else _JUDGED_ON // 2) :]
    return recipe.max_rounds


def _draw(items: Sequence[Item], to_come: list[int], rng: np.random.Generator) -> Item:
    """Each item comes once before any comes again. `to_come` keeps the order between calls."""
    if not to_come:
        to_come += rng.permutation(len(items)).tolist()
    return items[to_come.pop(0)]
