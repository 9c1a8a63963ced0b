"""The rows of a model's table or of its token embeddings, as they lie in its file."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from engraft.errors import InputError
from engraft.llama.header import TensorInfo, read_header
from engraft.llama.info import ModelInfo
from engraft.llama.quants import decode_rows, row_bytes

_TABLE, _SCALE = "per_layer_token_embd.weight", "per_layer_token_embd.scale"


@dataclass(frozen=True)
class StoredTable:
    """`shard` is the file that holds it. The engine multiplies what it gathers by `scale`."""

    shard: Path
    tensor: TensorInfo
    scale: float

    def read(self, rows: Sequence[int]) -> np.ndarray:
        """Return rows as they are stored: [rows, bytes]."""
        return np.array(self._mapped(self.shard, "r")[list(rows)])

    def values(self, rows: Sequence[int]) -> np.ndarray:
        """Return rows as the engine gathers them: [rows, width]."""
        return decode_rows(self.read(rows), self.tensor.type, self.tensor.shape[1]) * np.float32(self.scale)

    def write_into(self, copy: Path, rows: Sequence[int], stored: np.ndarray) -> None:
        """`copy` is a copy of the shard, whose header may have grown."""
        mapped = self._mapped(copy, "r+")
        mapped[list(rows)] = stored
        mapped.flush()

    def _mapped(self, path: Path, mode: Literal["r", "r+"]) -> np.memmap:
        (count, width), grown = self.tensor.shape, path.stat().st_size - self.shard.stat().st_size
        return np.memmap(path, np.uint8, mode, self.tensor.start + grown, (count, row_bytes(self.tensor.type, width)))


def find_table(info: ModelInfo, purpose: str) -> StoredTable:
    """`purpose` ends the sentence "... and so no rows to"."""
    if info.table is None:
        raise InputError(
            f"{info.path} has no n-gram table, and so no rows to {purpose}. Its overlays add vectors under keys, "
            "which only the patched engine can do: use `engraft serve`."
        )
    found = _tensors(info)
    scale = np.fromfile(found[_SCALE][0], "<f4", 1, offset=found[_SCALE][1].start) if _SCALE in found else [1]
    return StoredTable(*found[_TABLE], float(scale[0]))


def find_embeddings(info: ModelInfo) -> StoredTable:
    return StoredTable(*_tensors(info)["token_embd.weight"], 1.0)


def _tensors(info: ModelInfo) -> dict[str, tuple[Path, TensorInfo]]:
    return {name: (shard, tensor) for shard in info.shards for name, tensor in read_header(shard).tensors.items()}
