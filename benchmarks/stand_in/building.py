"""Makes the stand-in: an engine in which the llama architecture reads a table, and a model's copy that has one."""

import os
import shutil
import tempfile
from pathlib import Path

import gguf
import numpy as np
import patch_ng
from gguf.scripts.gguf_new_metadata import copy_with_new_metadata

from benchmarks.full_size import HEAD_SIZE, HEADS
from engraft.autodiff.gradient import Differentiator
from engraft.files import replacing
from engraft.measure.damage import NEUTRAL_TEXT, windows
from engraft.model.info import layer_site, read_model_info
from engraft.runtime.batch import pack_shared
from engraft.runtime.build import build_engine
from engraft.runtime.model import Model
from engraft.runtime.source import unpack_pinned

LAYER = 1  # the second, before which the rows are added

_FOLDER = Path(__file__).parent
_MULTIPLIERS = (0x2545F4914F6D, 0x1B873593CC9F, 0x3C6EF372FE95)


def use_own_engine(cache: Path) -> None:
    """Build the engine with the table in this cache, which the process and its children use from then on."""
    os.environ["ENGRAFT_CACHE"] = str(cache)
    with tempfile.TemporaryDirectory() as checkout:
        unpack_pinned(Path(checkout))
        shutil.copy(_FOLDER / "table.h", Path(checkout) / "src" / "models")
        if not patch_ng.fromfile(str(_FOLDER / "hooks.patch")).apply(root=checkout):
            raise RuntimeError("hooks.patch does not fit the pinned engine.")
        build_engine(backend="cpu", source=checkout, tools=False)


def with_table(model: Path, copy: Path) -> Path:
    """Save a copy of a llama model with the real table's heads and their sizes. Together they are as wide as it is."""
    info, reader = read_model_info(model), gguf.GGUFReader(model)
    sizes = [HEAD_SIZE + 2 * head + 1 for head in range(HEADS)]
    with replacing(copy) as temporary:
        writer, whole = gguf.GGUFWriter(temporary, "llama"), gguf.GGUFValueType.UINT32
        for name, numbers, kind in (
            ("layers", [LAYER], whole),
            ("head_vocab_sizes", sizes, whole),
            ("head_offsets", np.cumsum([0, *sizes[:-1]]).tolist(), whole),
            ("layer_multipliers", list(_MULTIPLIERS), gguf.GGUFValueType.UINT64),
        ):
            writer.add_key_value(f"llama.ple.{name}", numbers, gguf.GGUFValueType.ARRAY, kind)
        writer.add_uint32("llama.ple.ngram_size", len(_MULTIPLIERS))
        writer.add_uint32("llama.ple.heads_per_ngram", HEADS // (len(_MULTIPLIERS) - 1))
        writer.add_uint32("llama.ple.eos_token_id", reader.fields["tokenizer.ggml.eos_token_id"].contents())
        writer.add_uint32("llama.embedding_length_per_layer_input", info.width // HEADS)
        writer.add_residual_scale(_typical_size(model))
        copy_with_new_metadata(reader, writer, {}, ())
    return copy


def _typical_size(path: Path) -> float:
    """The size of a number in the stream where the rows enter. A row of ones counts for that much."""
    site = layer_site(LAYER - 1)
    with Model(path, trainable=True) as model, Differentiator(model, "llama", [site]) as differentiator:
        batch = pack_shared(windows(model, NEUTRAL_TEXT.read_text(encoding="utf-8"))[:1])
        return float(np.median(np.abs(differentiator.streams(batch)[site]).mean(1)))
