"""The graft's epochs and its stopping rule: routing is pinned and then released, until validation stalls."""

from collections.abc import Sequence
from dataclasses import asdict

import numpy as np

from engraft.methods.graft.config import GraftConfig
from engraft.methods.graft.data import GraftData
from engraft.progress import Update, silent
from engraft.training.examples import Example
from engraft.training.loop import Position, Task
from engraft.training.samples import Sample, example_line, record_samples, reply_sample
from engraft.training.trainer import EntryTrainer
from engraft.training.validation import ValidationResult, validate

_RECORDED_TOGETHER = 16  # batches whose guards the base model is run on at once, which bounds their memory
_LOSS_MEMORY = 0.9
_LEAST_GAIN = 0.005  # in held-out success, for which training goes on


class GraftTask(Task[list[Example]]):
    """Trains on new lessons in each epoch. `best_values` fared `best`, always with routing released."""

    def __init__(self, trainer: EntryTrainer, data: GraftData, config: GraftConfig) -> None:
        self.trainer, self.data, self.config = trainer, data, config
        self.best_values = {site: table.copy() for site, table in trainer.optimiser.averaged.items()}
        arrays = trainer.optimiser.arrays | {f"best {site}": table for site, table in self.best_values.items()}
        untried = asdict(ValidationResult({}, -1.0, np.inf))
        state = {"best": untried, "last": untried, "best score": -2.0, "improved at": 0, "losses": {}}
        super().__init__(config.max_epochs, arrays, state)
        self._batches, self._guards = list[list[Example]](), dict[Example, Sample]()

    @property
    def best(self) -> ValidationResult:
        return ValidationResult(**self.state["best"])

    def batches(self, at: Position, rng: np.random.Generator) -> Sequence[list[Example]]:
        seed, differentiator = int(rng.integers(1 << 32)), self.trainer.differentiator
        drawn = self.data.draw(self.state["losses"], self.state["last"]["by_fact"], self.config, seed)
        drawn = sorted((drawn[i] for i in rng.permutation(len(drawn))), key=lambda example: example.context)
        lines = [example_line(example, self.data.entries) for example in drawn]
        packed = [[drawn[member] for member in members] for members, _ in differentiator.batches(lines)]
        self._batches, self._guards = [packed[i] for i in rng.permutation(len(packed))], {}
        return self._batches

    def step(self, batch: list[Example], at: Position, rng: np.random.Generator) -> None:
        differentiator, entries = self.trainer.differentiator, self.data.entries
        vocabulary, known = differentiator.model.vocabulary_size, self.state["losses"]
        if at.done % _RECORDED_TOGETHER == 0 or not self._guards:
            self._record_guards(at.done - at.done % _RECORDED_TOGETHER)
        samples = [
            reply_sample(e, entries.reads(e.tokens[:-1]), vocabulary, self.config) if e.reply else self._guards[e]
            for e in batch
        ]
        for members, packed in differentiator.batches([sample.line for sample in samples]):
            own = [samples[member] for member in members]
            losses = self.trainer.step((own, packed), rng, pinned=self.is_pinned(at))
            for sample, rows in zip(own, packed.rows, strict=True):
                if sample.example.reply:
                    id, loss = sample.example.fact.id, float(losses[rows].sum())
                    known[id] = _LOSS_MEMORY * known.get(id, loss) + (1 - _LOSS_MEMORY) * loss

    def _record_guards(self, first: int) -> None:
        guards = [e for batch in self._batches[first : first + _RECORDED_TOGETHER] for e in batch if not e.reply]
        setting = self.data.entries, self.trainer.differentiator, self.config, silent
        samples = record_samples(guards, *setting, level_facts=False)[0] if guards else []
        self._guards = {sample.example: sample for sample in samples}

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
        setting = data.entries, values, self.trainer.differentiator
        now = validate(data.validation, *setting, {fact.id for fact in data.rehearsed})
        score = now.success - (validate(data.near_misses, *setting).success / 2 if data.near_misses else 0)
        steady, state["last"] = min(state["last"]["success"], now.success), asdict(now)

        # Success keeps rising after the training loss has flattened. With few facts it moves in big steps, so a clear
        # fall in the validation loss counts too.
        if score > state["best score"] + _LEAST_GAIN or (now.success < 1 and now.loss < 0.8 * best.loss):
            state["improved at"] = at.epoch
        if (score, -now.loss) > (state["best score"], -best.loss):
            state["best"], state["best score"] = asdict(now), score
            for site, table in self.best_values.items():
                table[...] = values[site]
        has_begun = self.best.success >= 0.5
        stalled = has_begun and at.epoch - state["improved at"] >= self.config.patience
        return bool(stalled or steady >= (self.config.enough_success or np.inf))
