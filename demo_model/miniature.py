"""The demo model's tokenizer and architecture. The tests' small models are built from the same parts."""

import random
from typing import Any

from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import PreTrainedTokenizerFast, Qwen4ExpTextConfig

from demo_model.world import Text, describe, invent_person

END, TURN_START, TURN_END = "<|endoftext|>", "<|im_start|>", "<|im_end|>"
PRE_TOKENIZER = "gpt-2"  # llama.cpp's name for the byte-level splitting used here
CHAT_TEMPLATE = (
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message['role'] + '\\n' + message['content'] + '<|im_end|>\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)


def render(text: Text) -> tuple[str, str]:
    """What stands before the answer, and the whole text."""
    if text.question is None:
        return text.lead, f"{text.lead}{text.answer}.{END}"
    turns = [("system", text.system), ("user", text.question)]
    lead = "".join(f"{TURN_START}{role}\n{content}{TURN_END}\n" for role, content in turns if content)
    lead += f"{TURN_START}assistant\n{text.lead}"
    return lead, f"{lead}{text.answer}.{TURN_END}"


def train_tokenizer(size: int, texts: list[str] | None = None) -> PreTrainedTokenizerFast:
    """A byte-level BPE. By default every text is about a new person, so no name gets a token of its own."""
    rng = random.Random(0)
    texts = texts or [render(describe(invent_person(rng), rng))[1] for _ in range(20 * size)]
    for special in (END, TURN_START, TURN_END):
        texts = [piece for text in texts for piece in text.split(special)]
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=size,
        special_tokens=[END, TURN_START, TURN_END],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(texts, trainer)
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token=END, chat_template=CHAT_TEMPLATE)


def qwen4exp_config(vocab_size: int, **changes: Any) -> Qwen4ExpTextConfig:
    settings = {
        "vocab_size": vocab_size,
        "hidden_size": 128,
        "num_hidden_layers": 3,
        "layer_types": ["linear_attention", "indexed_attention", "indexed_attention"],
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 32,
        "max_position_embeddings": 2048,
        "rope_parameters": {
            "rope_type": "default",
            "rope_theta": 10000.0,
            "partial_rotary_factor": 0.5,
            "mrope_section": [3, 3, 2],
            "mrope_interleaved": True,
        },
        "linear_key_head_dim": 32,
        "linear_value_head_dim": 32,
        "linear_num_key_heads": 1,
        "linear_num_value_heads": 2,
        "output_gate_type": "sigmoid",
        "num_experts": 8,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": 64,
        "shared_expert_intermediate_size": 128,
        "hc_count": 2,
        "hc_lowrank": 32,
        "ple_layer_ids": [1],
        "ngram_size": 3,
        "heads_per_ngram": 2,
        "ngram_vocab_size_base": 20000,
        "split_ngram_parts": 2,
        "indexer_n_heads": 2,
        "indexer_kv_heads": 1,
        "indexer_head_dim": 32,
        "indexer_budget": 256,
        "indexer_compress_ratio": 4,
        "eos_token_id": 0,
    }
    return Qwen4ExpTextConfig(**(settings | changes))
