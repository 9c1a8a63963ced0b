"""Trains a reader's pointer."""

import math
import random
from collections.abc import Sequence

import numpy as np

from engraft.memory.reader.candidates import NO_ANSWER, candidates
from engraft.memory.reader.cases import Asked, Case, blur, draw_case, recalled
from engraft.memory.reader.features import COUNTS, pairs
from engraft.memory.reader.pointer import Pointer
from engraft.progress import Update
from engraft.training.loop import Position, Task
from engraft.training.optimiser import Adam

_BATCH, _TRIED = 24, 200
_POINTER_RATE, _DECAY = 3.5e-3, 0.1
_CASES_IN_A_ROUND = 384


class PointerTask(Task[list[Case]]):
    """Trains the pointer on about this many `cases`, drawn afresh in each round from the seed and its number."""

    def __init__(self, pointer: Pointer, asked: Sequence[Asked], cases: int, seed: int) -> None:
        self._pointer, self._asked, self._seed = pointer, asked, seed
        self._optimiser, self._right = Adam(pointer.weights, decay=_DECAY, orthogonal=True), list[bool]()
        super().__init__(-(-cases // _CASES_IN_A_ROUND), self._optimiser.arrays)

    def batches(self, at: Position, rng: np.random.Generator) -> Sequence[list[Case]]:
        own, noise = random.Random(f"{self._seed} {at.epoch - 1}"), np.random.default_rng([self._seed, at.epoch - 1])
        cases = [draw_case(asked, own) for asked in own.choices(self._asked, k=_CASES_IN_A_ROUND)]
        cases.sort(key=lambda case: max(len(pair.features) for pair in case.pairs))  # a batch is padded to its longest
        batches = [cases[start : start + _BATCH] for start in range(0, len(cases), _BATCH)]
        for batch in (batches := own.sample(batches, len(batches))):
            blur([pair for case in batch for pair in case.pairs], COUNTS, noise)
        return batches

    def step(self, batch: list[Case], at: Position, rng: np.random.Generator) -> None:
        gradients, probabilities = self._pointer.gradients(batch)
        rate = _POINTER_RATE * _schedule(at.steps + 1, self.max_epochs * at.batches)
        self._optimiser.step(gradients, {name: rate * (3 if name == "in" else 1) for name in gradients})
        self._right = [*self._right, *(probabilities > 0.5)][-_CASES_IN_A_ROUND:]

    def report(self, at: Position) -> Update:
        note = f"{np.mean(self._right):.0%} right" if self._right else ""
        return Update("Training the pointer", at.epoch - 1, self.max_epochs, note)

    def validate(self, unseen: Sequence[Asked]) -> float:
        """Return how often the pointer's first choice is right on some of these."""
        rng, marks = random.Random(self._seed), []
        for asked in rng.sample(unseen, min(_TRIED, len(unseen))):
            items, answers = recalled(asked, rng)
            first, *_ = candidates(self._pointer.point(pairs(asked.question, items)), items)
            marks.append(first.text == (asked.text if answers else NO_ANSWER))
        return float(np.mean(marks))


def _schedule(step: int, steps: int) -> float:
    return min(step / (0.03 * steps), 1) * (1 + math.cos(math.pi * step / (steps + 1))) / 2
