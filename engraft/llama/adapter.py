"""Puts a low-rank adapter into a context's graph."""

import ctypes
import os
from pathlib import Path

from engraft.errors import EngineError
from engraft.llama.context import Context
from engraft.llama.library import library, take_log


def attach_adapter(context: Context, path: Path) -> None:
    """Apply a LoRA in GGUF at full scale. The model owns it from then on."""
    api = library().bindings
    if not (adapter := api.llama_adapter_lora_init(context.model.pointer, os.fsencode(path))):
        raise EngineError(f"The engine cannot load the adapter {path}: {' '.join(take_log(errors=True))}")
    adapters = (api.llama_adapter_lora_p_ctypes * 1)(adapter)
    api.llama_set_adapters_lora(context.pointer, adapters, 1, (ctypes.c_float * 1)(1))
