"""The rules for gated units, which give activation(gate) * up, and for the activations that ggml cannot reverse."""

import math
from collections.abc import Callable
from typing import Any

from engraft.llama.tensor import Tensor

Half = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]  # from dy, y, gate and up, the gradient of one of the two

_GELU_SLOPE, _GELU_CUBE = 2 * math.sqrt(2 / math.pi), 0.044715


def between(dy: Tensor, x: Tensor, low: float, high: float) -> Tensor:
    """dy where x lies between the limits, and 0 elsewhere."""
    if math.isfinite(low):
        dy = dy * (x + -low).apply("step")
    return dy * (high - x).apply("step") if math.isfinite(high) else dy


def sigmoid(dy: Tensor, y: Tensor, x: Tensor) -> Tensor:
    return dy * y * (1.0 - y) if dy.graph.accelerated else dy.graph.kernel("sigmoid_back", dy.shape, dy, y)


def gelu(dy: Tensor, x: Tensor) -> Tensor:
    """ggml's GELU is the tanh form, which is x · sigmoid(slope · (x + cube · x³))."""
    square = x * x
    s = (x * (square * _GELU_CUBE + 1.0) * _GELU_SLOPE).apply("sigmoid")
    return dy * s * (x * (1.0 - s) * (square * (3 * _GELU_CUBE) + 1.0) * _GELU_SLOPE + 1.0)


def _unit(of_gate: Half, of_up: Half) -> dict[int, Callable[..., Any]]:
    def first(dy: Tensor, y: Tensor, gate: Tensor, up: Tensor | None = None) -> Tensor:
        if up is not None:
            return of_gate(dy, y, gate, up)
        # One source holds both halves.
        swapped = y.integer(1)
        halves = [gate.slice(0, start, y.shape[0]) for start in (0, y.shape[0])]
        gradients = [half(dy, y, halves[swapped], halves[1 - swapped]) for half in (of_gate, of_up)]
        return gradients[swapped].apply("concat", gradients[1 - swapped], 0)

    return {0: first, 1: of_up}


def _clamped_unit(slope: Callable[[Tensor], float], shift: float) -> dict[int, Callable[..., Any]]:
    """g · sigmoid(slope · g) · (u + shift), where g is the gate held below a limit and u is up held within it."""

    def clamped(x: Tensor, low: float, high: float) -> Tensor:
        return x.apply("cont").apply("clamp", low, high)

    def of_gate(dy: Tensor, y: Tensor, gate: Tensor, up: Tensor) -> Tensor:
        limit = y.real(3)
        g, u = clamped(gate, -math.inf, limit), clamped(up, -limit, limit)
        return between((dy * (u + shift)).apply("silu_back", g * slope(y)), gate, -math.inf, limit)

    def of_up(dy: Tensor, y: Tensor, gate: Tensor, up: Tensor) -> Tensor:
        limit = y.real(3)
        g = clamped(gate, -math.inf, limit)
        return between(dy * g * (g * slope(y)).apply("sigmoid"), up, -limit, limit)

    return _unit(of_gate, of_up)


def _swiglu_gate(dy: Tensor, y: Tensor, gate: Tensor, up: Tensor) -> Tensor:
    if dy.graph.accelerated:
        return (dy * up).apply("silu_back", gate.contiguous())
    return dy.graph.kernel("swiglu_back", dy.shape, dy, gate.contiguous(), up.contiguous())


GATED_UNITS = {
    "SWIGLU": _unit(_swiglu_gate, lambda dy, y, gate, up: gate.apply("swiglu_split", dy)),
    "GEGLU": _unit(
        lambda dy, y, gate, up: gelu(dy * up, gate.contiguous()),
        lambda dy, y, gate, up: gate.apply("geglu_split", dy),
    ),
    "SWIGLU_CLAMP": _clamped_unit(lambda y: 1.0, 0.0),
    "SWIGLU_OAI": _clamped_unit(lambda y: y.real(2), 1.0),
}
