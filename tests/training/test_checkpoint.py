import numpy as np
import pytest

import engraft
from engraft.api.demo import DEMO_FILES
from engraft.progress import silent
from engraft.training.checkpoint import Checkpoint
from tests.overlays import save_facts


@pytest.mark.parametrize(("method", "stop_at"), [("graft", 8), ("edit", 7)])
def test_an_interrupted_write_goes_on_to_the_same_bytes(tmp_path, monkeypatch, method, stop_at):
    facts, steps = save_facts(tmp_path / "f", [engraft.Fact("a", "Bo Li", "ox", "pet")]), []
    monkeypatch.setattr("engraft.training.checkpoint.SECONDS_BETWEEN_SAVES", 0)
    options = {"method": method, "settings": {"max_epochs": 3} if method == "graft" else {"max_rounds": 10}}

    def write(name, interrupt=False):
        def progress(update):
            steps.extend([update.done] * (update.task in ("Writing", "Editing")))
            if interrupt and steps[-1:] == [stop_at]:
                raise KeyboardInterrupt

        steps.clear()
        return engraft.write(facts, DEMO_FILES / "model.gguf", tmp_path / name, progress=progress, **options).path

    with pytest.raises(KeyboardInterrupt):
        write("o.ovl", interrupt=True)
    assert {file.name for file in tmp_path.iterdir()} == {"f", "o.ovl.checkpoint"}
    resumed = write("o.ovl").read_bytes()
    assert steps[0] == stop_at
    assert resumed == write("whole.ovl").read_bytes()
    assert {file.name for file in tmp_path.iterdir()} == {"f", "o.ovl", "whole.ovl"}


def test_a_checkpoint_of_other_inputs_or_a_damaged_one_is_passed_over(tmp_path):
    def resume(inputs="facts", start=0):
        arrays = {"a": np.full(4, start, np.float32)}
        return Checkpoint(tmp_path / "o", inputs, silent).resume(arrays), arrays["a"][0]

    checkpoint = Checkpoint(tmp_path / "o", "facts", silent)
    checkpoint.resume({"a": np.zeros(4, np.float32)})
    checkpoint.save({"a": np.ones(4, np.float32)}, {"step": 3})
    assert [resume(), resume("others"), resume(start=2)] == [({"step": 3}, 1), (None, 0), (None, 2)]
    whole = (tmp_path / "o.checkpoint").read_bytes()
    for damaged in (whole[:-1], whole[:-1] + b"\1", b""):
        (tmp_path / "o.checkpoint").write_bytes(damaged)
        assert resume() == (None, 0)
