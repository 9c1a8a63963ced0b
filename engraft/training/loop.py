"""The training loop: epochs of batches, with progress, checkpoints and the time limit."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import asdict, dataclass
from typing import Any, Generic, TypeVar

import numpy as np

from engraft.progress import Update
from engraft.session import Resources
from engraft.training.checkpoint import Checkpoint

Item = TypeVar("Item")


@dataclass
class Position:
    """How far a task has come: `done` of the `batches` of `epoch`, which counts from 1, and `steps` in all."""

    epoch: int = 1
    done: int = 0
    batches: int = 0
    steps: int = 0


class Task(ABC, Generic[Item]):
    """Something to train. All that it changes is in `arrays` (in place) and `state` (JSON), which checkpoints keep."""

    def __init__(self, max_epochs: int, arrays: dict[str, np.ndarray], state: dict[str, Any] | None = None) -> None:
        self.max_epochs, self.arrays, self.state = max_epochs, arrays, state or {}

    @abstractmethod
    def batches(self, at: Position, rng: np.random.Generator) -> Sequence[Item]:
        """Draw an epoch's batches. They may not depend on its own `arrays`, since a resumed run draws them again."""

    @abstractmethod
    def step(self, batch: Item, at: Position) -> None:
        """Take one step of the optimiser."""

    @abstractmethod
    def report(self, at: Position) -> Update:
        """Describe the progress so far."""

    def end_epoch(self, at: Position, time_is_up: bool) -> bool:
        """Return whether to stop early."""
        return False


def train(task: Task[Any], seed: int, resources: Resources, checkpoint: Checkpoint | None = None) -> Position:
    """Run a task, and return where it ended. It takes a step even if the time is up."""
    rng, at = np.random.default_rng(seed), Position()
    if saved := checkpoint and checkpoint.resume(task.arrays):
        at, rng.bit_generator.state, task.state = Position(**saved["at"]), saved["rng"], saved["epoch's start"]
    while True:
        start = {"rng": rng.bit_generator.state, "epoch's start": deepcopy(task.state)}
        at.batches = len(batches := task.batches(at, rng))
        if saved:
            task.state, saved = saved["now"], None
        for batch in batches[at.done :]:
            resources.progress(task.report(at))
            task.step(batch, at)
            at.done, at.steps = at.done + 1, at.steps + 1
            if checkpoint and checkpoint.due:
                checkpoint.save(task.arrays, {"at": asdict(at), "now": task.state, **start})
            if resources.time_is_up:
                break
        late = resources.time_is_up
        if task.end_epoch(at, late) or late or at.epoch >= task.max_epochs:
            return at
        at.epoch, at.done = at.epoch + 1, 0
