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

    task: int = 0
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
    def step(self, batch: Item, at: Position, rng: np.random.Generator) -> None:
        """Take one step of the optimiser."""

    @abstractmethod
    def report(self, at: Position) -> Update:
        """Describe the progress so far."""

    def end_epoch(self, at: Position, time_is_up: bool) -> bool:
        """Return whether to stop early."""
        return False


def train(
    tasks: Sequence[Task[Any]], seed: int, resources: Resources, checkpoint: Checkpoint | None = None
) -> Position:
    """Run the tasks in turn, and return where the last one ended. Each takes a step even if the time is up."""
    rng, at = np.random.default_rng(seed), Position()
    arrays = {f"{number} {name}": array for number, task in enumerate(tasks) for name, array in task.arrays.items()}

    def snapshot() -> dict[str, Any]:
        return {"rng": rng.bit_generator.state, "states": deepcopy([task.state for task in tasks])}

    def restore(notes: dict[str, Any]) -> None:
        rng.bit_generator.state = notes["rng"]
        for task, state in zip(tasks, notes["states"], strict=True):
            task.state.update(state)

    if saved := checkpoint and checkpoint.resume(arrays):
        at = Position(**saved["at"])
        restore(saved["epoch's start"])
    while True:
        start, task = snapshot(), tasks[at.task]
        at.batches = len(batches := task.batches(at, rng))
        if saved:
            restore(saved["now"])
            saved = None
        for batch in batches[at.done :]:
            resources.progress(task.report(at))
            task.step(batch, at, rng)
            at.done, at.steps = at.done + 1, at.steps + 1
            if checkpoint and checkpoint.due:
                checkpoint.save(arrays, {"at": asdict(at), "epoch's start": start, "now": snapshot()})
            if resources.time_is_up:
                break
        late = resources.time_is_up
        if not (task.end_epoch(at, late) or late or at.epoch >= task.max_epochs):
            at.epoch, at.done = at.epoch + 1, 0
        elif at.task + 1 < len(tasks):
            at = Position(at.task + 1)
        else:
            return at
