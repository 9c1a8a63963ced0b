"""Loads the engine's shared libraries, and declares the C functions that llama-cpp-python does not."""

import ctypes
import importlib
import os
import sys
from collections import deque
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from engraft.errors import EngineError
from engraft.llama.build import build_engine
from engraft.llama.packaged import open_packaged

_C_TYPES: dict[str, Any] = {
    "p": ctypes.c_void_p,
    "s": ctypes.c_char_p,
    "i": ctypes.c_int32,
    "l": ctypes.c_int64,
    "z": ctypes.c_size_t,
    "u": ctypes.c_uint64,
    "f": ctypes.c_float,
    "b": ctypes.c_bool,
    "v": None,
}

# Signatures read "result:arguments", in the letters above. B is a llama_batch; M, C and I are the
# parameters of a model, a context and ggml_init.
_LLAMA = {
    "llama_adapter_engram_init": "p:ps",
    "llama_adapter_engram_free": "v:p",
    "llama_adapter_engram_accept_notes": "v:p",
    "llama_adapter_engram_n_notes": "z:p",
    "llama_engram_open_notes": "z:pzpzpz",
    "llama_engram_notes_text": "z:ppzpz",
    "llama_set_adapters_engram": "i:ppzp",
    "llama_engram_get_fingerprint": "v:pp",
    "llama_engram_model_on_demand": "p:sM",
    "llama_engram_capture_context": "p:pC",
    "llama_engram_capture_init": "p:pBpz",
    "llama_engram_capture_free": "v:p",
    "llama_engram_capture_graph": "p:p",
    "llama_engram_capture_logits": "p:p",
    "llama_engram_capture_input": "p:pz",
    "llama_engram_capture_topology": "u:p",
    "llama_engram_new_scheduler": "p:pz",
}
_GGML = {
    "init": "p:I",
    "free": "v:p",
    "used_mem": "z:p",
    "tensor_overhead": "z:",
    "graph_overhead_custom": "z:zb",
    "new_graph_custom": "p:pzb",
    "build_forward_expand": "v:pp",
    "graph_n_nodes": "i:p",
    "graph_node": "p:pi",
    "op_name": "s:i",
    "op_desc": "s:p",
    "type_name": "s:i",
    "type_size": "z:i",
    "nbytes": "z:p",
    "row_size": "z:il",
    "get_type_traits": "p:i",
    "quantize_chunk": "z:ipplllp",
    "quantize_requires_imatrix": "b:i",
    "is_contiguous": "b:p",
    "prec_set_acc": "b:pi",
    "set_input": "v:p",
    "set_output": "v:p",
    "set_name": "p:ps",
    "backend_cpu_buffer_from_ptr": "p:pz",
    "backend_buffer_free": "v:p",
    "backend_tensor_alloc": "i:ppp",
    "backend_tensor_get": "v:ppzz",
    "backend_buffer_is_host": "b:p",
    "backend_buffer_get_usage": "i:p",
    "backend_buffer_get_type": "p:p",
    "backend_buft_get_device": "p:p",
    "backend_get_max_size": "z:p",
    "backend_get_device": "p:p",
    "backend_dev_name": "s:p",
    "backend_dev_description": "s:p",
    "backend_dev_type": "i:p",
    "backend_dev_memory": "v:ppp",
    "backend_dev_supports_op": "b:pp",
    "backend_reg_dev_count": "z:p",
    "backend_reg_dev_get": "p:pz",
    "backend_sched_get_n_backends": "i:p",
    "backend_sched_get_backend": "p:pi",
    "backend_sched_set_tensor_backend": "v:ppp",
    "backend_sched_reserve_size": "v:ppp",
    "backend_sched_free": "v:p",
    "backend_sched_reset": "v:p",
    "backend_sched_reserve": "b:pp",
    "backend_sched_alloc_graph": "b:pp",
    "backend_sched_graph_compute": "i:pp",
}
_LOADER = {"backend_dev_count": "z:", "backend_dev_get": "p:z", "backend_rpc_add_server": "p:s"}
# The ops' constructors. Each takes the ggml context first, and returns a tensor.
_OPS = {
    "": "abs cont exp log neg relu sgn sigmoid silu soft_max softplus sqr sqrt step sum_rows tanh transpose",
    "p": "add div geglu_split get_rows mul mul_mat repeat_back silu_back sub swiglu_split",
    "pp": "get_rows_back mul_mat_id set_rows",
    "i": "cast",
    "f": "rms_norm",
    "ff": "clamp scale_bias",
    "pi": "concat",
    "pf": "rms_norm_back",
    "pff": "soft_max_ext_back",
    "llll": "reshape_4d repeat_4d",
    "iiiiiiii": "pad_ext",
    "pzzzz": "acc acc_inplace",
}
_GGML |= {name: f"p:pp{rest}" for rest, names in _OPS.items() for name in names.split()}
_GGML |= {"argmax": "p:pp", "new_tensor_4d": "p:pillll", "arange": "p:pfff", "custom_4d": "p:pillllpipip"}


class InitParams(ctypes.Structure):
    _fields_ = (("mem_size", ctypes.c_size_t), ("mem_buffer", ctypes.c_void_p), ("no_alloc", ctypes.c_bool))


@dataclass(frozen=True)
class Library:
    """`bindings` is the `llama_cpp` module, running on our build; the others are the libraries themselves."""

    bindings: Any
    llama: Any
    ggml: Any
    loader: Any
    kernels: Any


_WARNING, _ERROR = 3, 4
_log: deque[tuple[int, str]] = deque(maxlen=200)


@ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.c_char_p, ctypes.c_void_p)
def _keep_log(level: int, text: bytes, _: int) -> None:
    if level in (_WARNING, _ERROR):
        _log.append((level, text.decode(errors="replace").strip()))


@ctypes.CFUNCTYPE(None, ctypes.c_char_p)
def _explain_abort(message: bytes) -> None:
    """CUDA and ROCm log why they fail, as when memory runs out, and then abort with a message that does not say."""
    lines = [*take_log(errors=True), message.decode(errors="replace")]
    if any("out of memory" in line for line in lines):
        lines.append("The GPU's memory ran out. Try fewer --gpu-layers.")
    os.write(2, "".join(f"{line}\n" for line in lines).encode())


def take_log(*, errors: bool) -> list[str]:
    """The engine's errors, or its warnings, since this was last called."""
    lines = [text for level, text in _log if level == (_ERROR if errors else _WARNING)]
    _log.clear()
    return lines


def declare(function: Any, signature: str, **structures: Any) -> None:
    result, arguments = signature.split(":")
    function.restype = _C_TYPES[result]
    function.argtypes = [(_C_TYPES | structures)[letter] for letter in arguments]


@cache
def library() -> Library:
    """The engine, built first if need be. A process can hold only one, so it is never unloaded."""
    folder = build_engine(tools=False)
    os.environ["LLAMA_CPP_LIB_PATH"] = str(folder)
    os.environ.setdefault("GGML_NO_BACKTRACE", "1")  # ggml forks a debugger when it aborts, which can hang for good
    suffix = "dylib" if sys.platform == "darwin" else "so"
    if (earlier := sys.modules.get("llama_cpp")) and Path(earlier.llama_cpp._base_path) != folder:
        raise EngineError(
            "llama_cpp was imported before engraft, with an engine that lacks these patches. Set LLAMA_CPP_LIB_PATH to "
            "the output of `engraft engine path` before importing it."
        )
    try:
        llama, ggml, loader, kernels = (
            ctypes.CDLL(f"{folder}/lib{name}.{suffix}") for name in ("llama", "ggml-base", "ggml", "engraft-kernels")
        )
    except OSError as error:
        raise EngineError(
            f"The engine does not load ({error}). Remove {folder.parent}, and it is built anew."
        ) from None
    llama.llama_log_set(_keep_log, None)
    ggml.ggml_set_abort_callback(_explain_abort)
    kernels = open_packaged(folder, loader, kernels)
    bindings = importlib.import_module("llama_cpp")
    structures = {"B": bindings.llama_batch, "M": bindings.llama_model_params, "C": bindings.llama_context_params}
    for name, signature in _LLAMA.items():
        declare(getattr(llama, name), signature, **structures)
    for name, signature in _GGML.items():
        declare(getattr(ggml, f"ggml_{name}"), signature, I=InitParams)
    for name, signature in _LOADER.items():
        declare(getattr(loader, f"ggml_{name}"), signature)
    llama.llama_log_set(_keep_log, None)  # importing the bindings has set one of theirs
    bindings.llama_backend_init()
    return Library(bindings, llama, ggml, loader, kernels)
