"""Chooses between engraft's kernels and stock ops, and puts the kernels into a forward graph."""

import math

from engraft.autodiff.delta import in_stock_ops, short_form
from engraft.llama.tensor import Tensor, has_kernel

_FLOAT_TYPES = ("f32", "f16", "bf16")
_NARROW_BLOCK, _NARROW_WORDS = 256, 129  # as in kernel-narrow.cpp
_SLICE = 1 << 26  # weights that are dequantised at a time, on a device without our kernel
_FEW_ROWS = 3  # for an expert: with fewer, ggml's product is done before ours has repacked the weights


def transposed_product(w: Tensor, dy: Tensor, ids: Tensor | None = None) -> Tensor:
    """dy · W, for W [K, N, ...] of any type and dy [N, M, ...]; with `ids`, each row of dy has its own expert."""
    graph, shape = dy.graph, (w.shape[0], *dy.shape[1:])
    if graph.accelerated and not w.is_host_weight:
        if w.is_weight and (node := graph.device_kernel("transposed_product", shape, w, dy.contiguous(), ids)):
            return node
        if w.is_weight and w.shape[3] == 1 and (w.type not in _FLOAT_TYPES or w.size > _SLICE):
            return in_slices(w, dy, ids)
        return w.cast("f32").transpose().apply("cont").times(dy.contiguous(), ids)
    if _can_narrow(w):
        return graph.kernel("narrow_transposed_product", shape, w, _narrow(dy, "narrow_gradient"), ids)
    return graph.kernel("transposed_product", shape, w if w.has_contiguous_rows else w.contiguous(), dy, ids)


def in_slices(w: Tensor, dy: Tensor, ids: Tensor | None, most: int = _SLICE) -> Tensor:
    """That product in stock ops, which dequantise about `most` weights at a time: some rows of every expert."""
    width, rows, matrices = w.shape[:3]
    # CUDA gathers these types only in multiples of 256, so neighbouring rows are taken as one.
    joined = math.gcd(rows, 256 // math.gcd(width, 256)) if w.type in ("iq4_nl", "mxfp4") else 1
    w, step, parts = w.reshape_weight(width * joined, rows // joined, matrices), most // (width * matrices), []
    for first in range(0, rows, step := max(step // 32, 1) * 32):
        count = min(step, rows - first)
        numbers = dy.graph.call("arange", float(first // joined), float((first + count) // joined), 1.0)
        gathered = w.apply("get_rows", numbers.apply("repeat_4d", count // joined, matrices, 1, 1).cast("i32"))
        transposed = gathered.reshape(width, count, matrices).transpose().apply("cont")
        parts.append(transposed.times(dy.slice(0, first, count).contiguous(), ids))
    return sum(parts[1:], parts[0])


def faster(node: Tensor) -> Tensor:
    """The same values as a node of the engine's, to within rounding, from a kernel if one applies."""
    if node.op == "GATED_DELTA_NET":  # the gradient of the node itself would have to go to the CPU
        return (in_stock_ops if node.graph.accelerated else short_form)(node) or node
    if node.op == "MUL" and _weights_rows(node.source(0), node.source(1)):
        return weighted(node.source(0), node.source(1))
    if node.op == "SIGMOID" and node.type == "f32" and not node.graph.accelerated:
        return node.graph.kernel("sigmoid", node.shape, node.source(0).contiguous())
    if node.op not in ("MUL_MAT", "MUL_MAT_ID"):
        return node
    w, x, ids = (*node.sources, None)[:3]
    assert w and x
    if node.graph.accelerated and not w.is_host_weight:
        return node
    if ids and ids.size < _FEW_ROWS * w.shape[2]:
        return node
    if _can_narrow(w) and x.type == "f32":
        return narrow_product(node)
    return node if ids else _attention(node) or node


def narrow_product(node: Tensor) -> Tensor:
    """A MUL_MAT or MUL_MAT_ID of quantised weights, in 16-bit integers."""
    w, x, ids = node.source(0), node.source(1), (*node.sources, None)[2]
    # The kernel reads the narrowed copy; x itself is a source so that the gradient has a path back.
    return node.graph.kernel("narrow_product", node.shape, w, _narrow(x), ids, x)


def weighted(x: Tensor, weights: Tensor) -> Tensor:
    """x * weights, which may be broadcast."""
    if _weights_rows(x, weights):
        return x.graph.kernel("weighted_rows", x.shape, x.contiguous(), weights.contiguous())
    return x * weights


def weights_gradient(dy: Tensor, x: Tensor, weights: Tensor) -> Tensor:
    """That product's gradient at the weights. It may be left for the walker to sum."""
    if _weights_rows(x, weights):
        return dy.graph.kernel("row_products", weights.shape, dy, x.contiguous())
    return dy * x


def _weights_rows(x: Tensor, weights: Tensor) -> bool:
    one_a_row = x.shape[0] > 1 and weights.shape == (1, *x.shape[1:])
    return one_a_row and x.type == weights.type == "f32" and not x.graph.accelerated


def _can_narrow(w: Tensor) -> bool:
    return w.type not in _FLOAT_TYPES and has_kernel("narrow")


def _narrow(x: Tensor, kernel: str = "narrow") -> Tensor:
    blocks = -(-x.shape[0] // _NARROW_BLOCK)
    return x.graph.kernel(kernel, (blocks * _NARROW_WORDS, *x.shape[1:]), x.contiguous())


def _attention(node: Tensor) -> Tensor | None:
    """Recognises softmax(scale · q kᵀ + mask) v, with no sinks and no ALiBi."""
    v_transposed, weights = node.source(0), node.source(1)
    if weights.op != "SOFT_MAX" or len(weights.sources) != 2 or weights.real(1) != 0 or v_transposed.op != "CONT":
        return None
    scores, mask, v = weights.source(0), weights.source(1), v_transposed.source(0).transpose()
    if scores.op != "MUL_MAT" or v.transpose().shape != v_transposed.shape or mask.shape[2] != 1:
        return None
    k, q = scores.source(0), scores.source(1)
    plain = all(x.type == "f32" and x.has_contiguous_rows and x.shape[3] == 1 for x in (q, k, v, mask))
    if not plain or q.shape[1] > k.shape[1] or k.shape[2] != v.shape[2]:
        return None
    return node.graph.kernel("attention", node.shape, q, k, v, mask, node.graph.zeros((1,)) + weights.real(0))
