"""What a model's GGUF metadata says about it, and the sites where memory can enter it."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from gguf import LlamaFileType

from engraft.errors import InputError
from engraft.llama.header import read_header
from engraft.llama.table import Table

TABLE_SITE = "table"
SHARD = re.compile(r"-(\d{5})-of-(\d{5})\.gguf$")


def layer_site(layer: int) -> str:
    """The residual stream after a layer, counted from 0."""
    return f"layer.{layer}"


@dataclass(frozen=True)
class ModelInfo:
    path: Path
    name: str
    architecture: str
    licence: str
    quantisation: str
    layers: int
    width: int
    vocabulary: int
    experts: int
    experts_used: int
    has_chat_template: bool
    table: Table | None
    shards: tuple[Path, ...]
    streams: int = 1  # that a layer's site holds side by side, as the hyper-connections of a model with a table do

    @property
    def weights(self) -> dict[str, int]:
        """Each tensor's bytes, by its name."""
        sizes: dict[str, int] = {}
        for shard in self.shards:
            tensors = sorted((tensor.start, name) for name, tensor in read_header(shard).tensors.items())
            ends = [*(start for start, _ in tensors[1:]), shard.stat().st_size]
            sizes |= {name: end - at for (at, name), end in zip(tensors, ends, strict=False)}
        return sizes

    @property
    def size(self) -> tuple[int, int]:
        """The number of layers, and about how many bytes they take. The table is left out: it stays in its file."""
        return self.layers, sum(size for name, size in self.weights.items() if "token_embd" not in name)

    def site_width(self, site: str) -> int:
        if self.table and site == TABLE_SITE:
            return self.table.heads * self.table.row_width
        return self.width * self.streams


def shards_of(first: Path) -> list[Path]:
    """All files of a model that may be split."""
    found = SHARD.search(first.name)
    if not found:
        return [first]
    stem, count = first.name[: found.start()], int(found[2])
    return [first.with_name(f"{stem}-{number:05}-of-{count:05}.gguf") for number in range(1, count + 1)]


def read_model_info(path: Path) -> ModelInfo:
    metadata = (header := read_header(path)).metadata
    if "engraft.version" in metadata:
        raise InputError(f"{path} is an overlay, not a model. Give the .gguf file that it was written for.")
    files = shards_of(path) if metadata.get("split.count", 0) > 1 else [path]
    if files[0] != path:
        raise InputError(f"{path} is a later part of a split model. Give the first, {files[0].name}.")
    if missing := [shard.name for shard in files if not shard.exists()]:
        raise InputError(f"{path} is a split model, and lacks {', '.join(missing)}. Put all its parts in one folder.")
    if "ple_ngram_embd.0.weight" in {*header.tensors, *(name for f in files[1:] for name in read_header(f).tensors)}:
        raise InputError(
            f"{path} has a tensor for each head of its table, which only forks of llama.cpp load. Use a GGUF from "
            "llama.cpp's own converter, where the table is one tensor."
        )
    architecture = metadata.get("general.architecture")
    own = {key.removeprefix(f"{architecture}."): value for key, value in metadata.items()}
    try:
        return ModelInfo(
            path=path,
            name=str(metadata.get("general.name") or path.stem),
            architecture=str(architecture),
            licence=str(metadata.get("general.license.name") or metadata.get("general.license") or "not stated"),
            quantisation=_quantisation(metadata.get("general.file_type")),
            layers=own["block_count"] - own.get("nextn_predict_layers", 0),
            width=own["embedding_length"],
            vocabulary=len(metadata["tokenizer.ggml.tokens"]),
            experts=own.get("expert_count", 0),
            experts_used=own.get("expert_used_count", 0),
            has_chat_template="tokenizer.chat_template" in metadata,
            table=(table := _table(architecture, own)),
            shards=tuple(files),
            streams=own.get("hyper_connection.count", 1) if table else 1,
        )
    except (KeyError, TypeError) as error:
        raise InputError(f"{path} is a GGUF file but no language model ({error}). Give a text model.") from None


def _quantisation(file_type: Any) -> str:
    names = {member.value: member.name for member in LlamaFileType}
    return str(names.get(file_type, "unknown")).removeprefix("MOSTLY_").removeprefix("ALL_")


def _table(architecture: object, own: dict[str, Any]) -> Table | None:
    if architecture not in ("qwen4exp", "deepseek41") or not own.get("ple.layers"):
        return None
    mapped = architecture == "deepseek41"
    longest, per_length = own["ple.ngram_size"], own["ple.heads_per_ngram"]
    readers = len(own["ple.layers"]) if mapped else 1
    heads = readers * (longest - 1) * per_length
    return Table(
        multipliers=tuple(tuple(own["ple.layer_multipliers"][i * longest :][:longest]) for i in range(readers)),
        head_sizes=tuple(own["ple.head_vocab_sizes"][:heads]),
        head_offsets=tuple(own["ple.head_offsets"][:heads]),
        heads_per_length=per_length,
        row_width=own["embedding_length_per_layer_input"],
        pad_token=own["engram.pad_token_id" if mapped else "ple.eos_token_id"],
        cuts=not mapped,
        token_map=np.array(own["engram.token_map"]) if mapped else None,
    )
