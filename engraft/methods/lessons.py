"""What the model is to do on each example, worked out in one pass of the base model."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from engraft.autodiff.gradient import Differentiator
from engraft.autodiff.loss import NAMED, Targets
from engraft.methods.examples import Example
from engraft.methods.reads import Reader, Reads
from engraft.methods.recipe import Recipe
from engraft.progress import Progress, Update
from engraft.routing.choices import Choices, join_choices, split_choices
from engraft.runtime.batch import Batch, Line


@dataclass(frozen=True)
class Lesson:
    """`targets` has a row for each of the line's outputs. `routing` and `first_stream` are the base model's, if
    that was run."""

    example: Example
    line: Line
    reads: Reads
    targets: Targets
    routing: Choices | None = None
    first_stream: np.ndarray | None = None


def prepare_lessons(
    examples: Sequence[Example],
    entries: Reader,
    differentiator: Differentiator,
    recipe: Recipe,
    progress: Progress,
    *,
    level_facts: bool = True,
) -> tuple[list[Lesson], dict[str, float]]:
    """The lessons, and the typical size of a number at each site where an entry is read.

    With `level_facts` every fact weighs the same, and otherwise every example does.
    """
    examples = sorted(examples, key=lambda example: example.context)
    reads = [entries.reads(example.tokens[:-1]) for example in examples]
    # Before the first entry is read nothing can change, so there is nothing to learn or to guard.
    lines = [
        Line(example.tokens[:-1], tuple(range(read.positions.min(), len(example.tokens) - 1)))
        for example, read in zip(examples, reads, strict=True)
    ]
    # A fact with more sentences would otherwise answer for its siblings.
    amounts = Counter(example.fact.id for example in examples)
    weights = {fact: len(examples) / len(amounts) / amount if level_facts else 1 for fact, amount in amounts.items()}

    lessons: list[Lesson] = []
    sizes: dict[str, list[np.ndarray]] = {site: [] for site in recipe.sites}
    for members, batch in differentiator.batches(lines):
        progress(Update("Recording the base model", len(lessons), len(lines)))
        base = differentiator.forward(batch, {})
        routings = split_choices(base.routing, batch)
        for member, cells, rows, routing in zip(members, batch.cells, batch.rows, routings, strict=True):
            example = examples[member]
            targets = _targets(example, lines[member], base.logits[rows], recipe, weights[example.fact.id])
            lessons.append(
                Lesson(example, lines[member], reads[member], targets, routing, base.streams[recipe.sites[0]][cells])
            )
            for site, stream in base.streams.items():
                sizes[site].append(np.abs(stream[cells[reads[member].positions]]).mean(1))
    # Rows that are all zeros have no size of their own to go by.
    return lessons, {site: float(np.median(np.concatenate(found))) or 1.0 for site, found in sizes.items()}


def reply_lesson(example: Example, reader: Reader, vocabulary: int, recipe: Recipe) -> Lesson:
    """The loss is on the reply alone, so the base model need not be run."""
    line = Line(example.tokens[:-1], tuple(position - 1 for position in example.reply))
    weights = np.where(np.array(example.reply) == example.answer.start, recipe.first_token_weight, 1)
    targets = Targets.certain(example.tokens[example.reply.start :], weights, vocabulary)
    return Lesson(example, line, reader.reads(line.tokens), targets)


def _targets(example: Example, line: Line, logits: np.ndarray, recipe: Recipe, weight: float) -> Targets:
    """Cross-entropy on the reply, and elsewhere divergence from the base model's most likely tokens."""
    predicted = np.array(line.outputs) + 1
    first = predicted == example.answer.start
    guarded = ~np.isin(predicted, example.reply)
    weights = weight * np.select([first, guarded], [recipe.first_token_weight, recipe.kl_weight], 1.0)
    targets = Targets.certain(np.array(example.tokens)[predicted], weights, logits.shape[1])

    base = np.exp(logits[guarded] - logits[guarded].max(1, keepdims=True))
    likeliest = np.argpartition(base, -NAMED, axis=1)[:, -NAMED:]
    targets.tokens[guarded] = likeliest
    targets.probabilities[guarded] = np.take_along_axis(base, likeliest, 1) / base.sum(1, keepdims=True)
    return targets


def shuffled_batches(
    lessons: Sequence[Lesson], differentiator: Differentiator, rng: np.random.Generator
) -> Iterator[tuple[list[Lesson], Batch]]:
    """One epoch. Lessons that start alike are batched together, since a batch computes a shared start once."""
    ordered = sorted((lessons[i] for i in rng.permutation(len(lessons))), key=lambda lesson: lesson.example.context)
    batches = list(differentiator.batches([lesson.line for lesson in ordered]))
    for i in rng.permutation(len(batches)):
        members, batch = batches[i]
        yield [ordered[member] for member in members], batch


def batch_targets(lessons: Sequence[Lesson], batch: Batch, vocabulary: int) -> Targets:
    """Filler outputs get no weight."""
    nothing = np.zeros(len(batch.outputs), np.int32)
    targets = Targets.certain(nothing, nothing, vocabulary)
    for lesson, rows in zip(lessons, batch.rows, strict=True):
        targets.tokens[rows] = lesson.targets.tokens
        targets.probabilities[rows] = lesson.targets.probabilities
        targets.weights[rows] = lesson.targets.weights
    return targets


def batch_first_stream(lessons: Sequence[Lesson], batch: Batch) -> np.ndarray | None:
    known = [lesson.first_stream for lesson in lessons if lesson.first_stream is not None]
    if len(known) < len(lessons):
        return None
    stream = np.zeros((len(batch.tokens), known[0].shape[1]), np.float32)
    for own, cells in zip(known, batch.cells, strict=True):
        stream[cells] = own
    return stream


def batch_routing(lessons: Sequence[Lesson], batch: Batch, differentiator: Differentiator) -> Choices:
    """The base model's, which is run now unless it was for every lesson."""
    known = [lesson.routing for lesson in lessons if lesson.routing is not None]
    return join_choices(known, batch) if len(known) == len(lessons) else differentiator.forward(batch, {}).routing
