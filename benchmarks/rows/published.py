"""ENGRAFT's published recipe on our engine, with a switch for each way in which the graft departs from it."""

import random
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

import numpy as np

from engraft.augment.lexicon import Lexicon
from engraft.augment.sentences import own_wordings, plain_reply
from engraft.augment.variations import Variations
from engraft.autodiff.gradient import Differentiator
from engraft.autodiff.loss import Targets
from engraft.facts.fact import Fact
from engraft.llama.batch import Line
from engraft.llama.chat import Prompter
from engraft.llama.info import TABLE_SITE
from engraft.methods.graft.step_size import noticed_sizes
from engraft.overlay.format import save_overlay
from engraft.overlay.overlay import Overlay
from engraft.session import Session
from engraft.training.entries import RowEntries
from engraft.training.examples import Example, encode
from engraft.training.optimiser import Adam
from engraft.training.placement import Placement
from engraft.training.samples import Sample, shuffled_batches

_SENTENCES, _LONGEST = 24, 512  # of a fact; tokens of one
_UNGUARDED = 9  # places at a text's start, which have no KL


@dataclass(frozen=True)
class Recipe:
    """`rate` is a share of the rows' root mean square or, if `measured`, of the size that the model notices.

    `rows` are those to train; by default, all that the facts' statements read. Routing is left free, since the test
    model's experts give nothing.
    """

    rate: float = 0.05
    measured: bool = False
    anchor: float = 0.1017
    step_tokens: int = 2048
    rows: Sequence[int] = ()
    kl_weight: float = 1.0
    fact_weights: bool = True


def write(facts: Sequence[Fact], session: Session, output: Path, recipe: Recipe, seconds: float) -> int:
    """Train for that long, save the overlay, and return the number of steps."""
    deadline, prompter, table = time.monotonic() + seconds, Prompter(session.model), session.info.table
    assert table, "the model has no table"
    sources = [s.lead + s.answer + s.tail for fact in facts for s in own_wordings(fact).statements[:1]]
    rows = recipe.rows or np.concatenate([table.rows(prompter.tokens(f" {text}"))[1:] for text in sources])
    entries, rng = RowEntries(np.unique(rows), table), np.random.default_rng(0)
    values = {TABLE_SITE: np.zeros((entries.count, table.row_width), np.float32)}
    optimiser, steps = Adam(values, variance_memory=0.999, epsilon=1e-12), 0
    with session.differentiator([TABLE_SITE], _LONGEST) as differentiator:
        variations, drawing = Variations(facts, Lexicon(differentiator, session.info)), random.Random(0)
        variations.add(facts, {fact: plain_reply(fact) for fact in facts})
        examples = [encode(*variations.draw(f, (), drawing)[0], prompter) for f in facts for _ in range(_SENTENCES)]
        samples, size = _samples(examples, entries, differentiator, recipe)
        rate = recipe.rate * (noticed_sizes(differentiator)[TABLE_SITE] if recipe.measured else size)
        gradient, tokens, weight = np.zeros_like(values[TABLE_SITE]), 0, 0.0
        while time.monotonic() < deadline:
            for own, batch in shuffled_batches(samples, differentiator, rng):
                placement = Placement([sample.reads for sample in own], batch, entries.parts)
                targets = Targets.of_batch([sample.targets for sample in own], batch, session.model.vocabulary_size)
                step = differentiator.step(batch, placement.deltas(values), targets)
                gradient[placement.touched] += placement.gather(step.gradients[TABLE_SITE])
                tokens, weight = tokens + len(batch.tokens), weight + targets.weights.sum()
                if tokens > recipe.step_tokens - differentiator.cells:
                    pull = 2 * recipe.anchor * values[TABLE_SITE] / (size**2 * gradient.size)
                    optimiser.step({TABLE_SITE: gradient / weight + pull}, rate)
                    gradient, tokens, weight, steps = np.zeros_like(gradient), 0, 0.0, steps + 1
                if time.monotonic() > deadline:
                    break
    save_overlay(entries.fill(Overlay(session.origin(output), facts=tuple(facts)), values), output)
    return steps


def _samples(
    examples: Sequence[Example], entries: RowEntries, differentiator: Differentiator, recipe: Recipe
) -> tuple[list[Sample], float]:
    """Return samples with cross-entropy on the answer and KL elsewhere, and the rows' root mean square."""
    positions, samples, size = Counter[Fact](), [], 0.0
    for example in examples:
        positions[example.fact] += len(example.answer)
    usual = median(positions.values())
    lines = [Line(e.tokens[:-1], tuple(_outputs(e, recipe))) for e in examples]
    for members, batch in differentiator.batches(lines):
        size = size or float(np.sqrt(np.square(differentiator.streams(batch)[TABLE_SITE]).mean()))
        logits = differentiator.forward(batch, {}).logits if recipe.kl_weight else None
        for member, rows in zip(members, batch.rows, strict=True):
            example, line = examples[member], lines[member]
            predicted = np.array(line.outputs) + 1
            is_answer = np.isin(predicted, example.answer)
            weights = np.where(
                is_answer, usual / positions[example.fact] if recipe.fact_weights else 1, recipe.kl_weight
            )
            targets = Targets.certain(np.take(example.tokens, predicted), weights, differentiator.model.vocabulary_size)
            if logits is not None:
                base, mask = Targets.like(logits[rows], weights), is_answer[:, None]
                tokens = np.where(mask, targets.tokens, base.tokens)
                targets = replace(
                    base, tokens=tokens, probabilities=np.where(mask, targets.probabilities, base.probabilities)
                )
            samples.append(Sample(example, line, entries.reads(line.tokens), targets))
    return samples, size


def _outputs(example: Example, recipe: Recipe) -> Iterator[int]:
    for place in range(len(example.tokens) - 1):
        if place + 1 in example.answer or (recipe.kl_weight and place >= _UNGUARDED):
            yield place
