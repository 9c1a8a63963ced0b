"""The graft's epochs and its stopping rule: routing is pinned and then released, until validation stalls."""

from collections.abc import Sequence
from dataclasses import asdict

import numpy as np

from engraft.methods.graft.config import GraftConfig
from engraft.methods.graft.data import GraftData
from engraft.progress import Update, silent
from engraft.training.loop import Position, Task
from engraft.training.samples import Sample, SampleBatch, record_samples, shuffled_batches
from engraft.training.trainer import EntryTrainer
from engraft.training.validation import ValidationResult, validate

_LEAST_STEPS = 12  # in an epoch: a few facts go round several times


class GraftTask(Task[SampleBatch]):
    """Trains on the same `samples` in each epoch. `best_values` fared `best`, always with routing released."""

    def __init__(self, trainer: EntryTrainer, samples: list[Sample], data: GraftData, config: GraftConfig) -> None:
        self.trainer, self.recorded, self.data, self.config = trainer, samples, data, config
        self.best_values = {site: table.copy() for site, table in trainer.optimiser.averaged.items()}
        arrays = trainer.optimiser.arrays | {f"best {site}": table for site, table in self.best_values.items()}
        untried = asdict(ValidationResult({}, -1.0, np.inf))
        super().__init__(config.max_epochs, arrays, {"best": untried, "last": untried, "improved at": 0})

    @property
    def best(self) -> ValidationResult:
        return ValidationResult(**self.state["best"])

    def samples(self, at: Position, rng: np.random.Generator) -> list[Sample]:
        drawn = self.data.rehearse(len(self.recorded), self.state["last"]["by_fact"], rng)
        setting = self.data.entries, self.trainer.differentiator, self.config, silent
        return self.recorded + (record_samples(drawn, *setting, level_facts=False)[0] if drawn else [])

    def batches(self, at: Position, rng: np.random.Generator) -> Sequence[SampleBatch]:
        batches: list[SampleBatch] = []
        while len(batches) < _LEAST_STEPS:
            batches += shuffled_batches(self.samples(at, rng), self.trainer.differentiator, rng)
        return batches

    def step(self, batch: SampleBatch, at: Position, rng: np.random.Generator) -> None:
        self.trainer.step(batch, rng, pinned=self.is_pinned(at))

    def is_pinned(self, at: Position) -> bool:
        return at.epoch <= min(self.config.pinned_epochs, self.max_epochs - 1)

    def report(self, at: Position) -> Update:
        most_steps = at.steps - at.done + at.batches * (self.max_epochs - at.epoch + 1)
        note = f"held-out {self.best.success:.0%}" if self.best.by_fact else "held-out not tried yet"
        return Update("Writing", at.steps, most_steps, f"step {at.steps}, {note}")

    def end_epoch(self, at: Position, time_is_up: bool) -> bool:
        if self.is_pinned(at) and not time_is_up:
            return False
        data, values, best, state = self.data, self.trainer.optimiser.averaged, self.best, self.state
        now = validate(data.validation, data.entries, values, self.trainer.differentiator, data.rehearsed_facts)
        steady, state["last"] = min(state["last"]["success"], now.success), asdict(now)
        # Success keeps rising after the training loss has flattened. With few facts it moves in big steps, so a clear
        # fall in the validation loss counts too.
        if now.success > best.success or (now.success < 1 and now.loss < 0.8 * best.loss):
            state["improved at"] = at.epoch
        if (now.success, -now.loss) > (best.success, -best.loss):
            state["best"] = asdict(now)
            for site, table in self.best_values.items():
                table[...] = values[site]
        has_begun = self.best.success >= 0.5
        stalled = has_begun and at.epoch - state["improved at"] >= self.config.patience
        return bool(stalled or steady >= (self.config.enough_success or np.inf))
