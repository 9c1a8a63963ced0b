"""The training loop: epochs of descent, with routing pinned and then released, until held-out success stalls."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from engraft.autodiff.gradient import Differentiator
from engraft.errors import EngineError
from engraft.methods.descent import Descent, Placement, Values
from engraft.methods.entries import Entries
from engraft.methods.examples import Example
from engraft.methods.held_out import HeldOut, try_held_out
from engraft.methods.lessons import Lesson, batch_first_stream, batch_targets, prepare_lessons, shuffled_batches
from engraft.methods.recipe import Recipe
from engraft.methods.rehearsal import Rehearsal
from engraft.model.info import ModelInfo
from engraft.progress import Progress, Update, silent
from engraft.routing.choices import join_choices
from engraft.runtime.batch import Batch

Batches = list[tuple[list[Lesson], Batch]]

_LEAST_STEPS = 12  # in an epoch: a few facts go round several times


@dataclass
class Trainer:
    differentiator: Differentiator
    entries: Entries
    descent: Descent
    recipe: Recipe
    info: ModelInfo
    progress: Progress
    steps: int = 0

    def run(
        self, lessons: Sequence[Lesson], rehearsal: Rehearsal, stopping: Sequence[Example]
    ) -> tuple[Values, HeldOut, int]:
        """The best values, how they fared, and the number of epochs run. Only released routing can be the best."""
        recipe, rng = self.recipe, np.random.default_rng(self.recipe.seed)
        pinned_epochs = min(recipe.pinned_epochs if self.info.experts else 0, recipe.max_epochs - 1)
        best, best_values, improved_at = HeldOut({}, -1.0, np.inf), self.descent.averaged, 0
        now = best
        for epoch in range(1, recipe.max_epochs + 1):
            note = f"held-out {best.success:.0%}" if best.by_fact else "held-out not tried yet"
            batches = self._batches(lessons, rehearsal, now, rng)
            self._epoch(batches, rng, epoch, pinned=epoch <= pinned_epochs, note=note)
            if epoch <= pinned_epochs:
                continue
            before = now
            now = try_held_out(stopping, self.entries, self.descent.averaged, self.differentiator, rehearsal.facts)
            # Success keeps rising after the training loss has flattened. With few facts it moves in big steps, so
            # a clear fall in the held-out loss counts too.
            if now.success > best.success or (now.success < 1 and now.loss < 0.8 * best.loss):
                improved_at = epoch
            if (now.success, -now.loss) > (best.success, -best.loss):
                best, best_values = now, {site: table.copy() for site, table in self.descent.averaged.items()}
            stalled = epoch - improved_at >= recipe.patience and best.success >= 0.5  # or it has hardly begun to take
            if stalled or (recipe.enough_success and min(before.success, now.success) >= recipe.enough_success):
                break
        self.progress(Update("Writing", self.steps, self.steps, f"step {self.steps}, held-out {best.success:.0%}"))
        return best_values, best, epoch

    def _batches(
        self, lessons: Sequence[Lesson], rehearsal: Rehearsal, held_out: HeldOut, rng: np.random.Generator
    ) -> Batches:
        batches: Batches = []
        rehearsed: list[Lesson] = []
        if drawn := rehearsal.draw(len(lessons), held_out.by_fact, rng):
            rehearsed, _ = prepare_lessons(
                drawn, self.entries, self.differentiator, self.recipe, silent, level_facts=False
            )
        while len(batches) < _LEAST_STEPS:
            batches += shuffled_batches([*lessons, *rehearsed], self.differentiator, rng)
        return batches

    def _epoch(self, batches: Batches, rng: np.random.Generator, epoch: int, *, pinned: bool, note: str) -> None:
        most_steps = self.steps + len(batches) * (self.recipe.max_epochs - epoch + 1)
        for members, batch in batches:
            self.progress(Update("Writing", self.steps, most_steps, f"step {self.steps}, {note}"))
            placement = Placement([lesson.reads for lesson in members], batch, self.entries.parts)
            routing = join_choices([lesson.routing for lesson in members], batch) if pinned else None
            targets = batch_targets(members, batch, self.differentiator.model.vocabulary_size)
            step = self.differentiator.step(
                batch,
                placement.deltas(self.descent.values, self.recipe.noise, rng),
                targets,
                routing,
                batch_first_stream(members, batch),
            )
            self.descent.step(placement, require_finite(step.gradients))
            self.steps += 1


def require_finite(gradients: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    if not all(np.isfinite(gradient).all() for gradient in gradients.values()):
        raise EngineError("The gradient is not finite. Check that the model answers sensibly.")
    return gradients
