"""A BERT sentence encoder with a unigram tokenizer, from its checkpoint to GGUF.

llama.cpp's own converter needs PyTorch, and takes every BertModel to have a WordPiece vocabulary.
"""

import base64
import json
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import safetensors
import safetensors.numpy

from engraft.errors import InputError
from engraft.llama.header import writing_gguf


def convert_encoder(checkpoint: Path, output: Path) -> None:
    try:
        config, tokenizer = (json.loads((checkpoint / f"{name}.json").read_bytes()) for name in ("config", "tokenizer"))
        if (config["model_type"], tokenizer["model"]["type"]) != ("bert", "Unigram"):
            raise ValueError("it is no BERT with a unigram tokenizer")
        with writing_gguf(output, "bert") as writer:
            _describe(writer, config)
            _add_vocabulary(writer, tokenizer, config["vocab_size"])
            tensors = safetensors.numpy.load_file(checkpoint / "model.safetensors")
            _add_tensors(writer, tensors, config["num_hidden_layers"])
    except (OSError, ValueError, LookupError, TypeError, safetensors.SafetensorError) as error:
        raise InputError(f"Cannot convert the embedder in {checkpoint} ({error}). Give it as a GGUF file.") from error


def _describe(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_layer_norm_eps(config["layer_norm_eps"])
    writer.add_token_type_count(config["type_vocab_size"])
    writer.add_causal_attention(False)
    writer.add_pooling_type(gguf.PoolingType.MEAN)


def _add_vocabulary(writer: gguf.GGUFWriter, tokenizer: dict[str, Any], size: int) -> None:
    pieces, unknown = tokenizer["model"]["vocab"], tokenizer["model"]["unk_id"]
    special = {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    types = [gguf.TokenType.CONTROL if piece in special else gguf.TokenType.NORMAL for piece, _ in pieces]
    types[unknown], unused = gguf.TokenType.UNKNOWN, range(len(pieces), size)
    writer.add_tokenizer_model("t5")
    writer.add_token_list([piece for piece, _ in pieces] + [f"[PAD{number}]" for number in unused])
    writer.add_token_scores([score for _, score in pieces] + [-1e4] * len(unused))
    writer.add_token_types(types + [gguf.TokenType.UNUSED] * len(unused))
    writer.add_add_space_prefix(True)
    writer.add_remove_extra_whitespaces(True)
    if charsmap := (tokenizer["normalizer"] or {}).get("precompiled_charsmap"):
        writer.add_precompiled_charsmap(base64.b64decode(charsmap))
    writer.add_bos_token_id(special["<s>"])
    writer.add_eos_token_id(special["</s>"])
    writer.add_unk_token_id(unknown)
    writer.add_add_bos_token(True)
    writer.add_add_eos_token(True)


def _add_tensors(writer: gguf.GGUFWriter, tensors: dict[str, np.ndarray], layers: int) -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.BERT, layers)
    for name, values in tensors.items():
        if not name.startswith(("pooler.", "embeddings.position_ids")):
            renamed = names.get_name(name, (".weight", ".bias"))
            if renamed is None:
                raise ValueError(f"it has a tensor {name}")
            # The vocabulary is most of the file. The layers stay F32, which is the fastest at their size.
            writer.add_tensor(renamed, values.astype(np.float16 if renamed == "token_embd.weight" else np.float32))
