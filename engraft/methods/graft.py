"""The graft method: language-model descent on the entries that a fact's usage sentences read."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass

import numpy as np

from engraft.autodiff.gradient import Differentiator
from engraft.errors import EngineError, InputError
from engraft.facts.fact import Fact
from engraft.facts.jumbles import find_cues
from engraft.facts.sentences import usage_sentences
from engraft.facts.templates import Use
from engraft.methods.descent import Descent, Placement, Values
from engraft.methods.entries import Entries, KeyEntries, RowEntries, choose_keys, choose_rows
from engraft.methods.examples import Example, encode
from engraft.methods.lessons import Lesson, batch_first_stream, batch_targets, prepare_lessons, shuffled_batches
from engraft.methods.recipe import Recipe
from engraft.model.info import ModelInfo
from engraft.overlay.overlay import Origin, Overlay
from engraft.progress import Progress, Update
from engraft.routing.choices import join_choices
from engraft.runtime.batch import Batch, Line
from engraft.runtime.chat import Prompter
from engraft.runtime.model import Model

_LEAST_STEPS = 12  # in an epoch: a few facts go round several times


@dataclass(frozen=True)
class HeldOut:
    """How the sentences kept for stopping fared. One succeeds if each token of its answer ranks first."""

    by_fact: dict[str, float]
    success: float
    loss: float


def graft(
    facts: Sequence[Fact],
    model: Model,
    info: ModelInfo,
    origin: Origin,
    recipe: Recipe,
    threads: int | None,
    progress: Progress,
) -> tuple[Overlay, HeldOut]:
    prompter = Prompter(model)
    cues = find_cues(facts)

    def examples(use: Use) -> list[Example]:
        return [
            encode(fact, sentence, prompter)
            for fact in facts
            for sentence in usage_sentences(fact, use, recipe.seed, chat=prompter.can_chat, cues=cues[fact.id])
        ]

    training, stopping = examples("train"), examples("stop")
    entries: Entries
    if info.table and recipe.address == "row":
        entries = RowEntries(choose_rows(training, info.table), info.table)
    else:
        entries = KeyEntries(choose_keys(training, model.text))
    training = [example for example in training if entries.reads(example.tokens[: example.answer.start]).entries.size]
    if untrained := {fact.id for fact in facts} - {example.fact.id for example in training}:
        raise InputError(
            f'No sentence names the subject before the answer for {", ".join(sorted(untrained))}. Add a "question".'
        )

    longest = max(len(example.tokens) for example in (*training, *stopping))
    with Differentiator(model, info.architecture, recipe.sites, longest=longest, threads=threads) as differentiator:
        lessons, sizes = prepare_lessons(training, entries, differentiator, recipe, info.layers - 1, progress)
        widths = {site: info.site_width(site) // entries.parts for site in recipe.sites}
        trainer = _Trainer(
            differentiator, entries, Descent(entries.count, widths, sizes, recipe), recipe, info, progress
        )
        values, held_out, epochs = trainer.run(lessons, sorted(stopping, key=lambda example: example.context))

    owned = defaultdict(set)
    for lesson in lessons:
        owned[lesson.example.fact.id].update(lesson.reads.entries.tolist())
    probes = [
        sentence.as_probe(fact)
        for fact in facts
        for sentence in usage_sentences(fact, "probe", recipe.seed, chat=prompter.can_chat)
    ]
    overlay = Overlay(
        origin,
        facts=tuple(facts),
        owners={fact.id: entries.ownership(sorted(owned[fact.id])) for fact in facts},
        probes=tuple(dict.fromkeys(probes)),
        recipe={"method": "graft", **asdict(recipe), "epochs": epochs, "held_out_success": held_out.success},
    )
    return entries.fill(overlay, {site: table.astype(np.float16) for site, table in values.items()}), held_out


@dataclass
class _Trainer:
    differentiator: Differentiator
    entries: Entries
    descent: Descent
    recipe: Recipe
    info: ModelInfo
    progress: Progress
    steps: int = 0

    def run(self, lessons: Sequence[Lesson], stopping: Sequence[Example]) -> tuple[Values, HeldOut, int]:
        """The best values, how they fared, and the number of epochs run. Only released routing can be the best."""
        recipe, rng = self.recipe, np.random.default_rng(self.recipe.seed)
        pinned_epochs = min(recipe.pinned_epochs if self.info.experts else 0, recipe.max_epochs - 1)
        best, best_values, improved_at = HeldOut({}, -1.0, np.inf), self.descent.averaged, 0
        for epoch in range(1, recipe.max_epochs + 1):
            note = f"held-out {best.success:.0%}" if best.by_fact else "held-out not tried yet"
            self._epoch(lessons, rng, epoch, pinned=epoch <= pinned_epochs, note=note)
            if epoch <= pinned_epochs:
                continue
            now = self._held_out(stopping)
            # Success keeps rising after the training loss has flattened. With few facts it moves in big steps, so
            # a clear fall in the held-out loss counts too.
            if now.success > best.success or (now.success < 1 and now.loss < 0.8 * best.loss):
                improved_at = epoch
            if (now.success, -now.loss) > (best.success, -best.loss):
                best, best_values = now, {site: table.copy() for site, table in self.descent.averaged.items()}
            if epoch - improved_at >= recipe.patience:
                break
        self.progress(Update("Writing", self.steps, self.steps, f"step {self.steps}, held-out {best.success:.0%}"))
        return best_values, best, epoch

    def _epoch(
        self, lessons: Sequence[Lesson], rng: np.random.Generator, epoch: int, *, pinned: bool, note: str
    ) -> None:
        batches: list[tuple[list[Lesson], Batch]] = []
        while len(batches) < _LEAST_STEPS:
            batches += shuffled_batches(lessons, self.differentiator, rng)
        most_steps = self.steps + len(batches) * (self.recipe.max_epochs - epoch + 1)
        for members, batch in batches:
            self.progress(Update("Writing", self.steps, most_steps, f"step {self.steps}, {note}"))
            placement = Placement([lesson.reads for lesson in members], batch, self.entries.parts)
            routing = (
                join_choices([lesson.routing for lesson in members], batch, self.info.layers - 1) if pinned else None
            )
            targets = batch_targets(members, batch, self.differentiator.model.vocabulary_size)
            step = self.differentiator.step(
                batch,
                placement.deltas(self.descent.values, self.recipe.noise, rng),
                targets,
                routing,
                batch_first_stream(members, batch),
            )
            if not all(np.isfinite(gradient).all() for gradient in step.gradients.values()):
                raise EngineError(
                    f"The gradient is not finite at step {self.steps}. Check that the model answers sensibly."
                )
            self.descent.step(placement, step.gradients)
            self.steps += 1

    def _held_out(self, examples: Sequence[Example]) -> HeldOut:
        lines = [Line(e.tokens[: e.answer.stop - 1], tuple(p - 1 for p in e.answer)) for e in examples]
        outcomes, loss = defaultdict(list), 0.0
        for members, batch in self.differentiator.batches(lines):
            placement = Placement(
                [self.entries.reads(lines[member].tokens) for member in members], batch, self.entries.parts
            )
            logits = self.differentiator.forward(batch, placement.deltas(self.descent.averaged)).logits
            for member, rows in zip(members, batch.rows, strict=True):
                example = examples[member]
                shifted = logits[rows] - logits[rows].max(1, keepdims=True)
                behind = shifted[np.arange(len(rows)), example.tokens[example.answer.start : example.answer.stop]]
                outcomes[example.fact.id].append(bool((behind == 0).all()))
                loss += float((np.log(np.exp(shifted).sum(1)) - behind).sum())
        by_fact = {fact: float(np.mean(results)) for fact, results in outcomes.items()}
        return HeldOut(by_fact, float(np.mean(list(by_fact.values()))), loss / len(examples))
