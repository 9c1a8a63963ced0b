"""The loop and the optimiser, on a least-squares problem."""

import numpy as np
import pytest

from engraft.errors import EngineError
from engraft.progress import Update, silent
from engraft.session import Resources
from engraft.training.checkpoint import Checkpoint
from engraft.training.loop import Task, train
from engraft.training.optimiser import Adam

WANTED = np.array([1, -2, 3], np.float32)


class Regression(Task):
    """Its batches and its steps both change its state."""

    def __init__(self, max_epochs):
        self.optimiser = Adam({"w": np.zeros(3, np.float32)})
        super().__init__(max_epochs, self.optimiser.arrays, {"seen": 0})

    def batches(self, at, rng):
        self.state["seen"] += 100
        return list(rng.standard_normal((5, 8, 3), np.float32) + self.state["seen"] % 7 / 100)

    def step(self, batch, at):
        error = batch @ (self.optimiser.weights["w"] - WANTED)
        self.optimiser.step({"w": batch.T @ error}, 0.1)
        self.state["seen"] += 1

    def report(self, at):
        return Update("Fitting", at.steps)


@pytest.mark.parametrize("stop_at", [1, 7, 10, 149])
def test_a_task_that_is_interrupted_anywhere_ends_as_if_it_were_not(tmp_path, monkeypatch, stop_at):
    monkeypatch.setattr("engraft.training.checkpoint.SECONDS_BETWEEN_SAVES", 0)

    def run(progress):
        train(task := Regression(30), 0, Resources(progress), Checkpoint(tmp_path / "o", "inputs", silent))
        (tmp_path / "o.checkpoint").unlink()
        return task.optimiser.weights["w"].tolist(), task.state

    def interrupt(update):
        if update.done == stop_at:
            raise KeyboardInterrupt

    whole, updates = run(silent), []
    assert whole[0] == pytest.approx(WANTED, abs=0.05)
    with pytest.raises(KeyboardInterrupt):
        run(interrupt)
    assert (run(updates.append), updates[0].done) == (whole, stop_at)


def test_with_no_time_left_a_task_takes_one_step():
    train(task := Regression(3), 0, Resources(deadline=0))
    assert task.state["seen"] == 101


def test_each_row_keeps_its_own_clock_and_a_gradient_must_be_finite():
    optimiser, ones = Adam({"w": np.zeros((3, 2), np.float32)}), np.ones((1, 2), np.float32)
    for row in (0, 0, 0, 1):
        optimiser.step({"w": 5 * ones}, 0.1, np.array([row]))
    np.testing.assert_allclose(optimiser.weights["w"][:, 0], [-0.3, -0.1, 0], rtol=1e-5)
    with pytest.raises(EngineError, match="not finite"):
        optimiser.step({"w": np.nan * ones}, 0.1, np.array([2]))
