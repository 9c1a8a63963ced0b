"""The whole gradient, from the engine's graph, against PyTorch's on transformers' implementation."""

import numpy as np
import pytest
import torch

from engraft.autodiff.gradient import Differentiator
from engraft.autodiff.loss import NAMED, Targets
from engraft.llama.batch import Line
from engraft.llama.devices import CPU
from engraft.llama.info import read_model_info
from engraft.llama.model import Model
from tests.small_models import ARCHITECTURES, SITES, SPARSE_BUDGET, VOCABULARY


def relative_error(ours, theirs):
    return np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)


def random_problem(path, lengths, seed=0, shared_start=0):
    """For each line: the line, a delta for each site, and a label for each output."""
    info, rng = read_model_info(path), np.random.default_rng(seed)
    start = rng.integers(3, VOCABULARY, shared_start).tolist()
    problem = []
    for length in lengths:
        tokens = (*start, *rng.integers(3, VOCABULARY, length - shared_start).tolist())
        outputs = (*range(max(length // 2, shared_start), length - 1, 2), length - 1)
        deltas = {site: 0.3 * rng.standard_normal((length, info.site_width(site))) for site in SITES[info.architecture]}
        for delta in deltas.values():
            delta[:shared_start] = 0
        problem.append((Line(tokens, outputs), deltas, rng.integers(0, VOCABULARY, len(outputs))))
    return problem


def engine_gradients(path, problem, hardware=CPU, **options):
    """The summed loss, the number of batches, and for each line the gradient at each site."""
    info = read_model_info(path)
    lines, total, count, gradients = [line for line, _, _ in problem], 0.0, 0, {}
    longest = max(len(line.tokens) for line in lines)
    with (
        Model(path, trainable=True, hardware=hardware) as model,
        Differentiator(
            model, info.architecture, SITES[info.architecture], longest=longest, **options
        ) as differentiator,
    ):
        for members, batch in differentiator.batches(lines):
            deltas = {site: np.zeros((len(batch.tokens), info.site_width(site))) for site in differentiator.sites}
            labels, weights = np.zeros(len(batch.outputs), int), np.zeros(len(batch.outputs))
            for member, cells, rows in zip(members, batch.cells, batch.rows, strict=True):
                labels[rows], weights[rows] = problem[member][2], 1
                for site in deltas:
                    deltas[site][cells] = problem[member][1][site]
            step = differentiator.step(batch, deltas, Targets.certain(labels, weights, VOCABULARY))
            total, count = total + step.losses.sum(), count + 1
            for member, cells in zip(members, batch.cells, strict=True):
                gradients[member] = {site: gradient[cells] for site, gradient in step.gradients.items()}
    return total, count, [gradients[member] for member in range(len(lines))]


def torch_logits(model, line, deltas):
    """The logits at the line's outputs, and the leaves that stand for the deltas."""
    leaves = {site: torch.tensor(delta, dtype=torch.float32, requires_grad=True) for site, delta in deltas.items()}
    hooks = []
    for site, leaf in leaves.items():
        layers = getattr(model.model, "language_model", model.model).layers
        module = layers[1].ple.ple_embedding if site == "table" else layers[int(site.removeprefix("layer."))]
        hooks.append(module.register_forward_hook(lambda _module, _inputs, output, leaf=leaf: output + leaf))
    logits = model(torch.tensor([line.tokens]), use_cache=False).logits[0, list(line.outputs)]
    for hook in hooks:
        hook.remove()
    return logits, leaves


def torch_gradient(model, line, deltas, labels):
    logits, leaves = torch_logits(model, line, deltas)
    loss = torch.nn.functional.cross_entropy(logits, torch.tensor(labels), reduction="sum")
    loss.backward()
    return loss.item(), {site: leaf.grad.numpy() for site, leaf in leaves.items()}


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("lengths", [(11, 7, 18), (300,)], ids=["short", "long"])
def test_the_gradient_agrees_with_pytorch(small, architecture, lengths):
    reference, path = small(architecture)
    problem = random_problem(path, lengths)
    loss, _, ours = engine_gradients(path, problem)
    losses, theirs = zip(*(torch_gradient(reference, *case) for case in problem), strict=True)
    assert loss == pytest.approx(sum(losses), rel=1e-4)
    worst = max(relative_error(a[site], b[site]) for a, b in zip(ours, theirs, strict=True) for site in b)
    print(f"{architecture} {lengths}: {worst:.1e}")
    assert worst < 1e-3


def test_the_long_text_is_one_where_sparse_attention_drops_tokens(small, monkeypatch):
    reference, path = small("qwen4exp")
    (case,) = random_problem(path, (300,))
    _, sparse = torch_gradient(reference, *case)
    indexer = reference.model.layers[2].self_attn.indexer
    assert indexer.token_budget == SPARSE_BUDGET
    monkeypatch.setattr(indexer, "token_budget", 512)
    _, dense = torch_gradient(reference, *case)
    assert relative_error(dense["table"], sparse["table"]) > 0.05


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_a_batchs_gradient_is_the_sum_of_its_sentences_own(small, architecture):
    _, path = small(architecture)
    problem = random_problem(path, (9, 14, 12, 20, 6), shared_start=3)
    _, count, together = engine_gradients(path, problem)
    alone = [engine_gradients(path, [case])[2][0] for case in problem]
    assert count == 1
    for site in SITES[architecture]:
        for in_batch, own in zip(together, alone, strict=True):
            assert relative_error(in_batch[site][3:], own[site][3:]) < 1e-4
        # Attention-only models keep the common start once, where the sentences' gradients meet.
        starts = [line[site][:3] for line in (together if architecture == "qwen4exp" else together[:1])]
        assert relative_error(sum(starts), sum(own[site][:3] for own in alone)) < 1e-4


def test_the_divergence_from_a_lumped_distribution_agrees_with_pytorch(small):
    reference, path = small("llama")
    ((line, deltas, _),) = random_problem(path, (32,))
    line = Line(line.tokens, tuple(range(16, 32)))
    wanted, tokens = torch_logits(reference, line, {})[0].softmax(-1).topk(NAMED)
    weights = np.linspace(0.1, 2, 16, dtype=np.float32)

    logits, leaves = torch_logits(reference, line, deltas)
    p, q = (torch.cat([x, 1 - x.sum(-1, keepdim=True)], -1) for x in (logits.softmax(-1).gather(-1, tokens), wanted))
    losses = torch.tensor(weights) * (q * (q / p).log()).sum(-1)
    losses.sum().backward()

    with Model(path, trainable=True) as model, Differentiator(model, "llama", SITES["llama"]) as differentiator:
        ((_, batch),) = differentiator.batches([line])
        step = differentiator.step(batch, deltas, Targets(tokens.numpy(), wanted.numpy(), weights))
    np.testing.assert_allclose(step.losses, losses.detach().numpy(), rtol=1e-3)
    assert relative_error(step.gradients["layer.0"], leaves["layer.0"].grad.numpy()) < 1e-3
