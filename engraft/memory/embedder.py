"""The sentence embedder, which gives a text a vector for what it means."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Self

import numpy as np

from engraft.errors import InputError
from engraft.llama.encoder import LONGEST, Encoder
from engraft.llama.header import read_header
from engraft.llama.model import Model
from engraft.overlay.overlay import Fingerprint

_CHARACTERS = 16 * LONGEST  # of a text, which are more than enough to fill the encoder


class Embedder:
    """A loaded sentence encoder. Those with one `label` give the same vectors."""

    def __init__(self, path: Path, threads: int | None) -> None:
        metadata = read_header(path).metadata
        if metadata.get(f"{metadata.get('general.architecture')}.attention.causal", True):
            raise InputError(f"{path} is no sentence encoder. Give a BERT-like embedder, or leave --embedder out.")
        with ExitStack() as stack:
            self._model = stack.enter_context(Model(path))
            self._encoder = stack.enter_context(Encoder(self._model, threads))
            self._stack = stack.pop_all()
        self.width, self.label = self._encoder.width, Fingerprint(*self._model.fingerprint()).label

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def meanings(self, texts: Sequence[str]) -> np.ndarray:
        """Return the unit vectors [texts, width] of the texts, or of the start of one that is too long."""
        start, end = self._model.start_tokens, self._model.end_tokens
        cut = (self._model.tokenise(text[:_CHARACTERS])[: LONGEST - len(start) - len(end)] for text in texts)
        every = self._encoder.states([[*start, *tokens, *end] or [0] for tokens in cut])
        return unit(np.array([states.mean(0) for states in every]).reshape(-1, self.width))


def unit(vectors: np.ndarray) -> np.ndarray:
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12))
