"""Runs an encoder, such as BERT, for the final state of each token."""

from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np

from engraft.errors import EngineError
from engraft.llama.batch import Batch
from engraft.llama.context import default_threads, engine_batch
from engraft.llama.library import library, take_log
from engraft.llama.model import Model

LONGEST = 256  # tokens in a text

_SEQUENCES = 32
_BATCH = 64  # tokens, unless one text has more: attention costs the square of it


class Encoder:
    def __init__(self, model: Model, threads: int | None) -> None:
        self._api = api = library().bindings
        parameters = api.llama_context_default_params()
        parameters.n_ctx = parameters.n_batch = parameters.n_ubatch = LONGEST
        parameters.n_seq_max, parameters.kv_unified = _SEQUENCES, True
        parameters.n_threads = parameters.n_threads_batch = threads or default_threads()
        parameters.embeddings, parameters.pooling_type = True, api.LLAMA_POOLING_TYPE_NONE
        parameters.flash_attn_type = 1
        self.width: int = api.llama_model_n_embd(model.pointer)
        self._pointer = api.llama_init_from_model(model.pointer, parameters)
        if not self._pointer:
            raise EngineError(f"The embedder could not start ({' '.join(take_log(errors=True))}). Free some memory.")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._api.llama_free(self._pointer)

    def states(self, texts: Sequence[Sequence[int]]) -> Iterator[np.ndarray]:
        """For each text of one to LONGEST tokens, [tokens, width]."""
        waiting: list[Sequence[int]] = []
        for text in texts:
            if waiting and (len(waiting) == _SEQUENCES or sum(map(len, waiting)) + len(text) > _BATCH):
                yield from self._together(waiting)
                waiting = []
            waiting.append(text)
        if waiting:
            yield from self._together(waiting)

    def _together(self, texts: Sequence[Sequence[int]]) -> list[np.ndarray]:
        batch = Batch([], [], [], list(range(sum(map(len, texts)))))
        for sequence, text in enumerate(texts):
            for position, token in enumerate(text):
                batch.append(token, position, sequence)
        with engine_batch(batch) as native:
            if self._api.llama_encode(self._pointer, native) != 0:
                raise EngineError(f"The embedder could not run a batch: {' '.join(take_log(errors=True))}")
        states = np.ctypeslib.as_array(self._api.llama_get_embeddings(self._pointer), (len(batch.tokens), self.width))
        return np.split(states.copy(), np.cumsum([len(text) for text in texts[:-1]], dtype=int))
