"""The gated delta rule as matrix products, which any back end can run and the rule table can differentiate.

For one head, with a token to a row, the first state M, and D[t, s] the decay from token s to token t:

    (I + beta (D * K Kᵀ) below the diagonal) W = beta (V - decay K Mᵀ)        what each token writes
    out = (decay Q Mᵀ + (D * Q Kᵀ) W) / sqrt(S)
"""

import numpy as np

from engraft.llama.tensor import Tensor


def short_form(node: Tensor) -> Tensor | None:
    """The values of a GATED_DELTA_NET node from a CPU kernel, if its sequences are short and its first state empty."""
    size, heads, count, sequences = shape = node.source(2).shape
    if not _is_plain(node) or not node.source(5).is_zeros or count > 2 * size:
        return None
    out = node.graph.kernel("short_delta", shape, *node.sources[:5]).reshape(size * heads, count * sequences)
    # Nothing reads the last state, so the node itself is never run.
    return out.apply("concat", node.slice(1, count * sequences, size * sequences), 1)


def in_stock_ops(node: Tensor) -> Tensor | None:
    """The values of a GATED_DELTA_NET node, unless it has a gate for each channel or keeps snapshots."""
    size, heads, count, sequences = shape = node.source(2).shape
    if not _is_plain(node):
        return None
    shared = (node.source(i).contiguous().apply("repeat_4d", *shape) for i in range(2))
    q, k, v, g, beta = (x.permute(0, 2, 1, 3).contiguous() for x in (*shared, *map(node.source, range(2, 5))))
    state, constant = node.source(5).reshape(size, size, heads, sequences), node.graph.constant

    # Each span's gates are summed afresh: a difference of running sums would lose the weak ones after a strong one.
    earlier = constant(np.tri(count))
    gates = g.reshape(count, 1, heads, sequences).apply("repeat_4d", count, count, heads, sequences) * earlier
    since_start = gates.apply("sum_rows").apply("exp")
    between = _dots(gates, constant(1 - np.tri(count))).apply("exp") * earlier

    unknown = v if state.is_zeros else v - _dots(k, state) * since_start
    written = _product(_inverse(_dots(k, k) * between * beta), unknown * beta)
    out = _product(_dots(q, k) * between * size**-0.5, written)
    out = out if state.is_zeros else out + _dots(q, state) * (since_start * size**-0.5)
    left = written * between.slice(1, count - 1, 1).reshape(1, count, heads, sequences)
    last = state * since_start.slice(1, count - 1, 1).contiguous() + _product(left.transpose().contiguous(), k)
    by_token = out.permute(0, 2, 1, 3).reshape(size * heads, count * sequences)
    return by_token.apply("concat", last.reshape(size * heads, size * sequences), 1)


def _is_plain(node: Tensor) -> bool:
    return node.source(3).shape[0] == 1 and node.integer(0) == 1


def _inverse(matrix: Tensor) -> Tensor:
    """Of the identity plus what lies below the diagonal, from diagonal blocks that double in size."""
    at, constant = np.arange(matrix.shape[0]), matrix.graph.constant
    inverse = constant(np.eye(len(at))).apply("repeat_4d", *matrix.shape)
    for level in range((len(at) - 1).bit_length()):
        block = at >> level
        corners = matrix * constant((block[:, None] == block + 1) & (block % 2 == 0))
        inverse = inverse - _product(inverse, _product(corners, inverse))
    return inverse


def _dots(a: Tensor, b: Tensor) -> Tensor:
    """A Bᵀ."""
    return b.times(a)


def _product(a: Tensor, b: Tensor) -> Tensor:
    return _dots(a, b.transpose().apply("cont"))
