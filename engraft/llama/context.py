"""A context of the engine: a model's memory of the text so far, the overlays in force, and decoding."""

import ctypes
import os
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from engraft.errors import EngineError, InputError
from engraft.llama.batch import Batch, Line, pack_apart
from engraft.llama.library import library, take_log
from engraft.llama.model import Model
from engraft.llama.tensor import Graph, Tensor

_F32 = 0


def default_threads() -> int:
    """One for each physical core that this process may use: a core's second thread slows ggml down."""
    cpus = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)
    siblings = [Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list") for cpu in cpus]
    return len({path.read_text() if path.is_file() else path for path in siblings})


class Context(AbstractContextManager["Context"]):
    """Room for `cells` tokens in up to `sequences` sequences.

    It computes as llama-server does by default. With `exact` its cache is F32 and, unless `flash_attention` says
    otherwise, attention is unfused: the arithmetic of a captured graph.

    A `watcher` is asked of each node whether it wants it, and called again with those once they are computed.
    With `captures_only` it cannot decode, and its caches and recurrent states take no memory.
    One that `embeds` is for an encoder, such as BERT.
    """

    def __init__(
        self,
        model: Model,
        *,
        cells: int = 512,
        sequences: int = 1,
        threads: int | None = None,
        exact: bool = False,
        flash_attention: bool | None = None,
        watcher: Callable[[Tensor, bool], bool] | None = None,
        captures_only: bool = False,
        embeds: bool = False,
    ) -> None:
        self.model, self.cells, self.sequences = model, cells, sequences
        self._api = api = library().bindings
        parameters = api.llama_context_default_params()
        parameters.n_ctx = parameters.n_batch = cells
        parameters.n_ubatch = cells if exact else min(cells, 512)
        parameters.n_seq_max = sequences
        parameters.n_threads = parameters.n_threads_batch = threads or default_threads()
        parameters.kv_unified = True
        if exact:
            parameters.type_k = parameters.type_v = _F32
            # A weight that was copied to a device for the forward pass would be held there until the backward one.
            parameters.op_offload = False
        if exact or flash_attention is not None:
            parameters.flash_attn_type = int(bool(flash_attention))
        if embeds:
            parameters.embeddings, parameters.pooling_type = True, api.LLAMA_POOLING_TYPE_MEAN
        if watcher:
            graph = Graph(1)
            parameters.cb_eval = self._watcher = api.ggml_backend_sched_eval_callback(
                lambda node, asking, _: watcher(Tensor(node, graph), not asking) or not asking
            )
        start = library().llama.llama_engram_capture_context if captures_only else api.llama_init_from_model
        self.pointer = start(model.pointer, parameters)
        if not self.pointer:
            raise EngineError(f"The engine could not start ({' '.join(take_log(errors=True))}). Free some memory.")
        self._memory = api.llama_get_memory(self.pointer)

    def __exit__(self, *_: object) -> None:
        self._api.llama_free(self.pointer)
        self.pointer = None

    def set_overlays(self, paths: Sequence[Path], scales: Sequence[float] | None = None) -> list[str]:
        """Apply these overlays' vectors and no others, empty the memory, and return the engine's warnings."""
        warnings = attach_overlays(self.model.pointer, self.pointer, paths, scales)
        self.clear()
        return warnings

    def attach_adapter(self, path: Path) -> None:
        """Apply a LoRA in GGUF at full scale. The model owns it from then on."""
        if not (adapter := self._api.llama_adapter_lora_init(self.model.pointer, os.fsencode(path))):
            raise EngineError(f"The engine cannot load the adapter {path}: {' '.join(take_log(errors=True))}")
        adapters = (self._api.llama_adapter_lora_p_ctypes * 1)(adapter)
        self._api.llama_set_adapters_lora(self.pointer, adapters, 1, (ctypes.c_float * 1)(1))

    def clear(self) -> None:
        self._api.llama_memory_clear(self._memory, False)

    def decode(self, batch: Batch) -> np.ndarray:
        """Adds the batch to the memory, and returns its logits [outputs, vocabulary]."""
        with engine_batch(batch) as native:
            if self._api.llama_decode(self.pointer, native) != 0:
                raise EngineError(f"The engine could not run a batch: {' '.join(take_log(errors=True))}")
        rows = (self._api.llama_get_logits_ith(self.pointer, cell) for cell in batch.outputs)
        return _copied(rows, self.model.vocabulary_size)

    def embed(self, texts: Sequence[Sequence[int]]) -> np.ndarray:
        """Return the mean final state [texts, width] of each text. Together they must fit the context."""
        with engine_batch(pack_apart([Line(tuple(text), tuple(range(len(text)))) for text in texts])) as native:
            if self._api.llama_encode(self.pointer, native) != 0:
                raise EngineError(f"The embedder could not run a batch: {' '.join(take_log(errors=True))}")
        rows = (self._api.llama_get_embeddings_seq(self.pointer, number) for number in range(len(texts)))
        return _copied(rows, self.model.width)


def _copied(rows: Iterable[Any], width: int) -> np.ndarray:
    return np.array([np.ctypeslib.as_array(row, (width,)) for row in rows], np.float32).reshape(-1, width)


def load_adapters(model: int, paths: Sequence[Path]) -> "ctypes.Array[ctypes.c_void_p]":
    """Load overlays for the engine's pointer to a model. They are freed with the array that is returned."""
    llama, adapters = library().llama, (ctypes.c_void_p * len(paths))()
    take_log(errors=True)
    for i, path in enumerate(paths):
        adapters[i] = llama.llama_adapter_engram_init(model, os.fsencode(path)) or _refuse()
        weakref.finalize(adapters, llama.llama_adapter_engram_free, adapters[i])
        llama.llama_adapter_engram_accept_notes(adapters[i])
    return adapters


def attach_overlays(
    model: int, context: int, paths: Sequence[Path], scales: Sequence[float] | None = None
) -> list[str]:
    """Apply the overlays' vectors, and return the engine's warnings. `model` and `context` are its pointers.

    Their notes are the caller's to put into prompts.
    """
    factors = None if scales is None else (ctypes.c_float * len(paths))(*scales)
    if library().llama.llama_set_adapters_engram(context, load_adapters(model, paths), len(paths), factors) != 0:
        _refuse()
    return [line for line in take_log(errors=False) if line.startswith("engram overlay")]


def _refuse() -> NoReturn:
    message = take_log(errors=True)[-1]
    raise InputError(f"{message[0].upper()}{message[1:]}.")


@contextmanager
def engine_batch(batch: Batch) -> Iterator[Any]:
    """The batch as a `llama_batch`."""
    api = library().bindings
    native = api.llama_batch_init(len(batch.tokens), 0, max(map(len, batch.sequences)))
    try:
        native.n_tokens = count = len(batch.tokens)
        outputs, ids = set(batch.outputs), native.seq_id
        for field, values in (
            (native.token, batch.tokens),
            (native.pos, batch.positions),
            (native.logits, [cell in outputs for cell in range(count)]),
            (native.n_seq_id, [len(sequences) for sequences in batch.sequences]),
        ):
            ctypes.cast(field, ctypes.POINTER(field._type_ * count)).contents[:] = values
        for cell, sequences in enumerate(batch.sequences):
            for i, sequence in enumerate(sequences):
                ids[cell][i] = sequence
        yield native
    finally:
        api.llama_batch_free(native)
