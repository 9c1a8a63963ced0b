"""The sentence embedder, which gives a text and each of its words a vector for what they mean."""

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Self

import numpy as np

from engraft.errors import InputError
from engraft.memory.lexicon import unit
from engraft.memory.words import word_spans
from engraft.model.header import read_header
from engraft.overlay.overlay import Fingerprint
from engraft.runtime.encoder import LONGEST, Encoder
from engraft.runtime.model import Model

_KEPT = 1024  # texts


@dataclass(frozen=True)
class Meaning:
    """The unit vectors of a `whole` text [width] and of its `words` [words, width]. A word not reached has 0."""

    whole: np.ndarray
    words: np.ndarray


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
        self._tokenise, self._kept = lru_cache(1 << 16)(self._cut), dict[str, Meaning]()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def meanings(self, texts: Sequence[str]) -> Iterator[Meaning]:
        """Embed each text, or the start of one that is too long. The latest are cached."""
        known = {text: self._kept.pop(text) for text in dict.fromkeys(texts) if text in self._kept}
        missing = [text for text in dict.fromkeys(texts) if text not in known]
        known |= dict(zip(missing, self._computed(missing), strict=True))
        self._kept |= known
        for text in list(self._kept)[:-_KEPT]:
            del self._kept[text]
        return map(known.__getitem__, texts)

    def _computed(self, texts: Sequence[str]) -> Iterator[Meaning]:
        start, end = self._model.start_tokens, self._model.end_tokens
        cut = [self._placed(text)[: LONGEST - len(start) - len(end)] for text in texts]
        every = self._encoder.states([[*start, *(token for token, _, _ in own), *end] or [0] for own in cut])
        for text, own, states in zip(texts, cut, every, strict=True):
            words = np.array(word_spans(text), float).reshape(-1, 2, 1)
            firsts, lasts = np.array([place for _, *place in own], float).reshape(-1, 2).T
            overlaps = np.maximum(np.minimum(words[:, 1], lasts) - np.maximum(words[:, 0], firsts), 0)
            yield Meaning(unit(states.mean(0)), unit(overlaps @ states[len(start) :][: len(own)]))

    def _placed(self, text: str) -> list[tuple[int, float, float]]:
        """Each token, with the part of the text that it spells."""
        return [
            (token, found.start() + first, found.start() + last)
            for found in re.finditer(r"\S+", text)
            for token, first, last in self._tokenise(found[0])
        ]

    def _cut(self, chunk: str) -> list[tuple[int, float, float]]:
        """Tokenise a chunk. The tokenizer may respell it, so the tokens share it out by their lengths."""
        tokens = self._model.tokenise(chunk)
        ends = np.cumsum([0, *(len(self._model.text([token]).strip()) for token in tokens)])
        ends = (ends * len(chunk) / max(ends[-1], 1)).tolist()
        return list(zip(tokens, ends, ends[1:], strict=False))
