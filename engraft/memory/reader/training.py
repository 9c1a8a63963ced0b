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
_REPEATED, _REMEMBERED = 128, 3000  # of a round's questions are among those that were missed last

Drawn = tuple[int | None, Case]  # with its question's number, unless that is being repeated


class PointerTask(Task[list[Drawn]]):
    """Trains the pointer on about this many `cases`, drawn afresh in each round.

    Most questions are soon easy, so some that it has missed are put to it again.
    """

    def __init__(self, pointer: Pointer, asked: Sequence[Asked], cases: int, seed: int) -> None:
        self._pointer, self._asked, self._seed = pointer, asked, seed
        self._optimiser, self._right = Adam(pointer.weights, decay=_DECAY, orthogonal=True), list[bool]()
        super().__init__(-(-cases // _CASES_IN_A_ROUND), self._optimiser.arrays, {"missed": []})

    def batches(self, at: Position, rng: np.random.Generator) -> Sequence[list[Drawn]]:
        own, noise = random.Random(f"{self._seed} {at.epoch - 1}"), np.random.default_rng([self._seed, at.epoch - 1])
        again = own.sample(missed := self.state["missed"], min(len(missed) // 4, _REPEATED))
        fresh = own.choices(range(len(self._asked)), k=_CASES_IN_A_ROUND - len(again))
        cases: list[Drawn] = [(number, draw_case(self._asked[number], own)) for number in fresh]
        cases += [(None, draw_case(self._asked[number], own)) for number in again]
        cases.sort(key=lambda one: max(len(pair.features) for pair in one[1].pairs))  # a batch is padded to its longest
        batches = [cases[start : start + _BATCH] for start in range(0, len(cases), _BATCH)]
        for batch in (batches := own.sample(batches, len(batches))):
            blur([pair for _, case in batch for pair in case.pairs], COUNTS, noise)
        return batches

    def step(self, batch: list[Drawn], at: Position, rng: np.random.Generator) -> None:
        gradients, probabilities = self._pointer.gradients([case for _, case in batch])
        rate = _POINTER_RATE * _schedule(at.steps + 1, self.max_epochs * at.batches)
        self._optimiser.step(gradients, {name: rate * (3 if name == "in" else 1) for name in gradients})
        fresh = [
            (number, right) for (number, _), right in zip(batch, probabilities > 0.5, strict=True) if number is not None
        ]
        self._right = [*self._right, *(right for _, right in fresh)][-_CASES_IN_A_ROUND:]
        self.state["missed"] += [number for number, right in fresh if not right]

    def end_epoch(self, at: Position, time_is_up: bool) -> bool:
        del self.state["missed"][:-_REMEMBERED]
        return False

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
