"""Rows between F32 and any type of ggml's, by ggml's own code."""

import ctypes

import numpy as np

from engraft.errors import InputError
from engraft.llama.library import library

_F32 = 0


class _Traits(ctypes.Structure):
    """The start of struct ggml_type_traits, at the pinned commit."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("block_sizes", ctypes.c_int64 * 2),
        ("type_size", ctypes.c_size_t),
        ("is_quantized", ctypes.c_bool),
        ("to_float", ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)),
    )


def type_name(type: int) -> str:
    return str(library().ggml.ggml_type_name(type).decode().upper())


def row_bytes(type: int, width: int) -> int:
    return int(library().ggml.ggml_row_size(type, width))


def decode_rows(stored: np.ndarray, type: int, width: int) -> np.ndarray:
    """From [rows, bytes] to [rows, width]."""
    stored = np.ascontiguousarray(stored)
    if type == _F32:
        return stored.view("<f4")
    values = np.empty((len(stored), width), np.float32)
    traits = _Traits.from_address(library().ggml.ggml_get_type_traits(type))
    traits.to_float(stored.ctypes.data, values.ctypes.data, values.size)
    return values


def encode_rows(values: np.ndarray, type: int) -> np.ndarray:
    """From [rows, width] to [rows, bytes]."""
    ggml, values = library().ggml, np.ascontiguousarray(values, np.float32)
    if ggml.ggml_quantize_requires_imatrix(type):
        raise InputError(
            f"Rows cannot be rounded to {type_name(type)} without an importance matrix. Use a finer model."
        )
    stored = np.empty((len(values), row_bytes(type, values.shape[1])), np.uint8)
    ggml.ggml_quantize_chunk(type, values.ctypes.data, stored.ctypes.data, 0, *values.shape, None)
    return stored
