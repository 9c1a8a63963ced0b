"""Trains a reader: first the pointer, then the gates through the frozen model."""

import math
import random
from collections.abc import Sequence

import numpy as np

from engraft.autodiff.gradient import Differentiator
from engraft.memory.lexicon import Lexicon
from engraft.memory.reader.candidates import NO_ANSWER, candidates
from engraft.memory.reader.cases import Asked, Case, blur, draw_case, recalled
from engraft.memory.reader.features import COUNTS, pairs
from engraft.memory.reader.gates import Gates, Reply
from engraft.memory.reader.pointer import Pointer
from engraft.progress import Update
from engraft.runtime.batch import Line
from engraft.runtime.chat import Prompter
from engraft.training.loop import Position, Task
from engraft.training.optimiser import Adam

_BATCH, _GATE_BATCH, _TRIED = 24, 8, 200
_POINTER_RATE, _DECAY, _GATE_RATE = 3.5e-3, 0.1, 0.01
_CASES_IN_A_ROUND = 384


def site_size(lexicon: Lexicon, differentiator: Differentiator) -> float:
    """Measure the typical size of a number at the gates' site."""
    tokens = tuple(Prompter(lexicon.model).tokens(NO_ANSWER, "What is my name?"))
    ((_, batch),) = differentiator.batches([Line(tokens, (len(tokens) - 1,))])
    (stream,) = differentiator.forward(batch, {}).streams.values()
    return float(np.median(np.abs(stream[batch.cells[0]]).mean(1)))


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


class GateTask(Task[list[Reply]]):
    """Trains the gates for this many `steps`, on what the trained pointer finds."""

    def __init__(self, pointer: Pointer, gates: Gates, asked: Sequence[Asked], steps: int, seed: int) -> None:
        self._pointer, self._gates, self._asked, self._seed = pointer, gates, asked, seed
        self._optimiser = Adam(gates.weights)
        super().__init__(steps, self._optimiser.arrays)

    def batches(self, at: Position, rng: np.random.Generator) -> Sequence[list[Reply]]:
        own = random.Random(f"{self._seed} gates {at.epoch - 1}")
        return [[self._reply(asked, own)[0] for asked in own.choices(self._asked, k=_GATE_BATCH)]]

    def step(self, batch: list[Reply], at: Position, rng: np.random.Generator) -> None:
        gradients, rate = self._gates.gradients(batch), _GATE_RATE * _schedule(at.epoch, self.max_epochs)
        self._optimiser.step(gradients, {name: rate * (1 if name in ("up", "down") else 10) for name in gradients})

    def report(self, at: Position) -> Update:
        return Update("Training the gates", at.steps, self.max_epochs)

    def validate(self, unseen: Sequence[Asked]) -> tuple[float, float]:
        """Return how often the pointer is right on these, and the chance of copying that best explains the replies."""
        rng = random.Random(self._seed)
        tried = [self._reply(asked, rng) for asked in rng.sample(unseen, min(_TRIED, len(unseen)))]
        replies = [reply for reply, _ in tried]
        modelled, shares = np.concatenate(self._gates.probabilities(replies)), np.hstack([r.shares for r in replies])
        chances = np.linspace(0.05, 0.95, 19)[:, None]
        fit = np.log(chances * shares + (1 - chances) * modelled + 1e-12).sum(1)
        return float(np.mean([right for _, right in tried])), round(float(chances[fit.argmax(), 0]), 2)

    def _reply(self, asked: Asked, rng: random.Random) -> tuple[Reply, bool]:
        """The right reply under the pointer's counts, and whether it is the pointer's first choice."""
        items, answers = recalled(asked, rng)
        counted = candidates(self._pointer.point(pairs(asked.question, items)), items)
        text = asked.text if answers and asked.text else NO_ANSWER
        return self._gates.replies(asked.question.text, counted, [text])[0], counted[0].text == text


def _schedule(step: int, steps: int) -> float:
    return min(step / (0.03 * steps), 1) * (1 + math.cos(math.pi * step / (steps + 1))) / 2
