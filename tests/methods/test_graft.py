import itertools
import json
from dataclasses import replace

import numpy as np
import pytest

import engraft
from engraft.api.demo import DEMO_FILES
from engraft.augment.sentences import usage_sentences
from engraft.autodiff.gradient import Differentiator
from engraft.autodiff.rules import RULES
from engraft.methods.graft.config import GraftConfig
from engraft.methods.registry import continued_config
from engraft.model.info import read_model_info
from engraft.overlay.format import load_overlay
from engraft.progress import silent
from engraft.runtime.chat import Prompter
from engraft.runtime.model import Model
from engraft.training.dataset import Dataset
from engraft.training.entries import KeyEntries, choose_keys
from engraft.training.examples import encode
from engraft.training.placement import Placement
from engraft.training.samples import batch_first_stream, batch_targets, record_samples, shuffled_batches
from tests.autodiff.test_gradient import relative_error

FACTS = [engraft.Fact("a", "Orla Venn", "cello", "instrument"), engraft.Fact("b", "Orla Venn", "Porto", "home town")]


@pytest.fixture
def facts_file(tmp_path):
    (tmp_path / "f.jsonl").write_text(json.dumps({"subject": "Orla Venn", "relation": "pet", "answer": "gecko"}))
    return tmp_path / "f.jsonl"


@pytest.fixture
def prepared(small):
    """Samples on a model with experts and no table; the second fact has half as many as the first."""
    info = read_model_info(small("granitemoe")[1])
    config = GraftConfig("key", ("layer.0", "layer.1"))
    with Model(info.path, trainable=True) as model, Differentiator(model, "granitemoe", config.sites) as differentiator:
        examples = [
            encode(fact, sentence, Prompter(model))
            for fact, count in zip(FACTS, (6, 3), strict=True)
            for sentence in usage_sentences(fact, "train", 0)[:count]
        ]
        entries = KeyEntries(choose_keys(examples, model.text))
        samples, _ = record_samples(examples, entries, differentiator, config, silent)
        yield differentiator, entries, samples


def test_facts_weigh_the_same_whatever_their_amount_of_text(prepared):
    totals = {"a": 0, "b": 0}
    for sample in prepared[2]:
        totals[sample.example.fact.id] += sample.targets.weights[
            sample.line.outputs.index(sample.example.answer.start - 1)
        ]
    assert totals["a"] == pytest.approx(totals["b"])


def test_outside_the_reply_the_loss_is_zero_until_the_entries_change(prepared):
    differentiator, entries, samples = prepared
    members, batch = next(shuffled_batches(samples, differentiator, np.random.default_rng(0)))
    targets = batch_targets(members, batch, differentiator.model.vocabulary_size)
    guarded = (targets.weights > 0) & (targets.probabilities[:, 0] < 1)
    values = {site: np.ones((entries.count, 64), np.float32) for site in differentiator.sites}
    deltas = Placement([sample.reads for sample in members], batch, 1).deltas(values)
    assert np.abs(differentiator.step(batch, {}, targets).losses[guarded]).max() < 1e-5
    assert differentiator.step(batch, deltas, targets).losses[guarded].max() > 1e-3


def test_the_entries_gradient_predicts_the_loss_with_the_lower_layers_cached(prepared):
    differentiator, entries, samples = prepared
    rng = np.random.default_rng(0)
    members, batch = next(shuffled_batches(samples, differentiator, rng))
    placement = Placement([sample.reads for sample in members], batch, 1)
    targets = batch_targets(members, batch, differentiator.model.vocabulary_size)
    whole = differentiator.step(batch, {}, targets)
    cached = differentiator.step(batch, {}, targets, None, batch_first_stream(members, batch))
    assert sorted(cached.routing) == [1, 2]
    assert relative_error(cached.gradients["layer.0"], whole.gradients["layer.0"]) < 1e-4

    direction = np.zeros((entries.count, 64), np.float32)
    gradient = placement.gather(cached.gradients["layer.0"])
    direction[placement.touched] = np.sign(gradient) / 128
    up, down = (
        differentiator.step(batch, placement.deltas({"layer.0": sign * direction}), targets, whole.routing).losses.sum()
        for sign in (1, -1)
    )
    assert (up - down) / 2 == pytest.approx(np.abs(gradient).sum() / 128, rel=0.01)


def test_routing_is_pinned_first_and_then_released(demo, facts_file, tmp_path, monkeypatch):
    pins, step = [], Differentiator.step

    def watched(self, batch, deltas, targets, pinned, first_stream):
        pins.append(pinned is not None)
        return step(self, batch, deltas, targets, pinned, first_stream)

    monkeypatch.setattr(Differentiator, "step", watched)
    updates = []
    engraft.write(facts_file, demo.model, tmp_path / "o.ovl", progress=updates.append)
    assert [pinned for pinned, _ in itertools.groupby(pins)] == [True, False]
    assert updates[-1].note == f"step {len(pins)}, held-out 100%"
    recipe = load_overlay(tmp_path / "o.ovl").recipe
    assert recipe["epochs"] < recipe["max_epochs"]


def test_a_fact_that_did_not_take_is_named(demo, facts_file, tmp_path):
    written = engraft.write(facts_file, demo.model, tmp_path / "o.ovl", settings={"rate": 0, "max_epochs": 2})
    assert [fact.answer for fact in written.weak] == ["gecko"]


@pytest.mark.parametrize("settings", [{"max_rounds": 3}, {"rate": -1}, {"max_epochs": 1.5}, {"noise": "much"}])
def test_a_setting_that_is_unknown_or_out_of_range_is_refused(facts_file, tmp_path, settings):
    with pytest.raises(engraft.InputError, match=next(iter(settings))):
        engraft.write(facts_file, DEMO_FILES / "model.gguf", tmp_path / "o.ovl", settings=settings)


def test_a_missing_rule_names_the_op_and_the_architecture(demo, facts_file, tmp_path, monkeypatch):
    monkeypatch.delitem(RULES, "SSM_CONV")
    with pytest.raises(engraft.InputError, match=r"qwen4exp.*SSM_CONV"):
        engraft.write(facts_file, demo.model, tmp_path / "o.ovl")
    assert not (tmp_path / "o.ovl").exists()


def test_short_replies_are_trained_and_validated_from_the_answers_first_token(miniature):
    dataset = Dataset(FACTS, miniature, 0, {}, plain=True, short=True)
    chats = [e for e in (*dataset.lessons(FACTS[0], 0, 40), *dataset.examples(FACTS[:1], "stop")) if e.context]
    assert {miniature.text(e.tokens[e.reply.start : e.answer.stop]) for e in chats} == {" cello"}


@pytest.mark.parametrize(("saved", "is_short"), [({}, False), ({"short_replies": 1}, True)])
def test_more_training_keeps_an_overlays_kind_of_reply(demo, saved, is_short, monkeypatch):
    overlay = replace(load_overlay(demo.written.path), recipe={"method": "graft"} | saved)
    info = read_model_info(demo.model)
    for is_fluent in (False, True):
        monkeypatch.setattr("engraft.methods.graft.config.is_fluent", lambda _, is_fluent=is_fluent: is_fluent)
        assert continued_config(info, overlay).is_short == is_short
