"""The spaces in which gates are fitted: whitened streams, and cues that are spread over tokens of like meaning."""

from collections.abc import Iterable, Sequence

import numpy as np
import scipy.sparse

from engraft.model.info import ModelInfo
from engraft.model.stored import find_embeddings
from engraft.runtime.quants import decode_rows, row_bytes

_CHUNK = 4096  # tokens of the vocabulary at a time
_COMMON_AXES = 4  # of the embeddings, which tell how frequent a token is and not what it means
_LEAST_COSINE, _NEIGHBOURS = 0.3, 24
_RARITY_POWER = 4


class Whitening:
    """A linear map that evens out the directions in which a sample [moments, numbers] of streams varies most.

    Those are its `axes` [numbers, axes], the main one last.
    """

    def __init__(self, sample: np.ndarray, shrinkage: float, weight: float) -> None:
        sample = sample.astype(np.float32)
        self.mean, self._scale = sample.mean(0), 1 / (np.sqrt(sample.std(0)) + 1e-6)
        centred = (sample - self.mean) * self._scale
        squares, mixes = np.linalg.eigh(centred @ centred.T)
        floor = shrinkage * squares.sum() / sample.shape[1] + 1e-12
        large = squares > 0.05 * floor
        self.axes = centred.T @ (mixes[:, large] / np.sqrt(squares[large]))
        self._cuts = np.sqrt(floor / (squares[large] + floor)) - 1
        self._scale *= np.sqrt(weight / max(np.square(self(sample)).sum(1).mean(), 1e-12))

    def __call__(self, streams: np.ndarray) -> np.ndarray:
        return self._evened((streams - self.mean) * self._scale)

    def keys(self, weights: np.ndarray) -> np.ndarray:
        """Return the keys [gates, numbers] that give for a centred stream what `weights` give for the whitened one."""
        return self._evened(weights) * self._scale

    def _evened(self, rows: np.ndarray) -> np.ndarray:
        return np.asarray(rows + (rows @ self.axes * self._cuts) @ self.axes.T, np.float32)


class CueSpace:
    """Gives a token the features of those `anchors` that lie near it in the model's own embeddings.

    A token weighs the less, the more of the `general` bags of cues hold it. `spread` is [vocabulary, vocabulary].
    """

    def __init__(self, info: ModelInfo, general: Sequence[Sequence[int]], anchors: Iterable[int]) -> None:
        self._stored = find_embeddings(info)
        size = self._stored.tensor.shape[0]
        self.counts = np.bincount([token for cues in general for token in cues], minlength=size)
        self.rarity = (np.log((len(general) + 3) / (self.counts + 3)) / np.log(len(general) / 3 + 1)) ** _RARITY_POWER
        neighbours = self._neighbours(np.array(sorted({*anchors, *np.flatnonzero(self.counts).tolist()})), size)
        self.spread = (scipy.sparse.diags_array(self.rarity) @ neighbours).astype(np.float32).tocsr()

    def bags(self, cues: Sequence[Sequence[int]]) -> scipy.sparse.csr_array:
        """Return [bags, vocabulary], with a one for each token."""
        tokens, starts = [token for own in cues for token in own], np.cumsum([0, *map(len, cues)])
        shape = len(cues), len(self.counts)
        return scipy.sparse.csr_array((np.ones(len(tokens), np.float32), tokens, starts), shape=shape)

    def _neighbours(self, anchors: np.ndarray, size: int) -> scipy.sparse.csc_array:
        sample = self._embeddings(range(0, size, -(-size // _CHUNK)))
        mean = sample.mean(0)
        axes = np.linalg.eigh((sample - mean).T @ (sample - mean)).eigenvectors[:, -_COMMON_AXES:]

        def directions(tokens: Sequence[int]) -> np.ndarray:
            centred = self._embeddings(tokens) - mean
            centred -= centred @ axes @ axes.T
            return np.asarray(centred / np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1e-12))

        own = directions(anchors.tolist())
        chunks = (directions(range(start, min(start + _CHUNK, size))) for start in range(0, size, _CHUNK))
        near = scipy.sparse.vstack([scipy.sparse.csr_array(np.maximum(c @ own.T - _LEAST_COSINE, 0)) for c in chunks])
        near = near.tocsc()
        for start, stop in zip(near.indptr, near.indptr[1:], strict=False):
            near.data[start + np.argsort(-near.data[start:stop], kind="stable")[_NEIGHBOURS:]] = 0
        # Two tokens meet in both their features, so each gets half of their likeness, and itself the whole.
        near.data = np.where(near.data > 0.999 - _LEAST_COSINE, 1, near.data / (2 - 2 * _LEAST_COSINE))
        near.eliminate_zeros()
        found = near.tocoo()
        return scipy.sparse.csc_array((found.data, (found.row, anchors[found.col])), shape=(size, size))

    def _embeddings(self, tokens: Sequence[int]) -> np.ndarray:
        type, width = self._stored.tensor.type, self._stored.tensor.shape[1]
        return decode_rows(self._stored.read(tokens, row_bytes(type, width)), type, width)
