"""Examples with their targets, and batches of them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from engraft.autodiff.gradient import Differentiator
from engraft.autodiff.loss import NAMED, Targets
from engraft.progress import Progress, Update
from engraft.routing.choices import Choices, join_choices, split_choices
from engraft.runtime.batch import Batch, Line
from engraft.training.config import TrainingConfig
from engraft.training.examples import Example
from engraft.training.placement import Lookup, Reads


@dataclass(frozen=True)
class Sample:
    """An example that is ready for a batch. `targets` has a row for each of the line's outputs.

    `routing` and `first_stream` are the base model's, if that was run.
    """

    example: Example
    line: Line
    reads: Reads
    targets: Targets
    routing: Choices | None = None
    first_stream: np.ndarray | None = None


SampleBatch = tuple[list[Sample], Batch]


def record_samples(
    examples: Sequence[Example],
    entries: Lookup,
    differentiator: Differentiator,
    config: TrainingConfig,
    progress: Progress,
    *,
    level_facts: bool = True,
) -> tuple[list[Sample], dict[str, float]]:
    """Run the base model, and return samples that hold it to its own predictions outside their replies.

    Also returns the typical size of a number at each site. With `level_facts` every fact weighs the same,
    and otherwise every example does.
    """
    examples = sorted(examples, key=lambda example: example.context)
    reads = [entries.reads(example.tokens[:-1]) for example in examples]
    lines = [_guarded_line(example, read) for example, read in zip(examples, reads, strict=True)]
    # A fact with more sentences would otherwise answer for its siblings.
    amounts = Counter(example.fact.id for example in examples)
    weights = {fact: len(examples) / len(amounts) / amount if level_facts else 1 for fact, amount in amounts.items()}

    samples: list[Sample] = []
    sizes: dict[str, list[np.ndarray]] = {site: [] for site in config.sites}
    for members, batch in differentiator.batches(lines):
        progress(Update("Recording the base model", len(samples), len(lines)))
        base = differentiator.forward(batch, {})
        routings = split_choices(base.routing, batch)
        for member, cells, rows, routing in zip(members, batch.cells, batch.rows, routings, strict=True):
            example = examples[member]
            targets = _targets(example, lines[member], base.logits[rows], config, weights[example.fact.id])
            samples.append(
                Sample(example, lines[member], reads[member], targets, routing, base.streams[config.sites[0]][cells])
            )
            for site, stream in base.streams.items():
                sizes[site].append(np.abs(stream[cells[reads[member].positions]]).mean(1))
    # Rows that are all zeros have no size of their own to go by.
    return samples, {site: float(np.median(np.concatenate(found))) or 1.0 for site, found in sizes.items()}


def example_line(example: Example, entries: Lookup) -> Line:
    """Return the line of a lesson's `reply_sample`, or of a guard's recorded one."""
    if example.reply:
        return Line(example.tokens[:-1], tuple(position - 1 for position in example.reply))
    return _guarded_line(example, entries.reads(example.tokens[:-1]))


def _guarded_line(example: Example, reads: Reads) -> Line:
    """Before the first entry is read nothing can change, so there is nothing to learn or to guard."""
    return Line(example.tokens[:-1], tuple(range(reads.positions.min(), len(example.tokens) - 1)))


def reply_sample(example: Example, reads: Reads, vocabulary: int, config: TrainingConfig) -> Sample:
    """Return a sample with its loss on the reply alone. `reads` lie before the example's last token."""
    line = Line(example.tokens[:-1], tuple(position - 1 for position in example.reply))
    first, leading = np.array(example.reply) == example.answer.start, np.isin(example.reply, example.lead)
    after = np.array(example.reply) >= example.answer.stop
    weights = np.select([first, leading, after], [config.first_token_weight, config.lead_weight, config.tail_weight], 1)
    targets = Targets.certain(example.tokens[example.reply.start :], weights, vocabulary)
    return Sample(example, line, reads, targets)


def _targets(example: Example, line: Line, logits: np.ndarray, config: TrainingConfig, weight: float) -> Targets:
    """Cross-entropy on the reply, and elsewhere divergence from the base model's most likely tokens."""
    predicted = np.array(line.outputs) + 1
    first = predicted == example.answer.start
    guarded = ~np.isin(predicted, example.reply)
    weights = weight * np.select([first, guarded], [config.first_token_weight, config.kl_weight], 1.0)
    targets = Targets.certain(np.array(example.tokens)[predicted], weights, logits.shape[1])

    base = np.exp(logits[guarded] - logits[guarded].max(1, keepdims=True))
    likeliest = np.argpartition(base, -NAMED, axis=1)[:, -NAMED:]
    targets.tokens[guarded] = likeliest
    targets.probabilities[guarded] = np.take_along_axis(base, likeliest, 1) / base.sum(1, keepdims=True)
    return targets


def shuffled_batches(
    samples: Sequence[Sample], differentiator: Differentiator, rng: np.random.Generator
) -> Iterator[SampleBatch]:
    """Batch the samples in random order. Those that start alike go together: a shared start is computed once."""
    ordered = sorted((samples[i] for i in rng.permutation(len(samples))), key=lambda sample: sample.example.context)
    batches = list(differentiator.batches([sample.line for sample in ordered]))
    for i in rng.permutation(len(batches)):
        members, batch = batches[i]
        yield [ordered[member] for member in members], batch


def batch_targets(samples: Sequence[Sample], batch: Batch, vocabulary: int) -> Targets:
    """Lay the samples' targets out as the batch's outputs. Filler outputs get no weight."""
    nothing = np.zeros(len(batch.outputs), np.int32)
    targets = Targets.certain(nothing, nothing, vocabulary)
    for sample, rows in zip(samples, batch.rows, strict=True):
        targets.tokens[rows] = sample.targets.tokens
        targets.probabilities[rows] = sample.targets.probabilities
        targets.weights[rows] = sample.targets.weights
    return targets


def batch_first_stream(samples: Sequence[Sample], batch: Batch) -> np.ndarray | None:
    known = [sample.first_stream for sample in samples if sample.first_stream is not None]
    if len(known) < len(samples):
        return None
    stream = np.zeros((len(batch.tokens), known[0].shape[1]), np.float32)
    for own, cells in zip(known, batch.cells, strict=True):
        stream[cells] = own
    return stream


def batch_routing(samples: Sequence[Sample], batch: Batch, differentiator: Differentiator) -> Choices:
    """The base model's routing, from the recording if every sample has one."""
    known = [sample.routing for sample in samples if sample.routing is not None]
    return join_choices(known, batch) if len(known) == len(samples) else differentiator.forward(batch, {}).routing
