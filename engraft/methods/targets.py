"""The edit method's first step: for each subject, the vector that makes its facts' expressions give their answers."""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from typing import TypeVar

import numpy as np

from engraft.autodiff.gradient import Differentiator
from engraft.autodiff.loss import Targets
from engraft.methods.descent import Descent, Placement
from engraft.methods.examples import Example
from engraft.methods.lessons import Lesson, batch_targets, shuffled_batches
from engraft.methods.reads import Reader
from engraft.methods.recipe import Recipe
from engraft.methods.training import require_finite
from engraft.progress import Progress, Update
from engraft.runtime.batch import Line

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
    progress: Progress,
) -> int:
    """In each round every fact gives one expression, and all of them share batches. Returns the number of rounds.

    An expression's loss is taken before it is trained on, so it is an honest test the first time. A subject is done
    when the latest losses of all its facts are low. Its anchors hold the rest of what the model says about it.
    """
    rng, vocabulary = np.random.default_rng(recipe.seed), differentiator.model.vocabulary_size
    by_fact, by_subject = defaultdict(list), defaultdict(list)
    for anchor in anchors:
        by_subject[anchor.example.fact.subject.casefold()].append(anchor)
    guards = {subject: _endless(own, rng) for subject, own in by_subject.items()}
    for example in expressions:
        by_fact[example.fact].append(example)
    streams = {fact: _endless(own, rng) for fact, own in by_fact.items()}
    losses = {fact: deque([np.inf], _JUDGED_ON // (1 + (len(own) == 1))) for fact, own in by_fact.items()}
    for done in range(recipe.max_rounds):
        subjects = {fact.subject.casefold() for fact, own in losses.items() if np.mean(own) > recipe.enough_loss}
        facts = [fact for fact in by_fact if fact.subject.casefold() in subjects]
        progress(Update("Editing", done, recipe.max_rounds, f"{len(by_fact) - len(facts)} of {len(by_fact)} taken"))
        if not facts:
            return done
        drawn = [next(streams[fact]) for fact in facts for _ in range(max(_LEAST_FACTS // len(facts), 1))]
        lessons = [_lesson(example, reader, vocabulary, recipe) for example in drawn]
        if done % _ANCHOR_EVERY == _ANCHOR_EVERY - 1:
            lessons += [next(stream) for subject, stream in guards.items() if subject in subjects]
        for members, batch in shuffled_batches(lessons, differentiator, rng):
            placement = Placement([lesson.reads for lesson in members], batch, reader.parts)
            deltas = placement.deltas(descent.values, recipe.noise, rng)
            step = differentiator.step(batch, deltas, batch_targets(members, batch, vocabulary))
            descent.step(placement, require_finite(step.gradients))
            for lesson, rows in zip(members, batch.rows, strict=True):
                if lesson.example.reply:
                    losses[lesson.example.fact].append((step.losses[rows] / lesson.targets.weights).mean())
    return recipe.max_rounds


def _endless(items: Sequence[Item], rng: np.random.Generator) -> Iterator[Item]:
    while True:
        yield from (items[i] for i in rng.permutation(len(items)))


def _lesson(example: Example, reader: Reader, vocabulary: int, recipe: Recipe) -> Lesson:
    """The loss is on the reply alone, so the base model need not be run."""
    line = Line(example.tokens[:-1], tuple(position - 1 for position in example.reply))
    weights = np.where(np.array(example.reply) == example.answer.start, recipe.first_token_weight, 1)
    targets = Targets.certain(example.tokens[example.reply.start :], weights, vocabulary)
    return Lesson(example, line, reader.reads(line.tokens), targets, {}, np.zeros(0))
