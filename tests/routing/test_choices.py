"""Recording, pinning and releasing, against the experts that the engine picks when it serves a file."""

import numpy as np
import pytest

from engraft.autodiff.gradient import Differentiator
from engraft.autodiff.loss import Targets
from engraft.llama.batch import Line
from engraft.llama.info import read_model_info
from engraft.llama.model import Model
from engraft.routing.choices import flipped
from engraft.routing.served import served_choices
from tests.overlays import deltas_of, make_overlay
from tests.small_models import SITES, VOCABULARY

LINES = [Line(tuple(range(20 + n, 34 + 2 * n)), tuple(range(6, 14 + n))) for n in range(3)]


def split_choices(choices, batch):
    return [{layer: experts[cells] for layer, experts in choices.items()} for cells in batch.cells]


def assert_same(first, second, line):
    """The last layer runs on the outputs alone."""
    first, second = (choices | {max(choices): choices[max(choices)][list(line.outputs)]} for choices in (first, second))
    np.testing.assert_equal(first, second)


@pytest.mark.parametrize("architecture", ["granitemoe", "qwen4exp"])
def test_pinned_experts_stay_and_released_ones_are_those_that_the_engine_serves(small, architecture, tmp_path):
    _, path = small(architecture)
    info = read_model_info(path)
    overlay = make_overlay(path, tmp_path / "o.ovl", keys=[(t, t + 1) for t in range(22, 30)])

    with (
        Model(path, trainable=True) as model,
        Differentiator(model, architecture, SITES[architecture], stock=True) as differentiator,
    ):
        ((members, batch),) = differentiator.batches(LINES)
        recorded = split_choices(pins := differentiator.forward(batch, {}).routing, batch)

        deltas = {site: np.zeros((len(batch.tokens), info.site_width(site))) for site in SITES[architecture]}
        for member, cells in zip(members, batch.cells, strict=True):
            for site, values in deltas_of(overlay, info, LINES[member].tokens).items():
                deltas[site][cells] = values
        ones = np.ones(len(batch.outputs), int)
        targets = Targets.certain(ones, ones, VOCABULARY)

        base = differentiator.forward(batch, {}).logits
        np.testing.assert_allclose(
            differentiator.forward(batch, {}, pins).logits[np.concatenate(batch.rows)],
            base[np.concatenate(batch.rows)],
            atol=1e-4,
        )
        for scale in (0.3, 1.0, -2.0):
            pinned = differentiator.step(batch, {site: scale * d for site, d in deltas.items()}, targets, pins)
            assert sorted(pinned.routing) == list(range(info.layers))
            for member, used, wanted in zip(members, split_choices(pinned.routing, batch), recorded, strict=True):
                assert_same(used, wanted, LINES[member])
        released = differentiator.step(batch, deltas, targets)
        assert not np.allclose(released.losses, differentiator.step(batch, deltas, targets, pins).losses, atol=1e-3)

        for member, used, before in zip(members, split_choices(released.routing, batch), recorded, strict=True):
            assert max(flipped(used, before).values()) > 0.1
            (served,) = served_choices(model, [tmp_path / "o.ovl"], [LINES[member]], exact=True)
            assert_same(used, served, LINES[member])


def test_the_order_of_a_tokens_experts_is_no_flip():
    first, second = {0: np.array([[1, 2], [3, 4]])}, {0: np.array([[2, 1], [3, 5]])}
    assert flipped(first, second) == {0: 0.5}
