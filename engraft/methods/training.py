"""The training loop: epochs of descent, with routing pinned and then released, until held-out success stalls."""

from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass

import numpy as np

from engraft.autodiff.gradient import Differentiator
from engraft.errors import EngineError
from engraft.methods.checkpoint import Checkpoint
from engraft.methods.curriculum import Curriculum
from engraft.methods.descent import Descent, Placement, Values
from engraft.methods.entries import Entries
from engraft.methods.examples import Example
from engraft.methods.held_out import HeldOut, try_held_out
from engraft.methods.lessons import Lesson, batch_first_stream, batch_routing, batch_targets, shuffled_batches
from engraft.methods.means import Means
from engraft.methods.recipe import Recipe
from engraft.model.info import ModelInfo
from engraft.progress import Progress, Update
from engraft.runtime.batch import Batch

Batches = list[tuple[list[Lesson], Batch]]

_LEAST_STEPS = 12  # in an epoch: a few facts go round several times
_UNTRIED = HeldOut({}, -1.0, np.inf)


@dataclass
class _Standing:
    """How far training has come: `done` batches into `epoch`. `best` and `last` are of the epochs before it."""

    epoch: int = 1
    done: int = 0
    steps: int = 0
    improved_at: int = 0
    best: HeldOut = _UNTRIED
    last: HeldOut = _UNTRIED


@dataclass
class Trainer:
    differentiator: Differentiator
    entries: Entries
    descent: Descent
    recipe: Recipe
    info: ModelInfo
    checkpoint: Checkpoint
    means: Means
    progress: Progress

    def run(
        self, curriculum: Curriculum, rehearsed: Collection[str], stopping: Sequence[Example]
    ) -> tuple[Values, HeldOut, int]:
        """The best values, how they fared, and the number of epochs run. Only released routing can be the best."""
        recipe, rng, at = self.recipe, np.random.default_rng(self.recipe.seed), _Standing()
        pinned_epochs = min(recipe.pinned_epochs if self.info.experts else 0, recipe.max_epochs - 1)
        best_values = {site: table.copy() for site, table in self.descent.averaged.items()}
        arrays = self.descent.arrays | {f"best {site}": table for site, table in best_values.items()}
        if saved := self.checkpoint.resume(arrays):
            at = _Standing(**saved["at"] | {name: HeldOut(**saved["at"][name]) for name in ("best", "last")})
            rng.bit_generator.state = saved["rng at the epoch's start"]
        while True:
            start, batches = rng.bit_generator.state, self._batches(curriculum, at, rng)
            if saved:
                rng.bit_generator.state, saved = saved["rng"], None
            most_steps = at.steps - at.done + len(batches) * (recipe.max_epochs - at.epoch + 1)
            note = f"held-out {at.best.success:.0%}" if at.best.by_fact else "held-out not tried yet"
            for members, batch in batches[at.done :]:
                self.progress(Update("Writing", at.steps, most_steps, f"step {at.steps}, {note}"))
                left = 1 - (at.epoch - 1 + at.done / len(batches)) / recipe.max_epochs
                pace = min(0.2 + 2 * left, 1) if recipe.drills else 1
                self._step(members, batch, rng, pace, pinned=at.epoch <= pinned_epochs)
                at.done, at.steps = at.done + 1, at.steps + 1
                if self.checkpoint.due:
                    notes = {"at": asdict(at), "rng at the epoch's start": start, "rng": rng.bit_generator.state}
                    self.checkpoint.save(arrays, notes)
                if self.means.time_is_up:
                    break
            if (is_late := self.means.time_is_up) or at.epoch > pinned_epochs:
                now = try_held_out(stopping, self.entries, self.descent.averaged, self.differentiator, rehearsed)
                if self._judge(at, now, best_values) or is_late:
                    break
            at.epoch, at.done = at.epoch + 1, 0
        self.progress(Update("Writing", at.steps, at.steps, f"step {at.steps}, held-out {at.best.success:.0%}"))
        return best_values, at.best, at.epoch

    def _judge(self, at: _Standing, now: HeldOut, best_values: Values) -> bool:
        """Records how an epoch ended, and says whether it is the last."""
        recipe, steady, at.last = self.recipe, min(at.last.success, now.success), now
        # Success keeps rising after the training loss has flattened. With few facts it moves in big steps, so a clear
        # fall in the held-out loss counts too.
        if now.success > at.best.success or (now.success < 1 and now.loss < 0.8 * at.best.loss):
            at.improved_at = at.epoch
        if (now.success, -now.loss) > (at.best.success, -at.best.loss):
            at.best = now
            for site, table in best_values.items():
                table[...] = self.descent.averaged[site]
        stalled = at.epoch - at.improved_at >= recipe.patience and at.best.success >= 0.5  # or it has hardly begun
        return stalled or at.epoch == recipe.max_epochs or steady >= (recipe.enough_success or np.inf)

    def _batches(self, curriculum: Curriculum, at: _Standing, rng: np.random.Generator) -> Batches:
        batches: Batches = []
        while len(batches) < _LEAST_STEPS:
            batches += shuffled_batches(curriculum.lessons(at.epoch, at.last, rng), self.differentiator, rng)
        return batches

    def _step(
        self, members: Sequence[Lesson], batch: Batch, rng: np.random.Generator, pace: float, *, pinned: bool
    ) -> None:
        placement = Placement([lesson.reads for lesson in members], batch, self.entries.parts)
        deltas, first = placement.deltas(self.descent.values, self.recipe.noise, rng), self.recipe.sites[0]
        if size := self.recipe.stream_noise * self.descent.sizes[first]:  # blurs the wording, as another one would
            deltas[first] += size * rng.standard_normal(deltas[first].shape, np.float32)
        step = self.differentiator.step(
            batch,
            deltas,
            batch_targets(members, batch, self.differentiator.model.vocabulary_size),
            batch_routing(members, batch, self.differentiator) if pinned else None,
            batch_first_stream(members, batch),
        )
        self.descent.step(placement, require_finite(step.gradients), pace)


def require_finite(gradients: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    if not all(np.isfinite(gradient).all() for gradient in gradients.values()):
        raise EngineError(
            "The gradient is not finite. Check that the model answers sensibly. On a GPU, try --gpu-layers 0, "
            "or for Vulkan set GGML_VK_DISABLE_COOPMAT=1."
        )
    return gradients
