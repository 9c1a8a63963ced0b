"""Reverse-mode differentiation of a pure graph, by the table in `rules`."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

from engraft.autodiff.rules import CONSTANT_OPS, RULES, Rule, Scatter
from engraft.llama.tensor import Tensor


class NoRuleError(Exception):
    """The gradient has to pass through an op, or a form of one, that the table lacks. The message names it."""


def backward(
    result: Tensor,
    seed: Tensor,
    variables: Sequence[Tensor],
    rules: Mapping[str, Mapping[int, Rule]] = RULES,
    stand_ins: Mapping[Tensor, Tensor] | None = None,
) -> list[Tensor]:
    """The gradients of sum(result * seed), as new nodes of the graph. Only paths from the variables are walked.

    Each of the `stand_ins` has the value of another node, to which its gradient goes.
    """
    others = stand_ins or {}

    def sources(node: Tensor) -> Sequence[Tensor | None]:
        return (others[node],) if node in others else node.sources

    order = _in_order(result, sources)
    varying = set(variables)
    for node in order:
        if node.op not in CONSTANT_OPS and not varying.isdisjoint(sources(node)):
            varying.add(node)

    parts: defaultdict[Tensor, list[Tensor | Scatter]] = defaultdict(list, {result: [seed]})
    for node in reversed(order):
        if node in variables or node not in parts:
            continue
        dy = _total(node, parts.pop(node))
        # Left to itself, ggml would first make all that the rules need, such as every weight in F32, and hold it.
        dy.graph.in_turn.append(dy)
        for index, source in enumerate(sources(node)):
            if source in varying and source is not None and source != node:
                parts[source].append(dy if node in others else _apply(rules, node, index, dy))
    return [_total(variable, parts[variable]) for variable in variables]


def _in_order(result: Tensor, sources: Callable[[Tensor], Sequence[Tensor | None]]) -> list[Tensor]:
    """Everything that `result` depends on, sources first. A model's graph is too deep for recursion."""
    order: list[Tensor] = []
    seen = {result}
    stack = [(result, iter(sources(result)))]
    while stack:
        source = next((source for source in stack[-1][1] if source and source not in seen), None)
        if source is None:
            order.append(stack.pop()[0])
        else:
            seen.add(source)
            stack.append((source, iter(sources(source))))
    return order


def _apply(rules: Mapping[str, Mapping[int, Rule]], node: Tensor, index: int, dy: Tensor) -> Tensor | Scatter:
    rule = rules.get(node.op, {}).get(index)
    if rule is None:
        raise NoRuleError(f"{node.op} (source {index})" if node.op in rules else node.op)
    try:
        gradient = rule(dy, node, *node.sources)
    except NotImplementedError as form:
        raise NoRuleError(f"{node.op} {form}") from None
    return gradient if isinstance(gradient, Scatter) else _unbroadcast(gradient, node.source(index), node.op)


def _unbroadcast(gradient: Tensor, source: Tensor, op: str) -> Tensor:
    if any(have % want for have, want in zip(gradient.shape, source.shape, strict=True)):
        raise AssertionError(f"the rule for {op} gave the shape {gradient.shape} for a source of {source.shape}")
    if source.shape[0] == 1 < gradient.shape[0]:
        gradient = gradient.contiguous().apply("sum_rows")
    return gradient if gradient.shape == source.shape else gradient.contiguous().apply("repeat_back", source)


def _total(node: Tensor, parts: Sequence[Tensor | Scatter]) -> Tensor:
    parts = _without_copies(node, parts)
    dense = [part.contiguous() for part in parts if isinstance(part, Tensor)]
    total = sum(dense[1:], dense[0]) if dense else node.graph.zeros(node.shape)
    private = len(dense) != 1  # a lone part may be another node's gradient too
    for part in parts:
        if isinstance(part, Scatter):
            total = total.apply("acc_inplace" if private else "acc", part.values, *part.strides[1:], part.offset)
            private = True
    return total


def _without_copies(node: Tensor, parts: Sequence[Tensor | Scatter]) -> Sequence[Tensor | Scatter]:
    """A sum over experts or streams is made of a view for each. Their gradients are one tensor, and so a repeat."""
    scatters = [part for part in parts if isinstance(part, Scatter)]
    alike = {(s.values.storage, s.values.offset, s.values.shape, s.strides) for s in scatters}
    if len(scatters) < 2 or len(alike) > 1:
        return parts
    values, count = scatters[0].values, len(scatters)
    row = values.shape[0] * values.strides[0]
    interleaved = sorted(scatter.offset for scatter in scatters) == list(range(0, count * row, row))
    if (
        not interleaved
        or node.size != count * values.shape[0] * values.shape[1]
        or scatters[0].strides[1] != count * row
    ):
        return parts
    width, rows = values.shape[:2]
    repeated = values.reshape(width, 1, rows).apply("repeat_4d", width, count, rows, 1).reshape(*node.shape)
    return [repeated, *(part for part in parts if isinstance(part, Tensor))]
