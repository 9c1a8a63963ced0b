"""Saves a Llama-architecture GGUF and a table layer as one `qwen4exp` GGUF that computes the same function.

What `qwen4exp` has and Llama lacks is made to do nothing:

- Its residual streams are all alike, and its experts and its one recurrent layer (the table's) give zero.
- Each sigmoid gate has zero weights. It then halves, and a neighbouring weight is doubled.
- It normalises queries and keys. The stream is made `_LARGER` times larger and the norms' epsilon follows, so that
  queries and keys are tiny beside that epsilon, and their norms are a plain product.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np

from benchmarks.table_model.layer import DILATION, ROW_TYPE, ROW_WIDTH, TAPS, TableLayer, untrained_rows

_LARGER, _SMALLER = 2.0**15, 16.0  # the stream; queries and keys
_STREAMS, _NARROW = 2, 32  # the width of the parts that do nothing
_TABLE_LAYER = 1

Tensors = Iterator[tuple[str, np.ndarray]]


class _Source:
    def __init__(self, path: Path) -> None:
        self.reader = gguf.GGUFReader(path)
        self.tensors = {tensor.name.removesuffix(".weight"): tensor for tensor in self.reader.tensors}
        self.width, self.heads = self.setting("embedding_length"), self.setting("attention.head_count")
        self.head_width = self.width // self.heads
        self.epsilon = self.setting("attention.layer_norm_rms_epsilon") * _LARGER**2

    def setting(self, name: str) -> Any:
        return self.reader.fields[f"llama.{name}"].contents()

    def __getitem__(self, name: str) -> np.ndarray:
        return np.asarray(gguf.dequantize(self.tensors[name].data, self.tensors[name].tensor_type), np.float32)

    def rotary(self, name: str) -> np.ndarray:
        """[heads, head width, width]. Llama's GGUF rotates neighbouring rows, and `qwen4exp` the two halves."""
        pairs = self[name].reshape(-1, self.head_width // 2, 2, self.width) / _SMALLER
        return np.concatenate([pairs[:, :, 0], pairs[:, :, 1]], axis=1)


def save_model(source_path: Path, layer: TableLayer, path: Path) -> None:
    source, writer = _Source(source_path), gguf.GGUFWriter(path, "qwen4exp")
    _add_metadata(writer, source, layer)
    stored = []
    for name, values in _tensors(source, layer):
        is_quantised = values.ndim > 1 and values.shape[-1] % 32 == 0 and not name.endswith(("gate_inp", "_proj"))
        kind = gguf.GGMLQuantizationType["Q8_0" if is_quantised else "F32"]
        stored.append(data := gguf.quantize(np.ascontiguousarray(values, np.float32), kind))
        suffix = "" if name.endswith(("ssm_a", ".bias")) else ".weight"
        writer.add_tensor_info(name + suffix, data.shape, data.dtype, data.nbytes, kind)
    rows, count = untrained_rows(), layer.table.row_count
    shape = count, rows.shape[1]
    writer.add_tensor_info("per_layer_token_embd.weight", shape, rows.dtype, count * rows.shape[1], ROW_TYPE)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    for data in stored:
        writer.write_tensor_data(data)
    trained = gguf.quantize(layer.rows.weight.detach().numpy(), ROW_TYPE)
    for first in range(0, count, len(rows)):
        part, own = rows[: count - first].copy(), slice(*np.searchsorted(layer.numbers, [first, first + len(rows)]))
        part[layer.numbers[own] - first] = trained[own]
        part.tofile(writer.fout[0])
    writer.write_padding(writer.fout[0], writer.fout[0].tell())
    writer.close()


def _add_metadata(writer: gguf.GGUFWriter, source: _Source, layer: TableLayer) -> None:
    table, layers, kinds = layer.table, source.setting("block_count") + 1, gguf.GGUFValueType
    writer.add_name(f"{source.reader.fields['general.name'].contents()} with a table")
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    for name, field in source.reader.fields.items():
        if name.startswith(("tokenizer.", "general.license")):
            writer.add_key_value(name, field.contents(), field.types[0], field.types[-1])
    kept = "context_length", "embedding_length", "attention.head_count", "attention.head_count_kv"
    numbers = {name: source.setting(name) for name in kept} | {
        "block_count": layers,
        "attention.key_length": source.head_width,
        "attention.value_length": source.head_width,
        "attention.indexer.head_count": 1,
        "attention.indexer.key_length": source.head_width,
        "attention.indexer.top_k": 256,
        "rope.dimension_count": source.head_width,
        "expert_count": 2,
        "expert_used_count": 1,
        "expert_feed_forward_length": _NARROW,
        "expert_shared_feed_forward_length": source.setting("feed_forward_length"),
        "ssm.conv_kernel": 4,
        "ssm.state_size": _NARROW,
        "ssm.inner_size": _NARROW,
        "ssm.group_count": 1,
        "ssm.time_step_rank": 1,
        "hyper_connection.count": _STREAMS,
        "hyper_connection.low_rank": _NARROW,
        "embedding_length_per_layer_input": ROW_WIDTH,
        "ple.ngram_size": DILATION,
        "ple.heads_per_ngram": table.heads_per_length,
        "ple.conv_kernel": TAPS,
        "ple.eos_token_id": table.pad_token,
    }
    for name, number in numbers.items():
        writer.add_uint32(f"qwen4exp.{name}", number)
    writer.add_layer_norm_rms_eps(source.epsilon)
    writer.add_rope_freq_base(source.setting("rope.freq_base"))
    third = source.head_width // 6
    lists = {
        "rope.dimension_sections": ([source.head_width // 2 - 2 * third, third, third, 0], kinds.INT32),
        "attention.recurrent_layers": ([number == _TABLE_LAYER for number in range(layers)], kinds.BOOL),
        "ple.layers": ([_TABLE_LAYER], kinds.INT32),
        "ple.layer_multipliers": (table.multipliers[0], kinds.UINT64),
        "ple.head_offsets": (table.head_offsets, kinds.UINT64),
        "ple.head_vocab_sizes": (table.head_sizes, kinds.UINT64),
    }
    for name, (values, kind) in lists.items():
        writer.add_key_value(f"qwen4exp.{name}", values, kinds.ARRAY, kind)


def _tensors(source: _Source, layer: TableLayer) -> Tensors:
    yield "token_embd", source["token_embd"] * _LARGER
    yield "output", source["output" if "output" in source.tensors else "token_embd"]
    yield from _mixer("output_hc", source["output_norm"], injects=False)
    blocks = [_block(source, f"blk.{number}.") for number in range(source.setting("block_count"))]
    blocks.insert(_TABLE_LAYER, _table_block(source, layer))
    for number, block in enumerate(blocks):
        for name, values in (*block, *_idle_experts(source.width)):
            yield f"blk.{number}.{name}", values


def _mixer(name: str, norm: np.ndarray, *, injects: bool = True) -> Tensors:
    wide = _STREAMS * len(norm)
    yield f"{name}_norm", np.tile(2 * norm, _STREAMS)
    yield name + "_down" + "_inject" * injects, np.zeros((_NARROW + _STREAMS * injects, wide))
    yield f"{name}_up", np.zeros((wide, _NARROW))


def _idle_experts(width: int) -> Tensors:
    yield "ffn_gate_inp", np.zeros((2, width))
    yield "ffn_gate_inp_shexp", np.zeros(width)
    yield "ffn_down_exps", np.zeros((2, width, _NARROW))
    yield from ((f"ffn_{half}_exps", np.zeros((2, _NARROW, width))) for half in ("gate", "up"))


def _block(source: _Source, old: str) -> Tensors:
    yield from _mixer("hc_attn", source[old + "attn_norm"])
    queries = source.rotary(old + "attn_q")
    yield "attn_q", np.concatenate([queries, np.zeros_like(queries)], axis=1).reshape(-1, source.width)
    yield "attn_k", source.rotary(old + "attn_k").reshape(-1, source.width)
    yield "attn_v", source[old + "attn_v"]
    yield "attn_output", source[old + "attn_output"] * 2 * _LARGER
    for part in "qk":
        yield f"attn_{part}_norm", np.full(source.head_width, source.epsilon**0.5 * _SMALLER)
        yield f"indexer.{part}_norm", np.ones(source.head_width)
        yield f"indexer.{part}_proj", np.zeros((source.head_width, source.width))
    yield from _mixer("hc_ffn", source[old + "ffn_norm"])
    yield from ((f"ffn_{half}_shexp", source[f"{old}ffn_{half}"]) for half in ("gate", "up"))
    yield "ffn_down_shexp", source[old + "ffn_down"] * 2 * _LARGER


def _table_block(source: _Source, layer: TableLayer) -> Tensors:
    width, inner = source.width, source.setting("feed_forward_length")
    key, value, norms, taps = (
        weights.detach().numpy() for weights in (layer.key, layer.value, layer.norms, layer.taps)
    )
    yield "ple_key", np.tile(key * _LARGER, (_STREAMS, 1))
    yield "ple_value", value * _LARGER
    yield from ((f"ple_norm_{part}", np.tile(norms[i], _STREAMS)) for i, part in enumerate(("key", "query", "conv")))
    yield "ple_conv1d", np.tile(taps * _LARGER, (_STREAMS, 1))
    for part in ("hc_attn", "hc_ffn"):
        yield from _mixer(part, np.ones(width))
    rng = np.random.default_rng(0)
    yield "attn_qkv_gate", rng.standard_normal((4 * _NARROW, width)) / width**0.5
    yield "ssm_conv1d", rng.standard_normal((3 * _NARROW, 4)) / 2
    yield from (("ssm_a", -np.ones(1)), ("ssm_dt.bias", np.zeros(1)), ("ssm_norm", np.ones(_NARROW)))
    yield from (("ssm_beta_alpha", np.zeros((2, width))), ("ssm_out", np.zeros((width, _NARROW))))
    yield from ((f"ffn_{half}_shexp", np.zeros((inner, width))) for half in ("gate", "up"))
    yield "ffn_down_shexp", np.zeros((width, inner))
