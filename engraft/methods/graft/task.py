"""The graft's epochs: routing is pinned and then released, and facts that fail the check are trained further."""

import random
from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from engraft.methods.graft.data import GraftData, Text
from engraft.methods.graft.trainer import GraftTrainer
from engraft.progress import Update, silent
from engraft.training.check import Check
from engraft.training.examples import Example
from engraft.training.loop import Position, Task
from engraft.training.placement import Values
from engraft.training.samples import Sample, record_samples

_RECORDED_TOGETHER = 32  # batches whose negative examples the base model is run on at once, which bounds their memory
_LOSS_MEMORY = 0.8
_COOLING = 0.4  # the last share of the epochs, over which steps shrink, lest the last examples decide among siblings
_COOLEST, _RETRY_PACE = 0.1, 0.3  # of a full step: at the end of that, and in the epochs after a failed check
_FEWEST_STEPS, _FEWEST_CELLS = 16, 64  # of an epoch, and of a batch: with fewer steps, the same tokens teach far less


class GraftTask(Task[list[Text]]):
    """Trains on new texts in each epoch. `best_values` did `best` in a `check`."""

    def __init__(self, trainer: GraftTrainer, data: GraftData, check: Callable[[Values], Check]) -> None:
        self.trainer, self.data, self.config, self._check = trainer, data, data.config, check
        self.best_values = trainer.result()
        arrays = trainer.optimiser.arrays | {f"best {site}": table for site, table in self.best_values.items()}
        state: dict[str, Any] = {"best": None, "failed": [], "losses": {}}
        super().__init__(self.config.max_epochs + self.config.retries, arrays, state)
        self._batches, self._negatives = list[list[Text]](), dict[Example, Sample]()
        self._cells = max(1 << int(np.log2(sum(data.amounts({}).values()) / _FEWEST_STEPS + 1)), _FEWEST_CELLS)

    @property
    def best(self) -> Check:
        return Check(**self.state["best"])

    def batches(self, at: Position, rng: np.random.Generator) -> Sequence[list[Text]]:
        data, failed = self.data, set(self.state["failed"])
        amounts = data.amounts(self.state["losses"])
        amounts = data.amounts_after([fact for fact in amounts if fact.id in failed]) if failed else amounts
        drawn = data.draw(amounts, random.Random(int(rng.integers(1 << 32))))
        drawn = sorted((drawn[i] for i in rng.permutation(len(drawn))), key=lambda text: text[-1].context)
        batches = self.trainer.differentiator.batches([*map(data.line, drawn)], self._cells)
        packed = [[drawn[member] for member in members] for members, _ in batches]
        self._batches, self._negatives = [packed[i] for i in rng.permutation(len(packed))], {}
        return self._batches

    def step(self, batch: list[Text], at: Position) -> None:
        differentiator, known = self.trainer.differentiator, self.state["losses"]
        if any(not text[-1].reply and text[-1] not in self._negatives for text in batch):
            self._record_negatives(at.done - at.done % _RECORDED_TOGETHER)
        left = 1 - (at.epoch - 1 + at.done / at.batches) / max(self.config.max_epochs, 1)
        self.trainer.pace = float(np.clip(left / _COOLING, _COOLEST, 1)) if left > 0 else _RETRY_PACE
        vocabulary = differentiator.model.vocabulary_size
        samples = [
            self.data.sample(text, vocabulary) if text[-1].reply else self._negatives[text[-1]] for text in batch
        ]
        for members, packed in differentiator.batches([sample.line for sample in samples], self._cells):
            own = [samples[member] for member in members]
            losses = self.trainer.step((own, packed), pinned=at.epoch <= self.config.pinned_epochs)
            for sample, rows in zip(own, packed.rows, strict=True):
                if (example := sample.example).reply:
                    loss = float(losses[rows[-len(example.reply) :]].sum())
                    known[example.fact.id] = loss + _LOSS_MEMORY * (known.get(example.fact.id, loss) - loss)

    def _record_negatives(self, first: int) -> None:
        examples = [
            t[-1] for batch in self._batches[first : first + _RECORDED_TOGETHER] for t in batch if not t[-1].reply
        ]
        samples, _ = record_samples(examples, self.data.entries, self.trainer.differentiator, self.config, silent)
        self._negatives = {sample.example: sample for sample in samples}

    def report(self, at: Position) -> Update:
        if failed := self.state["failed"]:
            return Update("Writing again", at.done, at.batches, f"{len(failed)} failed the check")
        most_steps = at.steps - at.done + at.batches * (self.config.max_epochs - at.epoch + 1)
        return Update("Writing", at.steps, most_steps, f"epoch {at.epoch}")

    def end_epoch(self, at: Position, time_is_up: bool) -> bool:
        if at.epoch < self.config.max_epochs and not time_is_up:
            return False
        now = self._check(values := self.trainer.result())
        if self.state["best"] is None or now.success >= self.best.success:
            self.state["best"] = asdict(now)
            for site, table in self.best_values.items():
                table[...] = values[site]
        self.state["failed"] = list(now.failures)
        return not now.failures
