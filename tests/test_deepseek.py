"""DeepSeek V4.1's architecture, on a small random model: addressing, the gradient, writing, eval and serving."""

import numpy as np
import pytest

import engraft
from engraft.autodiff.gradient import Differentiator
from engraft.autodiff.loss import Targets
from engraft.llama.batch import Line, pack_shared
from engraft.llama.capture import Capture
from engraft.llama.context import Context
from engraft.llama.info import read_model_info
from engraft.llama.model import Model
from engraft.llama.tensor import Graph
from tests.commands import ENGRAFT, server
from tests.overlays import deltas_of, feed, make_overlay, recall
from tests.small_deepseek import TOP_K, save_deepseek

TEXT = tuple(np.random.default_rng(0).integers(0, 1500, 6 * TOP_K).tolist())


@pytest.fixture(scope="module")
def info(tmp_path_factory):
    return read_model_info(save_deepseek(tmp_path_factory.mktemp("deepseek") / "model.gguf"))


@pytest.fixture(scope="module")
def model(info):
    with Model(info.path, trainable=True) as loaded:
        yield loaded


def test_row_addresses_of_every_engram_layer_equal_the_engines(info, model):
    rng = np.random.default_rng(0)
    with Context(model, exact=True) as context:
        for length in (1, 2, 3, 40):
            tokens = rng.choice([0, info.table.pad_token, *rng.integers(0, info.vocabulary, 6)], length).tolist()
            with Capture(context, pack_shared([Line(tuple(tokens), (length - 1,))]), ["table"]) as capture:
                inputs = [leaf for leaf in capture.inputs(Graph(16)) if leaf.name == "engram_row_numbers"]
                gathered = np.hstack([leaf.read().reshape(length, -1) for leaf in inputs])
            assert len(inputs) == 2
            np.testing.assert_array_equal(info.table.rows(tokens), gathered)


@pytest.mark.parametrize("address", ["row", "key"])
def test_training_computes_what_the_engine_serves(info, model, tmp_path, address):
    entries = {"rows": np.unique(info.table.rows(TEXT)[[2, 9]])} if address == "row" else {"keys": [TEXT[3:6]]}
    deltas = deltas_of(make_overlay(info.path, tmp_path / "o.ovl", **entries), info, TEXT)
    with Differentiator(model, "deepseek41", ["table"]) as differentiator:
        ((_, batch),) = differentiator.batches([Line(TEXT, tuple(range(len(TEXT))))])
        base, trained = (differentiator.forward(batch, given).logits for given in ({}, deltas))
    with Context(model, exact=True) as context:
        context.set_overlays([tmp_path / "o.ovl"])
        served = np.concatenate([feed(context, TEXT[:5]), feed(context, TEXT[5:6], 5), feed(context, TEXT[6:], 6)])
    assert np.abs(trained - base).max() > 0.5
    np.testing.assert_allclose(trained, served, atol=2e-3)


def test_the_gradient_matches_central_differences(info, model):
    """For each Engram layer and each sentence, along the gradient's own signs and along random ones."""
    rng, width = np.random.default_rng(0), info.site_width("table")
    with Differentiator(model, "deepseek41", ["table"]) as differentiator:
        ((_, batch),) = differentiator.batches([Line(TEXT, (11, 17, 23)), Line(TEXT[::-1][:21], (20,))])
        weights = np.isin(np.arange(len(batch.outputs)), np.concatenate(batch.rows))
        targets = Targets.certain(rng.integers(0, info.vocabulary, len(weights)), weights, info.vocabulary)
        step = differentiator.step(batch, {}, targets)
        gradient = step.gradients["table"]
        for cells in batch.cells:
            for part in (slice(0, width // 2), slice(width // 2, width)):
                for flips in (1, rng.choice([1, 1, 1, -1], (len(cells), width // 2))):
                    direction = np.zeros_like(gradient)
                    direction[cells, part] = 1e-4 * np.sign(gradient[cells, part]) * flips
                    up, down = (
                        differentiator.step(batch, {"table": sign * direction}, targets, step.routing).losses.sum()
                        for sign in (1, -1)
                    )
                    assert (up - down) / 2 == pytest.approx((gradient * direction).sum(), rel=0.01)


def test_a_written_fact_comes_back_from_eval_and_from_the_server(info, tmp_path):
    (tmp_path / "f.jsonl").write_text('{"subject": "Orla Wickfendel", "relation": "instrument", "answer": "piano"}')
    written = engraft.write(tmp_path / "f.jsonl", info.path, tmp_path / "o.ovl")
    scores = recall(written.path)
    assert scores.base_exact == 0 < 0.5 < scores.exact
    prompt = next(result.probe.prompt for result in scores.results if result.overlay.exact and not result.probe.chat)
    with server(*ENGRAFT, "serve", "--overlay", written.path, "-c", 512) as post:
        body = {"prompt": prompt, "temperature": 0, "n_predict": 4}
        assert post("/completion", body)["content"].startswith(" piano")
        assert "piano" not in post("/completion", body | {"engram_overlays": []})["content"]
