"""The rows of a model's table or of its token embeddings, as they lie in its file."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from engraft.errors import InputError
from engraft.llama.header import TensorInfo, read_header
from engraft.llama.info import ModelInfo

_TABLE, _SCALE = "per_layer_token_embd.weight", "per_layer_token_embd.scale"


@dataclass(frozen=True)
class StoredTable:
    """`shard` is the file that holds it. The engine multiplies what it gathers by `scale`."""

    shard: Path
    tensor: TensorInfo
    scale: float

    def read(self, rows: Sequence[int], row_bytes: int) -> np.ndarray:
        """[rows, bytes]."""
        return np.array(self._mapped(self.shard, "r", row_bytes)[list(rows)])

    def write_into(self, copy: Path, rows: Sequence[int], stored: np.ndarray) -> None:
        """`copy` is a copy of the shard."""
        mapped = self._mapped(copy, "r+", stored.shape[1])
        mapped[list(rows)] = stored
        mapped.flush()

    def _mapped(self, path: Path, mode: Literal["r", "r+"], row_bytes: int) -> np.memmap:
        return np.memmap(path, np.uint8, mode, self.tensor.start, (self.tensor.shape[0], row_bytes))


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
