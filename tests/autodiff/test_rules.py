"""Each rule against central differences of ggml's own forward op."""

import ctypes

import gguf
import numpy as np
import pytest
import torch

from engraft.autodiff.kernels import faster, transposed_product
from engraft.autodiff.rules import RULES
from engraft.autodiff.walker import NoRuleError, _in_order, backward
from engraft.llama.context import Context
from engraft.llama.library import declare, library
from engraft.llama.scheduler import Program, Scheduler
from engraft.llama.tensor import Graph, has_kernel
from tests.autodiff.test_gradient import relative_error


@pytest.fixture(scope="module")
def scheduler(miniature):
    # Forward ops that only the engine builds, and so the package does not declare.
    for name, arguments in {
        "dup": "",
        "rms_norm": "f",
        "swiglu": "",
        "swiglu_swapped": "",
        "soft_max_ext": "pff",
        "rope": "pii",
        "rope_multi": "ppipiiffffff",
        "ssm_conv": "p",
        "gated_delta_net": "pppppl",
        "sin": "",
        "gelu": "",
        "norm": "f",
        "add_id": "pp",
        "swiglu_clamp": "pf",
        "swiglu_oai": "pff",
        "rope_ext_back": "ppiiiffffff",
        "argsort": "i",
    }.items():
        declare(getattr(library().ggml, f"ggml_{name}"), f"p:pp{arguments}")
    declare(library().ggml.ggml_soft_max_add_sinks, "v:pp")
    with Context(miniature, threads=3) as context, Scheduler(context) as scheduler:
        yield scheduler


def constant(like, values, type="f32"):
    values = np.asarray(values)
    tensor = like.graph.input(values.shape[::-1], type)
    like.graph.assign(tensor, values)
    return tensor


def noise(like, *shape):
    return constant(like, np.random.default_rng(1).standard_normal(shape[::-1]))


def short_delta(*sources, decay=0.3):
    out = faster(delta_rule(*sources, decay=decay, empty=True)).source(0)
    assert out.storage.op == "SHORT_DELTA"
    return out


def delta_rule(q, k, v, g, beta, decay=0.3, empty=False):
    shape = v.shape[0], v.shape[0], v.shape[1], v.shape[3]
    state = q.graph.zeros(shape) if empty else noise(q, *shape)
    unit = k.apply("rms_norm", 1e-6) * k.shape[0] ** -0.5
    return q.apply("gated_delta_net", unit, v, g * g * -decay, beta.apply("sigmoid"), state, 1)


def mrope(x):
    positions = constant(x, np.tile([0, 3, 7], 4), "i32")
    return x.apply("rope_multi", positions, None, 8, (ctypes.c_int * 4)(2, 1, 1, 0), 40, 0, 100, 1, 0, 1, 32, 1)


def with_sinks(x):
    weights = x.apply("soft_max_ext", constant(x, MASK), 0.7, 0.0)
    library().ggml.ggml_soft_max_add_sinks(weights.address, constant(x, [0.5, -1]).address)
    return weights


def attention(q, k, v):
    weights = k.apply("mul_mat", q).apply("soft_max_ext", constant(q, MASK[1:]), 0.7, 0.0)
    return v.transpose().apply("cont").apply("mul_mat", weights)


def quantised(like, type, *shape):
    """Random weights as a tensor of that type, and the values that it stands for."""
    weights, kind = (
        np.random.default_rng(2).standard_normal(shape[::-1]).astype(np.float32),
        gguf.GGMLQuantizationType[type],
    )
    block, block_bytes = gguf.GGML_QUANT_SIZES[kind]
    stored = np.zeros((*weights.shape[:-1], shape[0] // block * block_bytes), np.uint8)
    quantise = library().ggml.ggml_quantize_chunk
    quantise(kind, weights.ctypes.data, stored.ctypes.data, 0, weights.size // shape[0], shape[0], None)
    tensor = like.graph.input(shape, type.lower().replace("_k", "_K"))
    like.graph.assign(tensor, stored.view({"F32": np.float32, "F16": np.float16}.get(type, np.uint8)))
    return tensor, gguf.dequantize(stored, kind)


MATRIX, CUBE = (5, 3), (4, 3, 2)
MASK = np.triu(np.full((4, 4), -np.inf), 1)
ROUTES = [[2, 0], [0, 1], [0, 2], [2, 1], [1, 0]]

# name: (function, the shapes of its variables)
CASES = {
    "view of columns": (lambda x: x.slice(0, 1, 2), CUBE),
    "view of one strided element a row": (lambda x: x.slice(0, 3, 1), CUBE),
    "view with a stride in its first dimension": (lambda x: x.view((3, 2, 1, 1), (32, 4, 96, 96), 4), CUBE),
    "view that permutes": (lambda x: x.permute(2, 0, 3, 1), (2, 3, 4, 2)),
    "view of a view": (lambda x: x.slice(0, 1, 2).transpose().slice(0, 1, 2), CUBE),
    "views that overlap": (lambda x: x.slice(0, 0, 3) * x.slice(0, 1, 3) + x.slice(0, 2, 3), MATRIX),
    "view beside a shared gradient": (lambda x, y: (x + y) * x.slice(1, 1, 1), MATRIX, MATRIX),
    "reshape": (lambda x: x.reshape(6, 4), CUBE),
    "cont": (lambda x: x.transpose().apply("cont"), CUBE),
    "dup": (lambda x: x.apply("dup"), CUBE),
    "cpy": (lambda x: x.apply("cast", 0), CUBE),
    "repeat": (lambda x: x.apply("repeat_4d", 4, 6, 2, 2), (4, 3, 1)),
    "concat": (lambda a, b: a.apply("concat", b.transpose(), 0), CUBE, (3, 2, 2)),
    "concat of rows": (lambda a, b: a.apply("concat", b, 1), CUBE, (4, 1, 2)),
    "get_rows": (lambda x: x.apply("get_rows", constant(x, [2, 0, 2], "i32")), (5, 4)),
    "get_rows of a batch": (lambda x: x.apply("get_rows", constant(x, [[2, 0], [1, 1]], "i32")), (1, 3, 2)),
    "set_rows": (lambda x: x.graph.zeros((5, 6)).apply("set_rows", x, constant(x, [4, 0, 2], "i32")), MATRIX),
    "set_rows into a variable": (
        lambda x, y: y.apply("cont").apply("set_rows", x, constant(x, [3, 0, 2], "i32")),
        MATRIX,
        (5, 4),
    ),
    "add_id": (lambda x: x.apply("add_id", noise(x, 4, 3), constant(x, ROUTES, "i32")), (4, 2, 5)),
    "add": (lambda a, b: a + b, CUBE, (4, 1, 2)),
    "sub": (lambda a, b: a - b, CUBE, (1, 3, 1)),
    "mul": (lambda a, b: a * b, CUBE, (1, 3, 2)),
    "mul of one shape": (lambda a, b: a * b, CUBE, CUBE),
    "sigmoid's kernel": (lambda x: faster(x.apply("sigmoid")), CUBE),
    "weighted rows": (lambda a, b: faster(a * b), CUBE, (1, 3, 2)),
    "div": (lambda a, b: a / (b * b + 1.0), CUBE, (1, 3, 2)),
    "scale": (lambda x: x * -1.5 + 2.0, MATRIX),
    "sum_rows": (lambda x: x.apply("sum_rows"), CUBE),
    "sqrt": (lambda x: (x * x + 0.5).apply("sqrt"), MATRIX),
    **{
        op: (lambda x, op=op: x.slice(0, 1, 3).apply(op), MATRIX)
        for op in ("sqr", "neg", "abs", "exp", "tanh", "relu", "sigmoid", "softplus", "silu")
    },
    "swiglu": (lambda x: x.slice(0, 0, 3).apply("swiglu_split", x.slice(0, 3, 3)), (6, 2, 2)),
    "swiglu of one source": (lambda x: x.apply("swiglu"), (6, 3)),
    "swiglu swapped": (lambda x: x.apply("swiglu_swapped"), (6, 3)),
    "swiglu clamped": (lambda gate, up: gate.apply("swiglu_clamp", up, 0.6), CUBE, CUBE),
    "swiglu of gpt-oss": (lambda gate, up: gate.apply("swiglu_oai", up, 1.702, 0.6), CUBE, CUBE),
    "norm": (lambda x: x.slice(0, 1, 4).apply("norm", 0.1), MATRIX),
    "soft_max with sinks": (with_sinks, (4, 4, 2)),
    "rope backwards": (
        lambda x: x.apply("rope_ext_back", constant(x, [0, 5, 2], "i32"), None, 4, 0, 0, 100, 1, 0, 1, 0, 0),
        (6, 2, 3),
    ),
    "clamp": (lambda x: x.apply("clamp", -0.5, 0.7), CUBE),
    "clamp from below": (lambda x: x.apply("clamp", 0.0, np.inf), CUBE),
    "rms_norm": (lambda x: x.slice(0, 1, 4).apply("rms_norm", 0.1), MATRIX),
    "soft_max": (lambda x: x.apply("soft_max_ext", constant(x, MASK), 0.7, 0.0), (4, 4, 2)),
    "rope": (lambda x: x.apply("rope", constant(x, [0, 5, 2], "i32"), 4, 0), (6, 2, 3)),
    "rope in halves": (lambda x: x.apply("rope", constant(x, [0, 5, 2], "i32"), 4, 2), (6, 2, 3)),
    "rope in sections": (mrope, (10, 2, 3)),
    "mul_mat": (lambda a, b: a.apply("mul_mat", b), (5, 4), MATRIX),
    "mul_mat of grouped heads": (
        lambda k, q: k.permute(0, 2, 1, 3).apply("mul_mat", q.permute(0, 2, 1, 3)),
        (3, 2, 5),
        (3, 4, 2),
    ),
    "mul_mat_id": (lambda x: noise(x, 4, 6, 3).apply("mul_mat_id", x, constant(x, ROUTES, "i32")), (4, 2, 5)),
    "mul_mat_id broadcast": (lambda x: noise(x, 4, 6, 3).apply("mul_mat_id", x, constant(x, ROUTES, "i32")), (4, 1, 5)),
    "attention": (lambda *x: faster(attention(*x)), (5, 3, 4), (5, 4, 2), (3, 4, 2)),
    "ssm_conv": (lambda x: x.apply("ssm_conv", noise(x, 4, 3)), (8, 3, 2)),
    "delta rule with shared heads": (delta_rule, (4, 2, 3, 2), (4, 2, 3, 2), (4, 4, 3, 2), (1, 4, 3, 2), (1, 4, 3, 2)),
    "delta rule with a gate for each channel": (delta_rule, (4, 1, 3), (4, 1, 3), (4, 2, 3), (4, 2, 3), (1, 2, 3)),
    "short delta rule": (short_delta, (4, 2, 7, 2), (4, 2, 7, 2), (4, 4, 7, 2), (1, 4, 7, 2), (1, 4, 7, 2)),
    "delta rule past a checkpoint": (delta_rule, (3, 1, 70), (3, 1, 70), (3, 1, 70), (1, 1, 70), (1, 1, 70)),
    "delta rule under strong decay": (
        lambda *x: delta_rule(*x, decay=30.0),
        *((3, 1, 40), (3, 1, 40), (3, 1, 40), (1, 1, 40), (1, 1, 40)),
    ),
}


def worst_error(scheduler, function, *shapes, rules=RULES, accelerated=False):
    """The largest relative error among the variables' gradients."""
    rng, graph, step = np.random.default_rng(0), Graph(512, accelerated=accelerated), 4e-3
    variables = [graph.input(shape) for shape in shapes]
    values = [rng.standard_normal(shape[::-1]).astype(np.float32) for shape in shapes]
    for value in values:
        value[:] = np.round(value, 1) + 0.05  # off every kink
    result = function(*variables).contiguous()
    weights = rng.standard_normal(result.shape[::-1])
    gradients = backward(result, constant(result, weights), variables, rules)
    program = Program(graph, [result, *gradients])

    def total():
        for variable, value in zip(variables, values, strict=True):
            graph.assign(variable, value)
        scheduler.run(program)
        return (result.read() * weights).sum()

    total()
    errors = []
    for value, gradient in zip(values, [gradient.read() for gradient in gradients], strict=True):
        numerical = np.zeros(value.size)
        for i, original in enumerate(value.copy().flat):
            for sign in (1, -1):
                value.flat[i] = original + sign * step
                numerical[i] += sign * total() / (2 * step)
            value.flat[i] = original
        errors.append(np.linalg.norm(gradient.ravel() - numerical) / np.linalg.norm(numerical))
    return max(errors)


@pytest.mark.parametrize("case", CASES)
def test_a_rule_matches_central_differences(scheduler, case):
    assert worst_error(scheduler, *CASES[case]) < 2e-3


@pytest.mark.parametrize("case", [case for case in CASES if case.startswith("mul")])
def test_the_products_in_stock_ops_match_too(scheduler, case):
    assert worst_error(scheduler, *CASES[case], accelerated=True) < 2e-3


@pytest.mark.parametrize("decay", [0.01, 0.3, 30.0])
@pytest.mark.parametrize(
    ("tokens", "accelerated", "empty"),
    [*((tokens, True, False) for tokens in (1, 3, 16, 70)), (16, True, True), (1, False, True), (16, False, True)],
)
def test_the_delta_rule_in_other_forms_has_the_kernels_values_and_gradients(
    scheduler, tokens, accelerated, empty, decay
):
    rng, anchor = np.random.default_rng(0), Graph(1024, accelerated=accelerated).zeros((1,))
    sizes = (2, 8), (2, 8), (4, 8), (4, 1), (4, 1)
    variables = [constant(anchor, 1 + rng.standard_normal((2, tokens, *size))) for size in sizes]  # keys that are alike
    fused = delta_rule(*variables, decay=decay, empty=empty)
    stock, dy = faster(fused), noise(anchor, *fused.shape)
    ours, kernels = ([result, *backward(result, dy, variables)] for result in (stock, fused))
    scheduler.run(Program(anchor.graph, ours + kernels))
    assert stock.op == "CONCAT"
    for a, b in zip(ours, kernels, strict=True):  # a gradient may be zero, as the decay's is for one token
        assert np.linalg.norm(a.read() - b.read()) <= 1e-4 * np.linalg.norm(b.read())


def test_every_rule_has_a_case(scheduler):
    covered = set()
    for function, *shapes in CASES.values():
        graph = Graph(512)
        varying = {graph.input(shape): None for shape in shapes}
        for node in _in_order(function(*varying), lambda node: node.sources):
            for index, source in enumerate(node.sources):
                if source in varying:
                    covered.add((node.op, index))
                    varying[node] = None
    rounded = {("NARROW_PRODUCT", 3), ("GELU", 0), ("GEGLU", 0), ("GEGLU", 1)}  # they have their own tests, below
    assert {(op, index) for op, rules in RULES.items() for index in rules} - covered == rounded


def test_gelu_and_its_gated_unit_match_pytorch(scheduler):
    """ggml looks GELU up in a table of F16 values, which is too rough for differences."""
    values = np.random.default_rng(0).standard_normal((3, 4, 8)).astype(np.float32) * 2
    gate = constant(Graph(128).zeros((1,)), values[0])
    up, dy = constant(gate, values[1]), constant(gate, values[2])
    ours = backward(gate.apply("geglu_split", up) + gate.apply("gelu"), dy, [gate, up])
    scheduler.run(Program(gate.graph, ours))
    leaves = torch.tensor(values[:2], requires_grad=True)
    (torch.nn.functional.gelu(leaves[0], approximate="tanh") * (leaves[1] + 1)).backward(torch.tensor(values[2]))
    assert relative_error(ours[0].read(2), leaves.grad[0].numpy()) < 1e-5
    assert relative_error(ours[1].read(2), leaves.grad[1].numpy()) < 1e-3


def test_a_wrong_rule_fails_the_check(scheduler):
    wrong = RULES | {"TANH": {0: lambda dy, y, x: dy * (1.0 - y * y) * 1.01}}
    assert worst_error(scheduler, *CASES["tanh"], rules=wrong) > 2e-3


def test_an_op_without_a_rule_is_named_and_never_gives_zero(scheduler):
    with pytest.raises(NoRuleError, match="SIN"):
        worst_error(scheduler, lambda x: x.apply("sin") + x, MATRIX)


def test_a_choice_passes_no_gradient_and_needs_no_rule(scheduler):
    def sorted_by_value(x):
        return x.reshape(1, 4).apply("get_rows", (x.apply("sin") + constant(x, [3, 9, 0, 6])).apply("argsort", 0))

    assert worst_error(scheduler, sorted_by_value, (4,)) < 2e-3


@pytest.mark.parametrize(("keys", "values"), [(5, 3), (64, 64), (128, 128), (256, 256)])
def test_fused_attention_gives_the_stock_ops_values_and_gradients(scheduler, keys, values):
    """The kernel is compiled apart for the usual widths."""
    anchor = Graph(256).zeros((1,))
    sources = [noise(anchor, keys, 3, 4) * keys**-0.5, noise(anchor, keys, 4, 2), noise(anchor, values, 4, 2)]
    stock = attention(*sources)
    fused, seed = faster(stock), noise(anchor, *stock.shape)
    results = [[y, *backward(y, seed, sources)] for y in (stock, fused)]
    scheduler.run(Program(anchor.graph, [*results[0], *results[1]]))
    assert fused.op == "ATTENTION"
    np.testing.assert_allclose(fused.read(), stock.read(), atol=1e-5)
    for theirs, ours in zip(results[0][1:], results[1][1:], strict=True):
        np.testing.assert_allclose(ours.read(), theirs.read(), atol=1e-4)


TYPES = ["F32", "F16", "BF16", "Q8_0", "Q4_0", "Q5_1", "Q4_K", "Q6_K", "IQ4_XS", "MXFP4"]


@pytest.mark.parametrize("kernel", ["stock ops", "floats", "integers"])
@pytest.mark.parametrize("type", TYPES)
def test_the_product_with_stored_experts_equals_that_with_dequantised_ones(scheduler, monkeypatch, kernel, type):
    if kernel == "floats":
        monkeypatch.setattr("engraft.autodiff.kernels.has_kernel", lambda _: False)
    rng, graph = np.random.default_rng(0), Graph(64, accelerated=kernel == "stock ops")
    w, values = quantised(graph.zeros((1,)), type, 512, 301, 3)
    ids, dy = np.array([rng.permutation(3)[:2] for _ in range(11)]), rng.standard_normal((11, 2, 301))
    dx = transposed_product(w, constant(w, dy), constant(w, ids, "i32"))
    scheduler.run(Program(graph, [dx]))
    tolerance = 0.015 if dx.op.startswith("NARROW") else 1e-5
    assert relative_error(dx.read(3), np.einsum("tun,tunk->tuk", dy, values[ids])) < tolerance


@pytest.mark.parametrize(("type", "width"), [("Q8_0", 288), ("Q5_1", 32), ("Q4_K", 512)])
def test_the_integer_product_and_its_rule_match_the_dequantised_matrix(scheduler, type, width):
    """Rounding makes differences too rough, but a product's derivative is its matrix."""
    if not has_kernel("narrow"):
        pytest.skip("this processor has no AVX2")
    rng, graph = np.random.default_rng(0), Graph(64)
    w, values = quantised(graph.zeros((1,)), type, width, 107)
    inputs, dy = rng.standard_normal((13, width)), rng.standard_normal((13, 107))
    inputs[1], inputs[2] = 0, np.sign(values[0])  # nothing to scale, and the largest sums
    x = constant(w, inputs)
    y = faster(w.apply("mul_mat", x))
    (dx,) = backward(y, constant(w, dy), [x])
    scheduler.run(Program(graph, [y, dx]))
    assert y.op == "NARROW_PRODUCT"
    assert relative_error(y.read(2), inputs @ values.T) < 1e-3
    assert relative_error(dx.read(2), dy @ values) < 0.015  # 8 bits, where there is VNNI
