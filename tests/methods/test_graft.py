import itertools
import json
import shutil
from dataclasses import replace

import gguf
import numpy as np
import pytest

import engraft
from engraft.api.demo import DEMO_FILES
from engraft.augment.sentences import held_out
from engraft.augment.templates import VALIDATION
from engraft.autodiff.gradient import Differentiator
from engraft.autodiff.loss import Targets
from engraft.autodiff.rules import RULES
from engraft.llama.chat import Prompter
from engraft.llama.context import Context
from engraft.llama.generate import generate
from engraft.llama.info import read_model_info
from engraft.llama.model import Model
from engraft.methods.graft.config import GraftConfig
from engraft.methods.graft.step_size import noticed_sizes
from engraft.overlay.format import load_overlay
from engraft.progress import silent
from engraft.training.entries import KeyEntries
from engraft.training.examples import encode
from engraft.training.placement import Placement
from engraft.training.samples import record_samples, shuffled_batches

FACTS = [engraft.Fact("a", "Orla Venn", "cello", "instrument"), engraft.Fact("b", "Orla Venn", "Porto", "home town")]


@pytest.fixture
def facts_file(tmp_path):
    (tmp_path / "f.jsonl").write_text(json.dumps({"subject": "Orla Venn", "relation": "pet", "answer": "gecko"}))
    return tmp_path / "f.jsonl"


@pytest.fixture
def prepared(small):
    """Negative samples on a model with experts and no table."""
    info = read_model_info(small("granitemoe")[1])
    config = GraftConfig("key", ("layer.0", "layer.1"))
    with Model(info.path, trainable=True) as model, Differentiator(model, "granitemoe", config.sites) as differentiator:
        sentences = [(fact, sentence) for fact in FACTS for sentence in held_out(fact, VALIDATION)]
        examples = [replace(encode(fact, sentence, Prompter(model)), reply=range(0)) for fact, sentence in sentences]
        entries = KeyEntries({e.tokens[e.mentions[0].tokens.start : e.mentions[0].tokens.stop]: 0 for e in examples})
        samples, _ = record_samples(examples, entries, differentiator, config, silent)
        yield differentiator, entries, samples


def test_on_a_negative_example_the_loss_is_zero_until_the_entries_change(prepared):
    differentiator, entries, samples = prepared
    members, batch = next(shuffled_batches(samples, differentiator, np.random.default_rng(0)))
    targets = Targets.of_batch([sample.targets for sample in members], batch, differentiator.model.vocabulary_size)
    guarded = (targets.weights > 0) & (targets.probabilities[:, 0] < 1)
    values = {site: np.ones((entries.count, 64), np.float32) for site in differentiator.sites}
    deltas = Placement([sample.reads for sample in members], batch, 1).deltas(values)
    assert np.abs(differentiator.step(batch, {}, targets).losses[guarded]).max() < 1e-5
    assert differentiator.step(batch, deltas, targets).losses[guarded].max() > 1e-3


def test_the_entries_gradient_predicts_the_loss(prepared):
    differentiator, entries, samples = prepared
    rng = np.random.default_rng(0)
    members, batch = next(shuffled_batches(samples, differentiator, rng))
    placement = Placement([sample.reads for sample in members], batch, 1)
    weights = Targets.of_batch(
        [sample.targets for sample in members], batch, vocabulary := differentiator.model.vocabulary_size
    ).weights
    targets = Targets.certain(rng.integers(vocabulary, size=len(weights)), weights, vocabulary)
    whole = differentiator.step(batch, {}, targets)

    direction = np.zeros((entries.count, 64), np.float32)
    gradient = placement.gather(whole.gradients["layer.0"])
    direction[placement.touched] = np.sign(gradient) / 128
    up, down = (
        differentiator.step(batch, placement.deltas({"layer.0": sign * direction}), targets, whole.routing).losses.sum()
        for sign in (1, -1)
    )
    assert (up - down) / 2 == pytest.approx(np.abs(gradient).sum() / 128, rel=0.01)


def test_routing_is_pinned_first_and_then_released(demo, facts_file, tmp_path, monkeypatch):
    pins, step = [], Differentiator.step

    def watched(self, batch, deltas, targets, pinned):
        pins.append(pinned is not None)
        return step(self, batch, deltas, targets, pinned)

    monkeypatch.setattr(Differentiator, "step", watched)
    engraft.write(facts_file, demo.model, tmp_path / "o.ovl", settings={"max_epochs": 2, "retries": 0})
    assert [pinned for pinned, _ in itertools.groupby(pins)] == [True, False]


def test_a_fact_that_fails_is_trained_further_and_then_named_with_its_reply(demo, facts_file, tmp_path, miniature):
    written = engraft.write(facts_file, demo.model, path := tmp_path / "o.ovl", settings={"rate": 0, "max_epochs": 1})
    (fact,), recipe = written.weak, load_overlay(path).recipe
    assert (fact.answer, written.held_out_success, recipe["epochs"]) == ("gecko", 0, 1 + recipe["retries"])
    asked = held_out(fact, VALIDATION)[-1].question
    with Context(miniature) as context:
        (reply,) = generate(context, [Prompter(miniature).tokens("", asked)], [40])
    assert f"{asked!r} got {miniature.text(reply)!r}" in written.causes[fact.id]


def test_the_step_follows_how_faint_the_table_is(demo, tmp_path):
    """With no convolution, the value matrix alone sets how much a row counts."""

    def noticed(shrink):
        reader = gguf.GGUFReader(path := shutil.copy(demo.model, tmp_path / f"{shrink}.gguf"), "r+")
        for tensor in reader.tensors:
            if scale := {"ple_value": 1 / shrink, "ple_conv1d": 1e-9}.get(tensor.name.split(".")[-2]):
                tensor.data[...] = gguf.quantize(
                    scale * gguf.dequantize(tensor.data, tensor.tensor_type), tensor.tensor_type
                )
        reader.data.flush()
        with Model(path, trainable=True) as model, Differentiator(model, "qwen4exp", ["table"]) as differentiator:
            return noticed_sizes(differentiator)["table"]

    assert noticed(256) > 8 * noticed(16) > 24 * noticed(1)


def test_a_model_with_no_table_is_given_keys_of_its_own(small, facts_file, tmp_path):
    settings = {"max_epochs": 1, "retries": 0}
    engraft.write(facts_file, small("llama")[1], tmp_path / "o.ovl", method="graft", settings=settings)
    overlay = load_overlay(tmp_path / "o.ovl")
    assert overlay.keys
    assert not overlay.rows
    assert all(deltas.any() for deltas in overlay.key_deltas.values())


@pytest.mark.parametrize("settings", [{"max_rounds": 3}, {"rate": -1}, {"max_epochs": 1.5}, {"decay": "much"}])
def test_a_setting_that_is_unknown_or_out_of_range_is_refused(facts_file, tmp_path, settings):
    with pytest.raises(engraft.InputError, match=next(iter(settings))):
        engraft.write(facts_file, DEMO_FILES / "model.gguf", tmp_path / "o.ovl", settings=settings)


def test_a_missing_rule_names_the_op_and_the_architecture(demo, facts_file, tmp_path, monkeypatch):
    monkeypatch.delitem(RULES, "SSM_CONV")
    with pytest.raises(engraft.InputError, match=r"qwen4exp.*SSM_CONV"):
        engraft.write(facts_file, demo.model, tmp_path / "o.ovl")
    assert not (tmp_path / "o.ovl").exists()
