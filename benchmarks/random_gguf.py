"""Writes a random, quantised qwen4exp straight to a GGUF file, at the published model's shapes or at small ones."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import gguf
import numpy as np

from engraft.api.demo import DEMO_FILES
from engraft.files import replacing
from engraft.llama.library import library

_MINIATURE = DEMO_FILES / "model.gguf"
_POOL = 1024  # blocks that are quantised; a tensor is drawn from them, since quantising it would take hours
_CHUNK = 1 << 18  # blocks that are drawn at a time


@dataclass(frozen=True)
class Shapes:
    """The defaults are four layers of Qwen3.8-Flash-Next in UD-IQ4_XS, but for the table's length.

    `dense_type` stands for every matrix whose type in that file we do not know.
    """

    layers: int = 4
    vocabulary: int = 248_320
    width: int = 2560
    experts: int = 512
    experts_used: int = 10
    expert_width: int = 640
    heads: int = 24
    head_width: int = 256
    delta_key_heads: int = 16
    delta_heads: int = 48
    delta_width: int = 128
    streams: int = 4
    low_rank: int = 320
    table_heads: int = 16
    table_rows: int = 20_011  # for each head
    up_type: str = "IQ3_S"
    down_type: str = "IQ4_NL"
    head_type: str = "Q6_K"
    dense_type: str = "Q8_0"


def small_shapes(type: str) -> Shapes:
    """Every matrix is of that type. Where its blocks allow, an expert's rows are no multiple of 256."""
    ragged = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[type]][0] <= 32
    sizes = 2, 1536, 256, 8, 2, 160 if ragged else 256, 4, 64, 2, 8, 32, 2, 256, 4, 211
    return Shapes(*sizes, type, type, type, type)


def write_random_gguf(path: Path, shapes: Shapes, tokenizer: Path = _MINIATURE, template: str = "") -> Path:
    """The last layer of every four, and the last of all, has attention; the others have the delta rule.

    `tokenizer` is a GGUF file, whose chat template gives way to `template`.
    """
    rng, tensors = np.random.default_rng(0), list(_tensors(shapes))
    with replacing(path) as temporary:
        writer = gguf.GGUFWriter(temporary, "qwen4exp")
        _add_metadata(writer, shapes)
        _add_tokenizer(writer, shapes.vocabulary, tokenizer, template)
        for name, shape, type in tensors:
            kind = gguf.GGMLQuantizationType[type]
            stored = gguf.quant_shape_to_byte_shape(shape, kind)
            writer.add_tensor_info(name, stored, np.dtype(np.uint8), math.prod(stored), kind)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        writer.close()
        with temporary.open("ab") as file:
            for name, shape, type in tensors:
                file.write(bytes(-file.tell() % 32))
                for chunk in _values(name, shape, type, rng):
                    file.write(chunk.data)
            file.write(bytes(-file.tell() % 32))
    return path


def _has_attention(layer: int, shapes: Shapes) -> bool:
    return layer % 4 == 3 or layer == shapes.layers - 1


def _table_layer(shapes: Shapes) -> int:
    return int(shapes.layers > 2)


def _add_metadata(writer: gguf.GGUFWriter, s: Shapes) -> None:
    """The demo model's, with other sizes."""
    attention, rotated = [_has_attention(layer, s) for layer in range(s.layers)], s.head_width // 8
    changed: dict[str, Any] = {
        "block_count": s.layers,
        "embedding_length": s.width,
        "attention.head_count": s.heads,
        "attention.key_length": s.head_width,
        "attention.value_length": s.head_width,
        "rope.dimension_count": 2 * rotated,
        "rope.dimension_sections": [rotated - 2 * (rotated // 3), rotated // 3, rotated // 3, 0],
        "expert_count": s.experts,
        "expert_used_count": s.experts_used,
        "expert_feed_forward_length": s.expert_width,
        "expert_shared_feed_forward_length": s.expert_width,
        "ssm.state_size": s.delta_width,
        "ssm.group_count": s.delta_key_heads,
        "ssm.time_step_rank": s.delta_heads,
        "ssm.inner_size": s.delta_heads * s.delta_width,
        "attention.recurrent_layers": [not has for has in attention],
        "attention.compress_ratios": [4 * has for has in attention],
        "attention.indexer.head_count": 4,
        "attention.indexer.key_length": 128,
        "attention.indexer.top_k": 2048,
        "hyper_connection.count": s.streams,
        "hyper_connection.low_rank": s.low_rank,
        "ple.layers": [_table_layer(s)],
        "ple.heads_per_ngram": s.table_heads // 2,
        "ple.head_offsets": [head * s.table_rows for head in range(s.table_heads)],
        "ple.head_vocab_sizes": [s.table_rows] * s.table_heads,
        "embedding_length_per_layer_input": s.width // s.table_heads,
    }
    writer.add_name("random qwen4exp")
    for name, field in gguf.GGUFReader(_MINIATURE).fields.items():
        if name.startswith("qwen4exp."):
            _add_like(writer, field, changed.get(name.removeprefix("qwen4exp.")) or field.contents())


def _add_tokenizer(writer: gguf.GGUFWriter, size: int, source: Path, template: str) -> None:
    """It is filled up with tokens that no text gives."""
    for name, field in gguf.GGUFReader(source).fields.items():
        if name.startswith("tokenizer."):
            value: Any = template if template and name == "tokenizer.chat_template" else field.contents()
            if name == "tokenizer.ggml.tokens":
                value += [f"unused{number}" for number in range(len(value), size)]
            if name == "tokenizer.ggml.token_type":
                value += [1] * (size - len(value))
            _add_like(writer, field, value)


def _add_like(writer: gguf.GGUFWriter, field: gguf.ReaderField, value: Any) -> None:
    writer.add_key_value(field.name, value, field.types[0], field.types[-1] if field.types[1:] else None)


def _tensors(s: Shapes) -> Iterator[tuple[str, tuple[int, ...], str]]:
    """Each name with its shape, in NumPy's order, and its type."""
    dense, wide, values = s.dense_type, s.streams * s.width, s.delta_heads * s.delta_width
    mixed, queries = values + 2 * s.delta_key_heads * s.delta_width, s.heads * s.head_width
    yield "token_embd.weight", (s.vocabulary, s.width), "Q8_0"
    yield "per_layer_token_embd.weight", (s.table_heads * s.table_rows, s.width // s.table_heads), "IQ4_NL"
    yield "output.weight", (s.vocabulary, s.width), s.head_type
    yield "output_hc_norm.weight", (wide,), "F32"
    yield "output_hc_down.weight", (s.low_rank, wide), dense
    yield "output_hc_up.weight", (wide, s.low_rank), dense
    for layer in range(s.layers):
        own: dict[str, tuple[tuple[int, ...], str]] = {
            "ffn_gate_inp": ((s.experts, s.width), "F32"),
            "ffn_gate_inp_shexp": ((s.width,), "F32"),
            "ffn_down_exps": ((s.experts, s.width, s.expert_width), s.down_type),
            "ffn_down_shexp": ((s.width, s.expert_width), dense),
        }
        for half in ("gate", "up"):
            own[f"ffn_{half}_exps"] = (s.experts, s.expert_width, s.width), s.up_type
            own[f"ffn_{half}_shexp"] = (s.expert_width, s.width), dense
        for part in ("attn", "ffn"):
            own[f"hc_{part}_norm"] = (wide,), "F32"
            own[f"hc_{part}_down_inject"] = (s.low_rank + s.streams, wide), dense
            own[f"hc_{part}_up"] = (wide, s.low_rank), dense
        if _has_attention(layer, s):
            own |= {f"attn_{x}": ((2 * s.head_width, s.width), dense) for x in "kv"}
            own |= {f"attn_{x}_norm": ((s.head_width,), "F32") for x in "qk"}
            own |= {f"indexer.{x}_norm": ((128,), "F32") for x in "qk"}
            own |= {"attn_q": ((2 * queries, s.width), dense), "attn_output": ((s.width, queries), dense)}
            own |= {"indexer.q_proj": ((4 * 128, s.width), "F32"), "indexer.k_proj": ((128, s.width), "F32")}
        else:
            own |= {"attn_qkv_gate": ((mixed + values, s.width), dense), "ssm_out": ((s.width, values), dense)}
            own |= {"ssm_conv1d": ((mixed, 4), "F32"), "ssm_norm": ((s.delta_width,), "F32")}
            own["ssm_beta_alpha"] = (2 * s.delta_heads, s.width), dense
            yield from ((f"blk.{layer}.{name}", (s.delta_heads,), "F32") for name in ("ssm_a", "ssm_dt.bias"))
        if layer == _table_layer(s):
            own |= {"ple_key": ((wide, s.width), dense), "ple_value": ((s.width, s.width), dense)}
            own |= {f"ple_norm_{x}": ((wide,), "F32") for x in ("key", "query", "conv")}
            own["ple_conv1d"] = (wide, 4), "F32"
        yield from ((f"blk.{layer}.{name}.weight", *rest) for name, rest in own.items())


def _values(name: str, shape: tuple[int, ...], type: str, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Large enough that every nonlinearity matters."""
    spread = 1.0 if "token_embd" in name else shape[-1] ** -0.5
    if type == "F32":
        values = rng.standard_normal(shape, np.float32)
        yield -np.abs(values) if name.endswith("ssm_a") else 1 + values / 5 if "norm" in name else values * spread
        return
    pool, size = block_pool(type, spread), gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[type]][0]
    for left in range(math.prod(shape) // size, 0, -_CHUNK):
        yield pool.take(rng.integers(0, len(pool), min(left, _CHUNK), np.int32), axis=0)


@cache
def block_pool(type: str, spread: float) -> np.ndarray:
    """[blocks, bytes]. Each comes with its negation, or the pool's own mean would shift every row alike."""
    kind = gguf.GGMLQuantizationType[type]
    size, stored = gguf.GGML_QUANT_SIZES[kind]
    half = np.random.default_rng(1).standard_normal((_POOL // 2, size), np.float32) * np.float32(spread)
    values, blocks, importance = np.vstack([half, -half]), np.empty((_POOL, stored), np.uint8), np.ones(size, "f")
    library().ggml.ggml_quantize_chunk(
        kind, values.ctypes.data, blocks.ctypes.data, 0, _POOL, size, importance.ctypes.data
    )
    return blocks
