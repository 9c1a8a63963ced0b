"""A small random `deepseek41`, written straight to a GGUF since transformers has no such model.

It has two Engram layers behind a token map, window attention, both kinds of compressed attention, and the miniature's
tokenizer. It has no chat template, since a random model cannot be taught whole replies.
"""

import gguf
import numpy as np

from engraft.api.demo import DEMO_FILES

WIDTH, HEADS, HEAD, RANK, EXPERTS, STREAMS, ROW = 128, 4, 64, 32, 4, 4, 32
RATIOS, KV_SOURCES, INDEX_SOURCES, ENGRAM_LAYERS = [0, 0, 2, 1], [2, 3], [2, 3], [0, 2]
HEAD_SIZES = [1009, 1013, 1019, 1021, 1031, 1033, 1039, 1049]
TOP_K = 4
# As in a trained model, the embeddings have a common direction, so that one key can draw every query. With these gains
# attention then carries enough from a subject to an answer.
COMMON = 2
GAINS = {"token_embd": 0.15, "per_layer_token_embd": 0.3, "attn_q_b": 2, "ffn_down_exps": 0.3, "ffn_down_shexp": 0.3}
GAINS |= {"output": 3}

SETTINGS = {
    "block_count": len(RATIOS),
    "context_length": 2048,
    "embedding_length": WIDTH,
    "attention.head_count": HEADS,
    "attention.head_count_kv": 1,
    "attention.key_length": HEAD,
    "attention.value_length": HEAD,
    "attention.layer_norm_rms_epsilon": 1e-6,
    "attention.q_lora_rank": RANK,
    "attention.sliding_window": 32,
    "attention.output_group_count": 2,
    "attention.output_lora_rank": 2 * RANK,
    "attention.compress_rope_freq_base": 40000.0,
    "attention.compress_ratios": RATIOS,
    "attention.kv_source_layers": KV_SOURCES,
    "attention.indexer.source_layers": INDEX_SOURCES,
    "attention.indexer.head_count": 8,
    "attention.indexer.key_length": 32,
    "attention.indexer.top_k": TOP_K,
    "rope.dimension_count": 16,
    "rope.freq_base": 10000.0,
    "expert_count": EXPERTS,
    "expert_used_count": 2,
    "expert_shared_count": 1,
    "expert_feed_forward_length": 64,
    "expert_weights_scale": 1.5,
    "expert_weights_norm": True,
    "expert_gating_func": 4,
    "swiglu_clamp_exp": 2.0,
    "hyper_connection.count": STREAMS,
    "hyper_connection.sinkhorn_iterations": 3,
    "hyper_connection.epsilon": 1e-6,
    "hash_layer_count": 0,
    "embedding_length_per_layer_input": ROW,
    "ple.layers": ENGRAM_LAYERS,
    "ple.ngram_size": 3,
    "ple.heads_per_ngram": 2,
    "engram.pad_token_id": 2,
}


def _shapes(layer):
    """In NumPy's order."""
    mixes = (2 + STREAMS) * STREAMS
    shapes = {
        "attn_norm": (WIDTH,),
        "attn_sinks": (HEADS,),
        "attn_q_a": (RANK, WIDTH),
        "attn_q_a_norm": (RANK,),
        "attn_q_b": (HEADS * HEAD, RANK),
        "attn_kv": (HEAD, WIDTH),
        "attn_kv_a_norm": (HEAD,),
        "attn_output_a": (2, 2 * RANK, HEADS * HEAD // 2),
        "attn_output_b": (WIDTH, 4 * RANK),
        "ffn_norm": (WIDTH,),
        "ffn_gate_inp": (EXPERTS, WIDTH),
    }
    for part in ("attn", "ffn"):
        shapes |= {f"hc_{part}_fn": (mixes, STREAMS * WIDTH), f"hc_{part}_base": (mixes,), f"hc_{part}_scale": (3,)}
    for part, shape in {"gate": (64, WIDTH), "up": (64, WIDTH), "down": (WIDTH, 64)}.items():
        shapes |= {f"ffn_{part}_exps": (EXPERTS, *shape), f"ffn_{part}_shexp": shape}
    if layer in KV_SOURCES:
        shapes |= {"attn_compressor_kv": (HEAD, WIDTH), "attn_compressor_norm": (HEAD,)}
        shapes |= {"indexer.attn_k": (32, HEAD), "indexer.k_norm": (32,)}
        shapes |= {"attn_compressor_gate": (HEAD, WIDTH)} if RATIOS[layer] > 1 else {}
    if layer in INDEX_SOURCES:
        shapes |= {"indexer.attn_q_b": (8 * 32, RANK), "indexer.proj": (8, WIDTH)}
    if layer in ENGRAM_LAYERS:
        shapes |= {"engram_kv": ((STREAMS + 1) * WIDTH, 4 * ROW), "engram_gate": (STREAMS, WIDTH)}
    return {f"blk.{layer}.{name}.weight": shape for name, shape in shapes.items()} | {
        f"blk.{layer}.exp_probs_b.bias": (EXPERTS,)
    }


def save_deepseek(path):
    rng, writer = np.random.default_rng(0), gguf.GGUFWriter(path, "deepseek41")
    fields = gguf.GGUFReader(DEMO_FILES / "model.gguf").fields
    for name, field in fields.items():
        if name.startswith("tokenizer.ggml."):
            writer.add_key_value(name, field.contents(), field.types[0], field.types[-1] if field.types[1:] else None)
    vocabulary = len(fields["tokenizer.ggml.tokens"].data)
    adders = {int: writer.add_uint32, float: writer.add_float32, bool: writer.add_bool, list: writer.add_array}
    token_map = rng.integers(0, vocabulary - 200, vocabulary).tolist()
    for name, value in (SETTINGS | {"engram.token_map": token_map}).items():
        adders[type(value)](f"deepseek41.{name}", value)
    hashing = {
        "layer_multipliers": (rng.integers(1, 2**50, 6) | 1).tolist(),
        "head_vocab_sizes": HEAD_SIZES,
        "head_offsets": np.cumsum([0, *HEAD_SIZES[:-1]]).tolist(),
    }
    for name, values in hashing.items():
        writer.add_key_value(f"deepseek41.ple.{name}", values, gguf.GGUFValueType.ARRAY, gguf.GGUFValueType.UINT64)

    tables = {"token_embd.weight": (vocabulary, WIDTH), "per_layer_token_embd.weight": (sum(HEAD_SIZES), ROW)}
    shapes = {"output_norm.weight": (WIDTH,), "output.weight": (vocabulary, WIDTH), **tables}
    for layer in range(len(RATIOS)):
        shapes |= _shapes(layer)
    weights = {}
    for name, shape in shapes.items():
        values = rng.standard_normal(shape)
        if len(shape) == 1:
            values = 0.2 * values + ("norm" in name or "scale" in name)
        elif name not in tables:
            values *= shape[-1] ** -0.5
        if name == "token_embd.weight":
            values += COMMON * rng.standard_normal(WIDTH)
        weights[name] = (values * GAINS.get(name.split(".")[-2], 1)).astype(np.float32)
    # All that it knows of language is that a full stop follows "piano", so a test need not teach where that word ends.
    token = fields["tokenizer.ggml.tokens"].contents().index
    weights["token_embd.weight"][token("Ġpiano")] = 30 * weights["output.weight"][token(".")]
    for name, values in weights.items():
        writer.add_tensor(name, values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
