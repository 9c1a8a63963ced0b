import pytest
import torch

from engraft.llama.batch import Line
from engraft.llama.context import Context
from engraft.llama.info import read_model_info
from engraft.llama.model import Model
from engraft.measure.damage import shift, windows
from engraft.progress import silent
from tests.autodiff.test_gradient import torch_logits
from tests.overlays import deltas_of, make_overlay


def test_the_divergence_agrees_with_pytorch(small, tmp_path):
    reference, path = small("llama")
    text = "The river carries more than water."
    with Model(path) as model, Context(model, exact=True) as base, Context(model, exact=True) as changed:
        tokens = model.tokenise(text)
        overlay = make_overlay(path, tmp_path / "o.ovl", keys=[tokens[3:5]])
        changed.set_overlays([tmp_path / "o.ovl"])
        ours = shift(base, changed, windows(model, text), silent)
    line = Line(tuple(tokens), tuple(range(len(tokens))))
    p, q = (
        torch_logits(reference, line, d)[0].log_softmax(-1)
        for d in ({}, deltas_of(overlay, read_model_info(path), tokens))
    )
    assert ours.kl > 0.001
    assert ours.kl == pytest.approx(
        torch.nn.functional.kl_div(q, p, log_target=True, reduction="batchmean").item(), rel=1e-3
    )
    losses = [torch.nn.functional.nll_loss(side[:-1], torch.tensor(tokens[1:])).exp().item() for side in (p, q)]
    assert [ours.base_perplexity, ours.perplexity] == pytest.approx(losses, rel=1e-3)
