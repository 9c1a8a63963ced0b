"""The derivative of each ggml op.

A rule takes the gradient `dy` of a node's result, the result `y` and the node's sources, and gives the gradient of one
source. `RULES[op][i]` is the rule for source i. `dy` is contiguous; the sources may have any strides. Where a source
was broadcast, a rule returns the unsummed gradient and the walker sums it.
"""

from collections.abc import Callable
from dataclasses import dataclass

from engraft.autodiff.gates import GATED_UNITS, between, gelu, sigmoid
from engraft.autodiff.kernels import transposed_product, weighted, weights_gradient
from engraft.llama.tensor import Shape, Tensor

RANKING = "ranking"  # the name of an input that stands for an ARGSORT
_FLOAT = 4  # bytes


@dataclass(frozen=True)
class Scatter:
    """A gradient that is zero but for `values`, which lie at these strides and this offset."""

    values: Tensor
    strides: Shape
    offset: int


Rule = Callable[..., Tensor | Scatter]


def view(dy: Tensor, y: Tensor, x: Tensor) -> Tensor | Scatter:
    if not x.is_contiguous or y.size > x.size:
        raise NotImplementedError("of partly overwritten memory")
    axes = sorted(range(4), key=lambda axis: (y.shape[axis] == 1, y.strides[axis]))
    if y.strides[axes[0]] != _FLOAT and y.size > 1:
        # ggml's acc takes the first dimension to be contiguous, so a dimension of length 1 must lead.
        if y.shape[axes[-1]] != 1:
            raise NotImplementedError("with four strided dimensions")
        axes = axes[-1:] + axes[:-1]
    values = dy.permute(*axes).contiguous()
    strides = tuple(y.strides[axis] if y.shape[axis] > 1 else values.strides[i] for i, axis in enumerate(axes))
    if y.size == x.size and strides == values.strides:
        return values.reshape(*x.shape)
    # On a GPU, acc finds its places by dividing by the strides, so those of unused dimensions must span everything.
    spanning = tuple(stride if n > 1 else x.size * _FLOAT for stride, n in zip(strides, values.shape, strict=True))
    return Scatter(values, spanning, y.offset - x.offset)


def mul_mat_left(dy: Tensor, y: Tensor, a: Tensor, b: Tensor) -> Tensor:
    if a.shape[3] != b.shape[3]:
        raise NotImplementedError("broadcast over its last dimension")
    return sum_groups(transposed_product(b, dy.transpose()), a)


def sum_groups(each: Tensor, shared: Tensor) -> Tensor:
    """Neighbouring query heads share a key head, where their gradients add up."""
    if each.shape == shared.shape:
        return each
    matrix, groups = shared.shape[0] * shared.shape[1], shared.shape[2:]
    grouped = each.reshape(matrix, each.shape[2] // groups[0], *groups)
    return grouped.apply("repeat_back", each.graph.zeros((matrix, 1, *groups))).reshape(*shared.shape)


def attention(index: int) -> Rule:
    """One kernel gives [dq | dk | dv] for each cell and query head."""

    def rule(dy: Tensor, y: Tensor, *sources: Tensor) -> Tensor:
        widths, source = [source.shape[0] for source in sources[:3]], sources[index]
        packed = dy.graph.kernel("attention_back", (sum(widths), sources[1].shape[1], y.shape[2]), *sources, dy)
        return sum_groups(packed.slice(0, sum(widths[:index]), widths[index]).slice(1, 0, source.shape[1]), source)

    return rule


def get_rows(dy: Tensor, y: Tensor, x: Tensor, ids: Tensor) -> Tensor:
    """get_rows_back adds into one matrix only, so a batch of matrices is stacked and the ids are shifted to match."""
    width, rows, matrices = x.shape[0], x.shape[1], x.shape[2] * x.shape[3]
    if ids.storage.op in ("ARGSORT", "TOP_K") or ids.storage.name in ("out_ids", RANKING):
        # No row was taken twice, so nothing adds up. A GPU's get_rows_back would search all the ids for every row.
        return x.graph.zeros(x.shape).apply("set_rows", dy, ids)
    if matrices > 1:
        starts = x.graph.call("arange", 0.0, float(rows * matrices), float(rows)).reshape(1, *ids.shape[1:3])
        ids = (ids.contiguous().cast("f32") + starts).cast("i32")
    stacked = x.graph.zeros((width, rows * matrices))
    return dy.reshape(width, ids.size).apply("get_rows_back", ids.reshape(ids.size), stacked).reshape(*x.shape)


def set_rows_into(dy: Tensor, y: Tensor, rows: Tensor, ids: Tensor, into: Tensor) -> Tensor:
    return dy.apply("cont").apply("set_rows", dy.graph.zeros(rows.shape), ids)


def norm(dy: Tensor, y: Tensor, x: Tensor) -> Tensor:
    """Layer norm is the RMS norm of the centred input."""

    def centred(t: Tensor) -> Tensor:
        return t - t.apply("sum_rows") * (1 / t.shape[0])

    return centred(dy.apply("rms_norm_back", centred(x.contiguous()), y.real(0)))


def soft_max(dy: Tensor, y: Tensor, *_: Tensor) -> Tensor:
    return dy.apply("soft_max_ext_back", y, y.real(0), 0.0)


def ssm_conv(dy: Tensor, y: Tensor, x: Tensor, taps: Tensor) -> Tensor:
    """x is [tokens + taps - 1, channels, sequences] and dy [channels, tokens, sequences]."""
    count = taps.shape[0]
    by_tap = taps.transpose().apply("cont")
    shifted = [(dy * by_tap.slice(1, k, 1)).apply("pad_ext", 0, 0, k, count - 1 - k, 0, 0, 0, 0) for k in range(count)]
    return sum(shifted[1:], shifted[0]).transpose().apply("cont")


def delta_rule(index: int, kernel: str) -> Rule:
    """One kernel gives [dq | dk | dv | dg | dbeta] for each value head. Heads share q and k by modulo: a broadcast."""

    def rule(dy: Tensor, y: Tensor, *sources: Tensor) -> Tensor:
        if y.op == "GATED_DELTA_NET" and y.integer(0) != 1:
            raise NotImplementedError("with snapshots of its state")
        widths = [source.shape[0] for source in sources[:5]]
        packed = dy.graph.kernel(kernel, (sum(widths), *sources[2].shape[1:]), *sources, dy)
        return packed.slice(0, sum(widths[:index]), widths[index])

    return rule


def same(dy: Tensor, *_: Tensor) -> Tensor:
    return dy


def reshaped(dy: Tensor, y: Tensor, x: Tensor, *_: Tensor) -> Tensor:
    return dy.reshape(*x.shape)


PRODUCT: dict[int, Rule] = {
    0: lambda dy, y, a, b: weighted(dy, b),
    1: lambda dy, y, a, b: weights_gradient(dy, a, b),
}

RULES: dict[str, dict[int, Rule]] = {
    "VIEW": {0: view},
    "RESHAPE": {0: reshaped},
    "CONT": {0: reshaped},
    "DUP": {0: reshaped},
    "CPY": {0: reshaped},
    "REPEAT": {0: same},
    "CONCAT": {
        0: lambda dy, y, a, b: dy.slice(y.integer(0), 0, a.shape[y.integer(0)]),
        1: lambda dy, y, a, b: dy.slice(y.integer(0), a.shape[y.integer(0)], b.shape[y.integer(0)]),
    },
    "GET_ROWS": {0: get_rows},
    "SET_ROWS": {0: lambda dy, y, rows, ids, into: dy.apply("get_rows", ids), 2: set_rows_into},
    "ADD": {0: same, 1: same},
    "ADD_ID": {0: same},
    "NEG": {0: lambda dy, y, x: -dy},
    "SUB": {0: same, 1: lambda dy, y, a, b: -dy},
    "MUL": PRODUCT,
    "DIV": {0: lambda dy, y, a, b: dy / b, 1: lambda dy, y, a, b: -(dy * y / b)},
    "SCALE": {0: lambda dy, y, x: dy * y.real(0)},
    "SUM_ROWS": {0: lambda dy, y, x: dy.apply("repeat_4d", *x.shape)},
    "SQR": {0: lambda dy, y, x: dy * x * 2.0},
    "SQRT": {0: lambda dy, y, x: dy / y * 0.5},
    "ABS": {0: lambda dy, y, x: dy * x.apply("sgn")},
    "EXP": {0: lambda dy, y, x: dy * y},
    "TANH": {0: lambda dy, y, x: dy * (1.0 - y * y)},
    "RELU": {0: lambda dy, y, x: dy * x.apply("step")},
    "SIGMOID": {0: sigmoid},
    "SOFTPLUS": {0: lambda dy, y, x: dy * x.apply("sigmoid")},
    "SILU": {0: lambda dy, y, x: dy.apply("silu_back", x.contiguous())},
    "GELU": {0: lambda dy, y, x: gelu(dy, x.contiguous())},
    **GATED_UNITS,
    "CLAMP": {0: lambda dy, y, x: between(dy, x, y.real(0), y.real(1))},
    "NORM": {0: norm},
    "RMS_NORM": {0: lambda dy, y, x: dy.apply("rms_norm_back", x.contiguous(), y.real(0))},
    "SOFT_MAX": {0: soft_max},
    "ROPE": {0: lambda dy, y, x, *rest: y.graph.like(y, [dy, *rest], "ROPE_BACK")},
    "ROPE_BACK": {0: lambda dy, y, x, *rest: y.graph.like(y, [dy, *rest], "ROPE")},
    "MUL_MAT": {0: mul_mat_left, 1: lambda dy, y, a, b: transposed_product(a, dy)},
    "MUL_MAT_ID": {1: lambda dy, y, experts, x, ids: transposed_product(experts, dy, ids)},
    "SSM_CONV": {0: ssm_conv},
    "GATED_DELTA_NET": {index: delta_rule(index, "delta_rule_back") for index in range(5)},
    # engraft's own forward kernels
    "ATTENTION": {index: attention(index) for index in range(3)},
    "WEIGHTED_ROWS": PRODUCT,
    "SHORT_DELTA": {index: delta_rule(index, "short_delta_back") for index in range(5)},
    "NARROW_PRODUCT": {3: lambda dy, y, w, _, ids, x: transposed_product(w, dy, ids)},
}

# Ops whose result is piecewise constant. The choices of experts and of sparse attention's cells are among them.
CONSTANT_OPS = frozenset({"ARGSORT", "ARGMAX", "TOP_K", "TOP_K_MASK", "FILL", "SGN", "STEP", "NARROW"})
