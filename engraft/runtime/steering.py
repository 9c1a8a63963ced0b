"""Steers `generate`: a start that all prompts share, and replies that keep to a grammar."""

import ctypes
from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from engraft.errors import EngineError
from engraft.runtime.batch import Batch
from engraft.runtime.context import Context
from engraft.runtime.library import library, take_log
from engraft.runtime.model import Model

_TOKEN_DATA = np.dtype([("id", np.int32), ("logit", np.float32), ("p", np.float32)])  # llama_token_data
_SHORTLIST = 64


class PrefixedContext(Context):
    """A context in which every sequence starts after the same tokens, which are computed once.

    `cells` and `sequences` count what is left beside the prefix, and a batch's positions start after it.
    """

    def __init__(self, model: Model, prefix: Sequence[int], *, cells: int, sequences: int, threads: int | None) -> None:
        super().__init__(model, cells=cells + len(prefix), sequences=sequences + 1, threads=threads)
        self.cells, self.sequences, self._length = cells, sequences, len(prefix)
        if prefix:
            super().decode(Batch(list(prefix), list(range(len(prefix))), [[sequences]] * len(prefix), []))
        self.clear()

    def clear(self) -> None:
        for sequence in range(self.sequences):
            self._api.llama_memory_seq_rm(self._memory, sequence, -1, -1)
            self._api.llama_memory_seq_cp(self._memory, self.sequences, sequence, -1, -1)

    def decode(self, batch: Batch) -> np.ndarray:
        return super().decode(replace(batch, positions=[position + self._length for position in batch.positions]))


class Grammar:
    """The state of one reply in a GBNF grammar whose first rule is `root`. Raises EngineError if that is not valid."""

    def __init__(self, model: Model, rules: str) -> None:
        self._api = api = library().bindings
        take_log(errors=True)
        self._sampler = api.llama_sampler_init_grammar(
            api.llama_model_get_vocab(model.pointer), rules.encode(), b"root"
        )
        if not self._sampler:
            raise EngineError(f"The engine cannot read a grammar ({' '.join(take_log(errors=True))}).")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._api.llama_sampler_free(self._sampler)

    def choose(self, logits: np.ndarray) -> int | None:
        """Advance by the likeliest token of `logits` [vocabulary] that fits, and return it. None if there is none."""
        if self.accept(best := int(logits.argmax())):
            return best
        # Checking a whole vocabulary costs as much as a small model's step, so the likeliest are tried first.
        for tokens in (np.argpartition(logits, -_SHORTLIST)[-_SHORTLIST:], np.arange(len(logits))):
            if (fitting := self._fitting(tokens)).size:
                self.accept(best := int(fitting[logits[fitting].argmax()]))
                return best
        return None

    def accept(self, token: int) -> bool:
        """Advance by a token if it fits, and return whether it did."""
        if fits := bool(self._fitting(np.array([token])).size):
            self._api.llama_sampler_accept(self._sampler, token)
        return fits

    def _fitting(self, tokens: np.ndarray) -> np.ndarray:
        data = np.zeros(len(tokens), _TOKEN_DATA)
        data["id"] = tokens
        pointer = data.ctypes.data_as(self._api.llama_token_data_p)
        array = self._api.llama_token_data_array(data=pointer, size=len(data), selected=-1, sorted=False)
        self._api.llama_sampler_apply(self._sampler, ctypes.byref(array))
        return np.asarray(data["id"][np.isfinite(data["logit"])])
