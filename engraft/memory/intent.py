"""Says what a message asks of the store, from its meaning.

The embedder decides, and not the chat model: small chat models label such messages no better than by chance.
"""

import tomllib
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from engraft.facts.fact import QUESTION_MARKS
from engraft.memory.embedder import Embedder

_LONGEST = 300  # characters
_OPENING = 3  # words, which say more of a message's purpose than the rest does
_RIDGE = 0.5
_SURE = 0.45


class Intents:
    """A linear classifier on the embedder's vectors, fitted to intents.toml on first use."""

    def __init__(self, embedder: Embedder | None) -> None:
        self._embedder = embedder

    def of(self, message: str) -> str:
        """Return "save", "fix" or "delete" where that is sure, or else "chat", as for a question or a long message."""
        if not self._embedder or len(message) > _LONGEST or set(QUESTION_MARKS) & set(message):
            return "chat"
        labels, weights = self._fitted
        scores = _features(self._embedder, [message])[0] @ weights
        return labels[scores.argmax()] if scores.max() >= _SURE else "chat"

    @cached_property
    def _fitted(self) -> tuple[list[str], np.ndarray]:
        assert self._embedder
        examples = tomllib.loads(Path(__file__).with_name("intents.toml").read_text(encoding="utf-8"))
        features = _features(self._embedder, [text for texts in examples.values() for text in texts])
        wanted = np.repeat(np.eye(len(examples)), [len(texts) for texts in examples.values()], axis=0)
        return list(examples), features.T @ np.linalg.solve(
            features @ features.T + _RIDGE * np.eye(len(wanted)), wanted
        )


def _features(embedder: Embedder, texts: Sequence[str]) -> np.ndarray:
    openings = [" ".join(text.split()[:_OPENING]) for text in texts]
    return np.hstack([embedder.meanings(openings), embedder.meanings(texts), np.ones((len(texts), 1))])
