"""The files of other tools: safetensors, .pleo and .plepatch. docs/overlays.md describes them."""

import json
import struct
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from engraft.errors import InputError
from engraft.files import replacing
from engraft.overlay.contents import VERSIONS, Contents, metadata_of, reporting_damage, tensors_of
from engraft.overlay.overlay import Overlay
from engraft.overlay.tensors import require

PLEO_MAGIC, PLEPATCH_MAGIC = b"PLEO", b"PLEOVLY1"

_PLEO = struct.Struct("<4sII")
_PLEPATCH = struct.Struct("<8sHHIQQQQ80x")
_F32 = 0


@dataclass(frozen=True)
class Replacements:
    """Rows that take the place of a table's. `stored` is [rows, bytes], in ggml's `type`, for rows of `width`.

    With `scaled`, a table's FP8 scale is already in them. `original_sha1` is of the rows that they were made against.
    """

    rows: np.ndarray
    stored: np.ndarray
    width: int
    type: int = _F32
    scaled: bool = True
    original_sha1: str | None = None


def save_safetensors(overlay: Overlay, path: Path) -> None:
    with replacing(path) as temporary:
        metadata = {"engraft": json.dumps(metadata_of(overlay))}
        temporary.write_bytes(safetensors.numpy.save(tensors_of(overlay), metadata))


def load_safetensors(path: Path) -> Contents:
    with reporting_damage(path):
        try:
            with safetensors.safe_open(path, "numpy") as file:
                metadata = json.loads((file.metadata() or {}).get("engraft", "{}"))
                if metadata.get("engraft.version") not in VERSIONS:
                    raise InputError(f"{path} holds no overlay that this engraft exported. Import a .pleo of it.")
                return metadata, {name: file.get_tensor(name) for name in file.offset_keys()}
        except safetensors.SafetensorError as error:
            raise InputError(f"{path} is no .pleo, .plepatch or safetensors file ({error}). Give one.") from None


def save_pleo(rows: np.ndarray, values: np.ndarray, path: Path) -> None:
    with replacing(path) as temporary:
        parts = _PLEO.pack(PLEO_MAGIC, *values.shape), rows.astype("<i4").tobytes(), values.astype("<f4").tobytes()
        temporary.write_bytes(b"".join(parts))


def load_replacements(path: Path) -> Replacements:
    """From a .pleo or a .plepatch, which are told apart by their first bytes."""
    data = path.read_bytes()
    with reporting_damage(path):
        found = _plepatch(data) if data.startswith(PLEPATCH_MAGIC) else _pleo(data)
        require(len(np.unique(found.rows)) == len(found.rows), "a row stands twice")
    return found


def _pleo(data: bytes) -> Replacements:
    require(len(data) >= _PLEO.size and data.startswith(PLEO_MAGIC), "its header is not whole")
    _, count, width = _PLEO.unpack_from(data)
    require(len(data) == _PLEO.size + 4 * count * (1 + width), f"its length is not that of {count} rows of {width}")
    rows = np.frombuffer(data, "<i4", count, _PLEO.size).astype(np.int64)
    return Replacements(rows, np.frombuffer(data, np.uint8)[_PLEO.size + 4 * count :].reshape(count, 4 * width), width)


def _plepatch(data: bytes) -> Replacements:
    require(len(data) >= _PLEPATCH.size, "its header is not whole")
    _, version, _, type, width, row_bytes, count, manifest_bytes = _PLEPATCH.unpack_from(data)
    require(version == 1, f"it has version {version}, and engraft reads 1")
    start = _PLEPATCH.size + manifest_bytes
    require(len(data) == start + count * (8 + row_bytes), f"its length is not that of {count} rows")
    manifest = json.loads(data[_PLEPATCH.size : start] or "{}")
    records = np.frombuffer(data, np.uint8)[start:].reshape(count, 8 + row_bytes if count else 8)
    rows = records[:, :8].copy().view("<i8").ravel()
    return Replacements(rows, records[:, 8:], width, type, False, manifest.get("table_sha1_before"))
