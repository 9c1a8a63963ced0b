"""Finds the items of a store that bear on a question."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from engraft.memory.embedder import Embedder
from engraft.memory.lexicon import unit
from engraft.memory.ranking import RECALLED, Centred, gram_weight, grams, question_grams, scores
from engraft.memory.store import Item, Store
from engraft.progress import Progress, Update, silent

_CONSIDERED = 40  # items from each of the two searches
_COMMON = 400  # items: an n-gram in as many finds none of them, though it counts for those that others find
_AT_ONCE = 256


def fill_meanings(store: Store, embedder: Embedder, most: int = -1, progress: Progress = silent) -> None:
    """Embed the items that have no meaning yet, such as after an `add` that was cut short."""
    ids = store.without_meaning(most)
    for start in range(0, len(ids), _AT_ONCE):
        progress(Update("Embedding", start, len(ids)))
        items = store.items(ids[start : start + _AT_ONCE])
        meanings = embedder.meanings([item.text for item in items])
        store.set_meanings([item.id for item in items], [meaning.whole for meaning in meanings])


class Recall:
    """Searches a store. It keeps the meanings in memory, and sees every change at the next question."""

    def __init__(self, store: Store, width: int) -> None:
        self._store, self._seen, self._last, self._count = store, (-1, -1), 0, 0
        self._ids, self._vectors = np.zeros(0, np.int64), np.zeros((0, width), np.float32)
        self._centred = Centred(self._vectors)

    def recall(self, question: str, meaning: np.ndarray) -> list[Item]:
        """Return the items for a question with this `meaning`, the best first."""
        self._catch_up()
        holders = {gram: self._store.holders(gram, _COMMON) for gram in question_grams(question)}
        weights = {gram: gram_weight(gram, self._estimate(ids), self._count) for gram, ids in holders.items()}
        matched = defaultdict[int, float](float)
        for gram, ids in holders.items():
            for id in ids[: _CONSIDERED if len(ids) == _COMMON else None]:
                matched[id] += weights[gram]
        cosines = self._centred.cosines(meaning) if self._vectors.size else np.zeros(0)
        nearest = np.argpartition(-cosines, min(_CONSIDERED, len(cosines) - 1))[:_CONSIDERED]
        ids = [*sorted(matched, key=lambda id: (-matched[id], -id))[:_CONSIDERED], *self._ids[nearest]]
        items = self._store.items(ids)[::-1]
        found = scores(weights, [grams(item.text) for item in items], self._cosines(items, cosines))
        return [items[i] for i in np.argsort(-found, kind="stable")[:RECALLED]]

    def _estimate(self, newest: Sequence[int]) -> int:
        """How many items hold an n-gram, from how thick its newest holders lie."""
        if len(newest) < _COMMON:
            return len(newest)
        return max(self._count * _COMMON // (newest[0] - newest[-1] + 1), _COMMON)

    def _cosines(self, items: Sequence[Item], cosines: np.ndarray) -> np.ndarray:
        rows = np.flatnonzero(np.isin(self._ids, [item.id for item in items]))
        known = dict(zip(self._ids[rows].tolist(), cosines[rows], strict=True))
        return np.array([known.get(item.id, 0) for item in items])

    def _catch_up(self) -> None:
        if (state := self._store.state) == self._seen:
            return
        self._seen, self._count = state, self._store.count()
        if width := self._vectors.shape[1]:
            self._last, ids, vectors = self._store.meanings_after(self._last, width)
            if len(ids):
                self._ids, self._vectors = (
                    np.hstack([self._ids, ids]),
                    np.vstack([self._vectors, unit(vectors * np.float32(1))]),
                )
            if len(self._ids) > self._count:
                kept = np.isin(self._ids, self._store.ids())
                self._ids, self._vectors = self._ids[kept], self._vectors[kept]
            self._centred = Centred(self._vectors)
