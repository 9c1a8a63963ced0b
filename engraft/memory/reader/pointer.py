"""The pointer: a small transformer that weighs every n-gram of the recalled items as the answer, against none.

It is a ggml graph, and the rule table differentiates it like any model's.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from engraft.autodiff.walker import backward
from engraft.memory.reader.features import Pair
from engraft.runtime.batch import round_up
from engraft.runtime.scheduler import Program, Scheduler
from engraft.runtime.tensor import Graph, Tensor

Weights = dict[str, np.ndarray]  # each [outputs, inputs]

LONGEST_ANSWER = 16  # words

_WIDTH, _HEADS, _LAYERS, _SPAN_WIDTH = 96, 6, 3, 32
_LENGTH_STEP = 8
_CLOSED = -1e4


def shapes(features: int) -> dict[str, tuple[int, int]]:
    layer = dict.fromkeys(("query", "key", "value", "mix"), (_WIDTH, _WIDTH))
    layer |= {"up": (2 * _WIDTH, _WIDTH), "down": (_WIDTH, 2 * _WIDTH)}
    ends = {"first": (_SPAN_WIDTH, _WIDTH), "last": (_SPAN_WIDTH, _WIDTH), "personal": (1, _WIDTH)}
    return {"in": (_WIDTH, features)} | {f"{n}.{i}": shape for i in range(_LAYERS) for n, shape in layer.items()} | ends


def random_weights(features: int, rng: np.random.Generator) -> Weights:
    def spread(name: str, inputs: int) -> float:
        return 0.3 if name == "in" else (0.3 if name.startswith(("mix", "down")) else 1) * inputs**-0.5

    return {
        name: rng.standard_normal(shape, np.float32) * spread(name, shape[1])
        for name, shape in shapes(features).items()
    }


@dataclass(frozen=True)
class Pointing:
    """`spans[item, first, last]` is the probability that those words are the answer, and `none` that no words are.

    `personal` is the probability that the question is one for a memory at all.
    """

    spans: np.ndarray
    none: float
    personal: float


@dataclass(frozen=True)
class Case:
    """A question to train on. Each of the `answers` is right: (pair, first word, last word) in the pair's item."""

    pairs: Sequence[Pair]
    answers: Sequence[tuple[int, int, int]]
    personal: bool


class Pointer:
    """Runs the pointer, reading `weights` afresh each time."""

    def __init__(self, weights: Weights, scheduler: Scheduler) -> None:
        self.weights, self._scheduler = weights, scheduler
        self._networks: dict[tuple[int, int, int, bool], _Network] = {}

    def point(self, pairs: Sequence[Pair]) -> Pointing:
        network = self._run([Case(pairs, (), True)], training=False)
        every, asked = network.probabilities.read(2).reshape(len(pairs), network.length, -1), pairs[0].asked
        return Pointing(every[:, asked:, asked:], float(every[0, 0, 0]), float(network.personal.read().item()))

    def gradients(self, cases: Sequence[Case]) -> tuple[Weights, np.ndarray]:
        """The summed loss's gradients, and each right answer's probability. All cases have as many pairs."""
        network = self._run(cases, training=True)
        return {name: gradient.read(2) for name, gradient in network.gradients.items()}, network.right.read(2)[:, 0]

    def _run(self, cases: Sequence[Case], *, training: bool) -> "_Network":
        length = round_up(max(len(pair.features) for case in cases for pair in case.pairs), _LENGTH_STEP)
        key = (len(cases), len(cases[0].pairs), length, training)
        if key not in self._networks:
            self._networks[key] = _Network(self.weights, *key)
        self._networks[key].fill(self.weights, cases)
        self._scheduler.run(self._networks[key].program)
        return self._networks[key]


class _Network:
    def __init__(self, weights: Weights, cases: int, each: int, length: int, training: bool) -> None:
        self._graph = graph = Graph(2048)
        self.length, self._count = length, cases * each
        self._weights = {name: graph.input(values.shape[::-1]) for name, values in weights.items()}
        self._features = graph.input((weights["in"].shape[1], self._count * length))
        self._biases = graph.input((length, length, _HEADS, self._count))
        self._open, self._wanted = (graph.input((each * length * length, cases)) for _ in range(2))
        self._shut, self._is_personal = graph.input(self._open.shape), graph.input((1, cases))

        states = self._linear("in", self._features)
        for layer in range(_LAYERS):
            states = states + self._attention(_normed(states), layer)
            states = states + self._linear(f"down.{layer}", self._linear(f"up.{layer}", _normed(states)).apply("relu"))
        states = _normed(states)
        first, last = (self._linear(end, states).reshape(_SPAN_WIDTH, length, self._count) for end in ("first", "last"))
        # The first cell of a case lies in its question. It stands for "none", and its score is always 0.
        scores = last.apply("mul_mat", first).reshape(*self._open.shape) * self._open
        self.probabilities = (scores + self._shut).apply("soft_max")
        opening = self._linear("personal", states).reshape(length, each, cases).slice(0, 0, 1).reshape(each, cases)
        score = opening.apply("sum_rows") * (1 / each)
        self.personal = score.apply("sigmoid")
        results = [self.probabilities, self.personal]
        if training:
            wanted = self.probabilities * self._wanted
            self.right = wanted.apply("sum_rows") + 1e-30
            seed = (self.probabilities - wanted / self.right).apply("concat", self.personal - self._is_personal, 0)
            found = backward(scores.apply("concat", score, 0), seed, list(self._weights.values()))
            self.gradients = dict(zip(weights, found, strict=True))
            results = [self.right, *found]
        self.program = Program(graph, results)

    def _linear(self, name: str, x: Tensor) -> Tensor:
        return self._weights[name].apply("mul_mat", x)

    def _attention(self, x: Tensor, layer: int) -> Tensor:
        split = _WIDTH // _HEADS, _HEADS, self.length, self._count
        q, k, v = (self._linear(f"{name}.{layer}", x).reshape(*split) for name in ("query", "key", "value"))
        scores = (
            k.permute(0, 2, 1, 3).contiguous().apply("mul_mat", (q * split[0] ** -0.5).permute(0, 2, 1, 3).contiguous())
        )
        mixed = v.permute(2, 0, 1, 3).contiguous().apply("mul_mat", (scores + self._biases).apply("soft_max"))
        return self._linear(f"mix.{layer}", mixed.permute(0, 2, 1, 3).reshape(*x.shape))

    def fill(self, weights: Weights, cases: Sequence[Case]) -> None:
        length, assign = self.length, self._graph.assign
        every = [pair for case in cases for pair in case.pairs]
        features = np.zeros((len(every), length, self._features.shape[0]), np.float32)
        for row, pair in zip(features, every, strict=True):
            row[: len(pair.features)] = pair.features
        biases, spans = zip(*(_layout(pair.asked, len(pair.features), length) for pair in every), strict=True)
        is_open = np.reshape(spans, (len(cases), -1, length, length))
        shut, wanted = np.where(is_open, 0, np.float32(_CLOSED)), np.zeros(is_open.shape, np.float32)
        shut[:, 0, 0, 0] = 0
        for row, case in zip(wanted, cases, strict=True):
            row[0, 0, 0], asked = not case.answers, case.pairs[0].asked
            for number, first, last in case.answers:
                row[number, asked + first, asked + last] = 1
        for tensor, values in (
            *((self._weights[name], values) for name, values in weights.items()),
            (self._features, features),
            (self._biases, np.array(biases)),
            (self._open, is_open * np.float32(_SPAN_WIDTH**-0.5)),
            (self._shut, shut),
            (self._wanted, wanted),
            (self._is_personal, np.array([case.personal for case in cases])),
        ):
            assign(tensor, values)


def _normed(x: Tensor) -> Tensor:
    return x.apply("rms_norm", 1e-6)


@lru_cache(512)
def _layout(asked: int, words: int, length: int) -> tuple[np.ndarray, np.ndarray]:
    """Where each head looks [heads, from, to], and which spans [first, last] may be an answer.

    Four heads look at the neighbours on their own side, one looks everywhere, and one at the other side.
    """
    at = np.arange(length)
    ahead, across = at - at[:, None], (at < asked) != (at < asked)[:, None]
    near = [-1.5 * abs(ahead + 1), -1.5 * abs(ahead - 1), *(np.where(d > 0, -0.25 * d, -4) for d in (ahead, -ahead))]
    heads = [*(np.where(across, _CLOSED, bias) for bias in near), np.zeros(ahead.shape), np.where(across, 0, -6)]
    spans = (at >= asked)[:, None] & (at < words) & (ahead >= 0) & (ahead < LONGEST_ANSWER)
    return np.where(at < words, heads, _CLOSED).astype(np.float32), spans
