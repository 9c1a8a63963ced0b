"""Orders items for a question, by their exact n-grams and their meaning together."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from engraft.memory.lexicon import unit
from engraft.memory.words import ngrams, terms

RECALLED = 8

Gram = tuple[str, ...]

_MOST_TERMS = 32  # of a question
_STEM = 5  # letters
_BIGRAM_WEIGHT = 0.5


class Centred:
    """Meanings [items, width] of length 1, less what they have in common, such as the name of whom they are about."""

    def __init__(self, vectors: np.ndarray) -> None:
        self._vectors, self._centre = vectors, vectors.sum(0) / (len(vectors) + 4)
        self._lengths = np.sqrt(np.maximum(1 - 2 * self._times(self._centre) + self._centre @ self._centre, 1e-6))

    def cosines(self, meaning: np.ndarray) -> np.ndarray:
        centred = unit(meaning - self._centre)
        return np.asarray((self._times(centred) - self._centre @ centred) / self._lengths)

    def _times(self, vector: np.ndarray) -> np.ndarray:
        # NumPy's own product would wake a pool of threads, which then spin against the engine's.
        return np.asarray(np.einsum("ij,j", self._vectors, vector))


def grams(text: str, most: int | None = None) -> set[Gram]:
    """The words and pairs of words. Long words are known by their start, so that endings do not matter."""
    return set(ngrams(stems(text)[:most], 2))


def question_grams(question: str) -> list[Gram]:
    return sorted(grams(question, _MOST_TERMS))


def stems(text: str) -> list[str]:
    def stem(term: str) -> str:
        return term.removesuffix("s" * (len(term) > 3))[:_STEM] if term.isalpha() else term

    return [stem(term) for term in terms(text)]


def gram_weight(gram: Gram, holders: int, items: int) -> float:
    """Weigh an n-gram: the rarer the heavier, and 0 if no item holds it."""
    return math.log(1 + items / holders) ** 2 * (1 if len(gram) == 1 else _BIGRAM_WEIGHT) if holders else 0.0


def scores(weights: Mapping[Gram, float], held: Sequence[set[Gram]], cosines: np.ndarray) -> np.ndarray:
    """For each item, half the share of the question's weight that it holds, plus the cosine of their meanings."""
    shares = [sum(weight for gram, weight in weights.items() if gram in own) for own in held]
    return np.asarray(0.5 * np.array(shares) / (sum(weights.values()) or 1) + cosines)
