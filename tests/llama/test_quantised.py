"""The kernels for quantised weights, on the CPU and on any GPU that the engine was built for. None needs PyTorch."""

import os
from dataclasses import replace
from functools import cache
from pathlib import Path

import gguf
import numpy as np
import pytest

from benchmarks.dequantising import TYPES, dequantise
from benchmarks.random_gguf import small_shapes, write_random_gguf
from benchmarks.real_shapes import full_batch, slice_file
from engraft.autodiff.agreement import compare_with_cpu
from engraft.autodiff.gradient import Differentiator
from engraft.autodiff.kernels import in_slices, transposed_product
from engraft.llama.batch import Line, pack_equal
from engraft.llama.capture import Capture
from engraft.llama.context import Context
from engraft.llama.devices import ANY, CPU, accelerators
from engraft.llama.info import read_model_info
from engraft.llama.model import Model
from engraft.llama.quants import decode_rows
from engraft.llama.scheduler import LARGEST_BUFFER, Program, Scheduler
from engraft.llama.tensor import Graph, has_kernel

COMMON = ("IQ3_S", "IQ4_NL", "IQ4_XS", "Q4_K", "Q6_K", "MXFP4")
WEIGHTS = ("ffn_down_exps", "ffn_up_exps", "ffn_down_shexp", "hc_ffn_down_inject")


@pytest.fixture(scope="session")
def quantised(tmp_path_factory):
    folder = tmp_path_factory.mktemp("quantised")
    return cache(lambda type: write_random_gguf(folder / f"{type}.gguf", small_shapes(type)))


@pytest.fixture
def gpu():
    if not accelerators(ANY):
        pytest.skip("the engine has no GPU here")
    return ANY


def relative_error(ours, theirs):
    return np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)


@pytest.mark.parametrize("type", TYPES)
def test_any_bytes_are_dequantised_as_ggml_does(type):
    if not has_kernel("dequantise"):
        pytest.skip("this processor uses ggml's dequantisers")
    size, stored = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[type]]
    blocks = np.random.default_rng(0).integers(0, 256, (512, stored), np.uint8)
    ours, theirs = (dequantise(type, blocks, 512 * size, stock=stock).reshape(512, size) for stock in (False, True))
    finite = np.isfinite(theirs).all(1)
    assert finite.sum() > 400
    assert (np.abs(ours[finite] - theirs[finite]).max(1) <= 1e-6 * np.abs(theirs[finite]).max(1)).all()


def product_errors(path, hardware, product):
    """Against NumPy, for dense and expert weights. One expert gets more rows than a tile holds, and two get none."""
    rng, stored, errors = np.random.default_rng(0), {t.name: t for t in gguf.GGUFReader(path).tensors}, {}
    with (
        Model(path, trainable=True, hardware=hardware) as model,
        Context(model, exact=True, threads=1, captures_only=True) as context,
        Scheduler(context) as scheduler,
        Capture(context, pack_equal([Line((1, 2), (1,))], 2, 1), ["table"]) as capture,
    ):
        for name in (f"blk.0.{kind}.weight" for kind in WEIGHTS):
            graph = Graph(1024, accelerated=hardware != CPU)
            w = next(s for node in capture.nodes(graph) for s in node.sources if s and s.name == name)
            rows = stored[name].data.view(np.uint8).reshape(w.size // w.shape[0], -1)
            values = decode_rows(rows, stored[name].tensor_type, w.shape[0]).reshape(w.shape[2::-1])
            chosen = np.column_stack([np.full(75, 3), rng.choice([0, 1, 4, 6, 7], 75)]) % w.shape[2]
            dy = 1e-3 * rng.standard_normal((75, 2, w.shape[1]))
            ids = graph.input((2, 75), "i32") if w.shape[2] > 1 else None
            if ids:
                graph.assign(ids, chosen)
            result = product(w, graph.constant(dy if ids else dy.reshape(150, -1)), ids)
            scheduler.run(program := Program(graph, [result]))
            errors[name] = relative_error(result.read().reshape(75, 2, -1), (dy[:, :, None] @ values[chosen])[:, :, 0])
            assert (scheduler.moved_weights(program), scheduler.lacking_ops(program)) == ([], {})
    print(f"{path.stem}: {max(errors.values()):.1e}")
    return errors


def sliced(w, dy, ids):
    return in_slices(w, dy, ids, most=1)


@pytest.mark.parametrize("type", COMMON)
@pytest.mark.parametrize(("product", "limit"), [(transposed_product, 0.02), (sliced, 1e-5)])
def test_the_backward_product_on_the_cpu(quantised, type, product, limit):
    assert max(product_errors(quantised(type), CPU, product).values()) < limit


@pytest.mark.parametrize("type", [*TYPES, "F16", "BF16"])
def test_the_backward_product_on_a_gpu(gpu, quantised, type):
    def kernel(*sources):
        node = transposed_product(*sources)
        assert node.op == "TRANSPOSED_PRODUCT"
        return node

    assert max(product_errors(quantised(type), gpu, kernel).values()) < 5e-3  # BF16 has 8 bits


@pytest.mark.parametrize("type", COMMON)
def test_the_backward_product_in_slices_on_a_gpu(gpu, quantised, type):
    assert max(product_errors(quantised(type), gpu, sliced).values()) < 5e-3


@pytest.mark.parametrize("type", COMMON)
def test_a_gpus_gradient_agrees_with_the_cpus_and_no_weight_leaves_it(gpu, quantised, type):
    with Model(path := quantised(type), trainable=True, hardware=gpu) as model:
        found = compare_with_cpu(model, read_model_info(path), ["table"])
        print(f"{type}: {found}")
        assert found.agrees
        assert found.errors["gradient"] < 0.05
        with Differentiator(model, "qwen4exp", ["table"]) as differentiator:
            assert differentiator.moved_weights(*full_batch(differentiator)) == []


def test_a_light_loss_keeps_its_gradient_on_a_gpu(gpu, quantised):
    with (
        Model(quantised("Q4_K"), trainable=True, hardware=gpu) as model,
        Differentiator(model, "qwen4exp", ["table"]) as differentiator,
    ):
        batch, targets = full_batch(differentiator)
        usual = differentiator.step(batch, {}, targets).gradients["table"]
        light = differentiator.step(batch, {}, replace(targets, weights=targets.weights * 1e-8)).gradients["table"]
    assert relative_error(light * 1e8, usual) < 0.02


@pytest.mark.skipif("ENGRAFT_SLICES" not in os.environ, reason="ENGRAFT_SLICES names no folder for a model of 6.5 GB")
def test_at_the_real_shapes_no_weight_leaves_a_gpu_and_no_buffer_passes_4_gb(gpu):
    path = slice_file(Path(os.environ["ENGRAFT_SLICES"]))
    with (
        Model(path, trainable=True, hardware=gpu) as model,
        Differentiator(model, "qwen4exp", ["table"], cells=2048) as differentiator,
    ):
        batch, targets = full_batch(differentiator)
        assert differentiator.moved_weights(batch, targets) == []
        assert differentiator.lacking_ops(batch, targets) == {}
        print(shares := differentiator.shares(batch, targets))
    assert all(share.largest_buffer <= LARGEST_BUFFER for share in shares.values() if share.has_limit)
