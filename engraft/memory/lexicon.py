"""The model's own token embeddings, read from its file."""

from collections.abc import Sequence

import numpy as np

from engraft.model.info import ModelInfo
from engraft.model.stored import find_embeddings
from engraft.runtime.model import Model
from engraft.runtime.quants import decode_rows, row_bytes

_SAMPLE = 8192  # tokens


def unit(vectors: np.ndarray) -> np.ndarray:
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12), np.float32)


class Lexicon:
    def __init__(self, model: Model, info: ModelInfo) -> None:
        self.model, self._stored = model, find_embeddings(info)
        self.width = self._stored.tensor.shape[1]

    def embeddings(self, tokens: Sequence[int]) -> np.ndarray:
        """The tokens' embeddings, [tokens, width]."""
        type = self._stored.tensor.type
        return decode_rows(self._stored.read(tokens, row_bytes(type, self.width)), type, self.width)

    def principal_axes(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The mean embedding [width], and the axes [width, count] along which embeddings vary most."""
        size = self.model.vocabulary_size
        sample = self.embeddings(range(0, size, -(-size // _SAMPLE)))
        centred = unit(sample - sample.mean(0))
        axes = np.linalg.eigh(centred.T @ centred).eigenvectors[:, ::-1][:, :count]
        return sample.mean(0), np.pad(axes, ((0, 0), (0, count - axes.shape[1])))

    def common_words(self, most: int) -> list[str]:
        """Whole words of the vocabulary, whose earlier tokens are the commoner ones."""
        pieces = (self.model.text([token]) for token in range(self.model.vocabulary_size))
        return [p[1:] for p in pieces if p[:1] == " " and len(p) > 4 and p[1:].isalpha() and p.isascii()][:most]
