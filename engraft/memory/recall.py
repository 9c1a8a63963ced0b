"""Finds the items of a store that bear on a question, by their words and their meaning together."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from engraft.memory.embedder import Embedder, unit
from engraft.memory.store import Gram, Item, Store
from engraft.memory.words import stems
from engraft.progress import Progress, Update, silent

RECALLED = 8

_CONSIDERED = 40  # items from each of the two searches
_COMMON = 400  # items: an n-gram in as many finds none of them, though it counts for those that others find
_AT_ONCE, _AT_A_QUESTION = 256, 64  # items that are embedded
_END_TERMS = 32  # that are looked up, from each end of a long message
_BIGRAM_WEIGHT = 0.5
_BEARING = 0.32  # the least cosine plus a quarter of the share of words, for an item to bear on a question
_BEARING_WORDS = 0.1  # the least share of words, in a store with no embedder
_BEHIND = 0.4  # the most by which an item's score may trail the best


@dataclass(frozen=True)
class Recalled:
    """The items that were `considered` for a question, and those that are `bearing` on it. The best is first."""

    considered: tuple[Item, ...] = ()
    bearing: tuple[Item, ...] = ()


def fill_meanings(store: Store, embedder: Embedder, most: int = -1, progress: Progress = silent) -> None:
    """Embed the items that have no meaning yet, such as after an `add` that was cut short."""
    ids = store.without_meaning(most)
    for start in range(0, len(ids), _AT_ONCE):
        progress(Update("Embedding", start, len(ids)))
        items = store.items(ids[start : start + _AT_ONCE])
        store.set_meanings([item.id for item in items], embedder.meanings([item.text for item in items]))


class Recall:
    """Searches a store. It keeps the meanings in memory, and sees every change at the next question."""

    def __init__(self, store: Store, embedder: Embedder | None) -> None:
        self._store, self._embedder, self._seen, self._last, self._count = store, embedder, (-1, -1), 0, 0
        self._ids, self._vectors = np.zeros(0, np.int64), np.zeros((0, embedder.width if embedder else 0), np.float32)
        self._centre, self._along = np.zeros(0), np.zeros(0)

    def recall(self, question: str) -> Recalled:
        if not (words := stems(question)):
            return Recalled()
        self._catch_up()
        words[_END_TERMS:-_END_TERMS] = []
        holders = {gram: self._store.holders(gram, _COMMON) for gram in sorted(_grams(words))}
        weights = {gram: self._weight(gram, ids) for gram, ids in holders.items() if ids}
        matched = defaultdict[int, float](float)
        for gram, ids in holders.items():
            for id in ids[: _CONSIDERED if len(ids) == _COMMON else None]:
                matched[id] += weights[gram]
        plain, centred = self._cosines(question)
        nearest = np.argpartition(-centred, min(_CONSIDERED, len(centred) - 1))[:_CONSIDERED]
        ids = [*sorted(matched, key=lambda id: (-matched[id], -id))[:_CONSIDERED], *self._ids[nearest]]
        rows = {int(self._ids[row]): row for row in np.flatnonzero(np.isin(self._ids, ids))}

        scores, bearing, total = dict[Item, float](), set[Item](), sum(weights.values()) or 1
        for item in self._store.items(ids)[::-1]:
            held, row = _grams(stems(item.text)), rows.get(item.id)
            scores[item] = 0.5 * sum(weight for gram, weight in weights.items() if gram in held) / total
            scores[item] += 0 if row is None else centred[row]
            share = _share(words, held)
            if share >= _BEARING_WORDS if row is None else plain[row] + share / 4 >= _BEARING:
                bearing.add(item)
        best = sorted(scores, key=lambda item: -scores[item])[:RECALLED]
        close = [item for item in best if scores[item] >= scores[best[0]] - _BEHIND]
        return Recalled(tuple(best), tuple(item for item in close if item in bearing))

    def _weight(self, gram: Gram, newest: Sequence[int]) -> float:
        """The rarer the heavier. How many items hold a common n-gram shows in how thick its newest holders lie."""
        holders = len(newest)
        if holders == _COMMON:
            holders = max(self._count * _COMMON // (newest[0] - newest[-1] + 1), _COMMON)
        return math.log(1 + self._count / holders) ** 2 * (1 if len(gram) == 1 else _BIGRAM_WEIGHT)

    def _cosines(self, question: str) -> tuple[np.ndarray, np.ndarray]:
        """With each item; and the same less what all items have in common, such as the name of whom they are about."""
        if not (self._embedder and self._vectors.size):
            return np.zeros(0), np.zeros(0)
        centre, plain = self._centre, self._times(meaning := self._embedder.meanings([question])[0])
        squares = (1 - 2 * self._along + centre @ centre) * (1 - 2 * meaning @ centre + centre @ centre)
        return plain, (plain - self._along - (meaning - centre) @ centre) / np.sqrt(np.maximum(squares, 1e-12))

    def _times(self, vector: np.ndarray) -> np.ndarray:
        # NumPy's own product would wake a pool of threads, which then spin against the engine's.
        return np.asarray(np.einsum("ij,j", self._vectors, vector))

    def _catch_up(self) -> None:
        if (state := self._store.state) == self._seen:
            return
        self._seen, self._count = state, self._store.count()
        if self._embedder:
            fill_meanings(self._store, self._embedder, _AT_A_QUESTION)  # a change too, so the next goes on with it
            self._last, ids, vectors = self._store.meanings_after(self._last, self._embedder.width)
            if len(ids):
                self._ids = np.hstack([self._ids, ids])
                self._vectors = np.vstack([self._vectors, unit(vectors * np.float32(1))])
            if len(self._ids) > self._count:
                kept = np.isin(self._ids, self._store.ids())
                self._ids, self._vectors = self._ids[kept], self._vectors[kept]
            self._centre = self._vectors.sum(0) / (len(self._vectors) + 4)
            self._along = self._times(self._centre)


def _grams(words: Sequence[str]) -> set[Gram]:
    return {*zip(words, strict=True), *pairwise(words)}


def _share(words: Sequence[str], held: set[Gram]) -> float:
    """How much of a question an item holds. Short words count little, as in any language they are the common ones."""
    sizes = {word: min(len(word.encode()), 5) ** 3 for word in words}
    return sum(size for word, size in sizes.items() if (word,) in held) / min(sum(sizes.values()), 8 * 5**3)
