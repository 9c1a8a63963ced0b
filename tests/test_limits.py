"""Writes under limits of memory and time, and on a table of the real size."""

import itertools

import numpy as np
import pytest

import engraft
from benchmarks import full_size
from engraft.autodiff.gradient import Differentiator
from engraft.autodiff.loss import Targets
from engraft.llama.batch import Line
from engraft.llama.model import Model
from engraft.overlay.format import load_overlay
from tests import commands
from tests.autodiff.test_gradient import engine_gradients, random_problem
from tests.overlays import save_facts
from tests.small_models import ARCHITECTURES, SITES, VOCABULARY

FACTS = [engraft.Fact("a", "Orla Venn", "cello", "instrument")]


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_recomputing_layers_gives_the_same_gradient(small, architecture):
    path = small(architecture)[1]
    kept, again = (engine_gradients(path, random_problem(path, (11, 18)), recompute=on)[2] for on in (False, True))
    for ours, theirs in zip(kept, again, strict=True):
        for site in ours:
            np.testing.assert_array_equal(ours[site], theirs[site])


def test_recomputing_layers_takes_less_memory(small):
    architecture, path, needs = "qwen4exp", small("qwen4exp")[1], []
    for recompute in (False, True):
        with (
            Model(path, trainable=True) as model,
            Differentiator(model, architecture, SITES[architecture], recompute=recompute) as differentiator,
        ):
            ((_, batch),) = differentiator.batches([Line((5,) * 256, (255,))])
            ones = np.ones(len(batch.outputs), int)
            needs.append(differentiator.needs(batch, Targets.certain(ones, ones, VOCABULARY))[0])
    assert needs[1] < 0.9 * needs[0]


def test_max_memory_turns_recomputing_on_and_then_refuses(demo, tmp_path, monkeypatch):
    monkeypatch.setattr("engraft.training.forecast.own_memory", lambda: 0)
    facts = save_facts(tmp_path / "f", FACTS)
    free = engraft.forecast_write(facts, demo.model)
    tight = engraft.forecast_write(facts, demo.model, max_memory=free.memory - 1)
    assert (free.recomputes, tight.recomputes, free.seconds > 0) == (False, True, True)
    with pytest.raises(engraft.InputError, match="--max-memory"):
        engraft.write(facts, demo.model, tmp_path / "o.ovl", max_memory=tight.memory - 1)


def test_a_dry_run_writes_nothing_and_amounts_need_units_that_exist(demo, tmp_path):
    command = ("write", save_facts(tmp_path / "f", FACTS), "-m", demo.model, "--dry-run")
    assert "GB of memory" in commands.engraft(*command, "--max-memory", "4GiB", cwd=tmp_path).stdout
    assert [path.name for path in tmp_path.iterdir()] == ["f"]
    commands.assert_refused(commands.engraft(*command, "--max-time", "soon"), "--max-time", "10m")


@pytest.mark.parametrize("method", ["graft", "edit"])
def test_when_the_time_is_up_the_overlay_so_far_is_saved(demo, tmp_path, monkeypatch, method):
    checks = itertools.count()
    monkeypatch.setattr("engraft.session.Resources.time_is_up", property(lambda _: next(checks) > 1))
    overlay = load_overlay(
        engraft.write(save_facts(tmp_path / "f", FACTS), demo.model, tmp_path / "o", method=method).path
    )
    assert overlay.recipe.get("epochs") == 1 or overlay.recipe["rounds"] < 6
    assert overlay.row_deltas.any()


def test_the_last_of_320_million_rows_is_written_and_served_in_little_memory(tmp_path):
    small = full_size.small_layers(tmp_path)
    model, overlay = full_size.with_large_table(small, tmp_path), tmp_path / "o.ovl"
    assert full_size.write(model, overlay, "--max-time", "1s") < 2000
    written = load_overlay(overlay)
    assert (written.rows[-1], written.row_deltas[-1].any()) == (319_999_999, True)
    assert full_size.serve(model, overlay, "auto")[1] < 2000
