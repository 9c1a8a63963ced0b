"""What a step holds, and what it does when there is no room."""

from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks.real_shapes import full_batch
from engraft.autodiff.gradient import Differentiator
from engraft.llama.library import library
from engraft.llama.scheduler import NoRoomError
from engraft.training.forecast import batch_sizes


def test_a_step_whose_allocation_fails_is_recomputed_and_gives_the_same_gradient(miniature, monkeypatch):
    def step(failures):
        def failing(scheduler, graph):
            asked.append(differentiator._options["recompute"])
            return len(asked) > failures and reserve(scheduler, graph)

        asked.clear()
        monkeypatch.setattr(library().ggml, "ggml_backend_sched_reserve", failing)
        with Differentiator(miniature, "qwen4exp", ["table"], threads=1) as differentiator:
            batch, targets = full_batch(differentiator)
            return differentiator.step(batch, {}, targets).gradients["table"]

    asked, reserve = [], library().ggml.ggml_backend_sched_reserve
    np.testing.assert_array_equal(step(0), step(1))
    assert asked == [False, True]
    with pytest.raises(NoRoomError, match="--gpu-layers"):
        step(2)


def test_a_larger_batch_gives_each_sentence_the_same_gradient(miniature):
    found = []
    for cells in (256, 1024):
        with Differentiator(miniature, "qwen4exp", ["table"], threads=1, cells=cells) as differentiator:
            batch, targets = full_batch(differentiator)
            assert len(batch.tokens) == cells
            found.append(differentiator.step(batch, {}, targets).gradients["table"][:256])
    assert np.linalg.norm(found[1] - found[0]) < 1e-3 * np.linalg.norm(found[0])


@pytest.mark.parametrize(
    ("experts", "gpu_layers", "tokens", "largest"),
    [(512, 49, 1e5, 2048), (512, 49, 5000, 512), (512, 0, 1e5, 256), (32, 49, 1e5, 256), (0, 49, 1e5, 256)],
)
def test_batches_grow_only_for_many_experts_on_a_gpu_and_enough_text(experts, gpu_layers, tokens, largest):
    info, model = SimpleNamespace(experts=experts, experts_used=10), SimpleNamespace(gpu_layers=gpu_layers)
    sizes = batch_sizes(SimpleNamespace(info=info, model=model), tokens)
    assert (sizes[0], sizes[-1]) == (largest, 256)
