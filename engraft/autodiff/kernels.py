"""Chooses between engraft's CPU kernels and stock ops, and puts the kernels into a forward graph."""

from engraft.autodiff.delta import in_stock_ops
from engraft.runtime.tensor import Tensor, has_kernel

_FLOAT_TYPES = ("f32", "f16", "bf16")
_NARROW_BLOCK, _NARROW_WORDS = 256, 129  # as in kernel-narrow.cpp


def transposed_product(w: Tensor, dy: Tensor, ids: Tensor | None = None) -> Tensor:
    """dy · W, for W [K, N, ...] of any type and dy [N, M, ...]; with `ids`, each row of dy has its own expert."""
    graph, shape = dy.graph, (w.shape[0], *dy.shape[1:])
    if graph.accelerated and not w.is_host_weight:
        transposed = w.cast("f32").transpose().apply("cont")
        return transposed.apply("mul_mat_id", dy, ids) if ids else transposed.apply("mul_mat", dy.contiguous())
    if _can_narrow(w):
        return graph.kernel("narrow_transposed_product", shape, w, _narrow(dy, "narrow_gradient"), ids)
    return graph.kernel("transposed_product", shape, w if w.has_contiguous_rows else w.contiguous(), dy, ids)


def faster(node: Tensor) -> Tensor:
    """The same values as a node of the engine's, to within rounding, from a kernel if one applies."""
    if node.op == "GATED_DELTA_NET" and node.graph.accelerated:
        return in_stock_ops(node) or node  # the gradient of the node itself would have to go to the CPU
    if node.op not in ("MUL_MAT", "MUL_MAT_ID"):
        return node
    w, x, ids = (*node.sources, None)[:3]
    assert w and x
    if node.graph.accelerated and not w.is_host_weight:
        return node
    if _can_narrow(w) and x.type == "f32":
        # The kernel reads the narrowed copy; x itself is a source so that the gradient has a way back.
        return node.graph.kernel("narrow_product", node.shape, w, _narrow(x), ids, x)
    return node if ids else _attention(node) or node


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
