"""Examples with their targets, and batches of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from engraft.autodiff.gradient import Differentiator
from engraft.autodiff.loss import Targets
from engraft.llama.batch import Batch, Line
from engraft.progress import Progress, Update
from engraft.training.config import TrainingConfig
from engraft.training.examples import Example
from engraft.training.placement import Lookup, Reads


@dataclass(frozen=True)
class Sample:
    """An example that is ready for a batch. `targets` has a row for each of the line's outputs."""

    example: Example
    line: Line
    reads: Reads
    targets: Targets


SampleBatch = tuple[list[Sample], Batch]


def record_samples(
    examples: Sequence[Example],
    entries: Lookup,
    differentiator: Differentiator,
    config: TrainingConfig,
    progress: Progress,
) -> tuple[list[Sample], dict[str, float]]:
    """Run the base model on negative examples, and return samples that hold it to its own predictions along them.

    Also returns the typical size of a number at each site.
    """
    examples = sorted(examples, key=lambda example: example.context)
    lines, samples = [negative_line(example, entries) for example in examples], list[Sample]()
    sizes: dict[str, list[np.ndarray]] = {site: [] for site in config.sites}
    for members, batch in differentiator.batches(lines):
        progress(Update("Recording the base model", len(samples), len(lines)))
        base = differentiator.forward(batch, {})
        for member, cells, rows in zip(members, batch.cells, batch.rows, strict=True):
            targets = Targets.like(base.logits[rows], np.full(len(rows), config.kl_weight))
            reads = entries.reads(lines[member].tokens)
            samples.append(Sample(examples[member], lines[member], reads, targets))
            for site, stream in base.streams.items():
                sizes[site].append(np.abs(stream[cells[reads.positions]]).mean(1))
    # Rows that are all zeros have no size of their own to go by.
    return samples, {site: float(np.median(np.concatenate(found))) or 1.0 for site, found in sizes.items()}


def negative_line(example: Example, entries: Lookup) -> Line:
    """Return a negative example's line. Its outputs start with a chat's reply, or else where an entry is read."""
    tokens = example.tokens[:-1]
    first = example.answer.start - 1 if example.context else entries.reads(tokens).positions.min()
    return Line(tokens, tuple(range(first, len(tokens))))


def reply_sample(example: Example, reads: Reads, vocabulary: int, config: TrainingConfig) -> Sample:
    """Return a sample with its loss on the reply alone. `reads` lie before the example's last token."""
    weights = np.where(np.array(example.reply) == example.answer.start, config.first_token_weight, 1)
    targets = Targets.certain(example.tokens[example.reply.start :], weights, vocabulary)
    return Sample(example, example.reply_line, reads, targets)


def shuffled_batches(
    samples: Sequence[Sample], differentiator: Differentiator, rng: np.random.Generator
) -> Iterator[SampleBatch]:
    """Batch the samples in random order. Those that start alike go together: a shared start is computed once."""
    ordered = sorted((samples[i] for i in rng.permutation(len(samples))), key=lambda sample: sample.example.context)
    batches = list(differentiator.batches([sample.line for sample in ordered]))
    for i in rng.permutation(len(batches)):
        members, batch = batches[i]
        yield [ordered[member] for member in members], batch
