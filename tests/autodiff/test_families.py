"""The gradient against PyTorch's on a small random model of each popular family."""

import pytest
import transformers

from tests.autodiff.test_gradient import engine_gradients, random_problem, relative_error, torch_gradient
from tests.small_models import DENSE, randomised, save_gguf

WIDE = DENSE | {"head_dim": 16, "pad_token_id": 0}
EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 32, "num_experts": 6}
SECTIONS = {"rope_type": "default", "rope_theta": 1e4, "mrope_interleaved": True}
DELTA = {
    "layer_types": ["linear_attention", "full_attention", "linear_attention"],
    "full_attention_interval": 2,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "rope_parameters": SECTIONS | {"partial_rotary_factor": 0.5, "mrope_section": [2, 1, 1]},
}
# llama.cpp rounds the ends of YaRN's ramp to whole dimensions, which transformers does only when it is asked to.
YARN = {
    "rope_type": "yarn",
    "rope_theta": 15e4,
    "factor": 32.0,
    "original_max_position_embeddings": 4096,
    "truncate": True,
}
VISION = {"depth": 1, "hidden_size": 32, "num_heads": 2, "out_hidden_size": 64, "deepstack_visual_indexes": [0]}

FAMILIES = {
    "Qwen2": lambda: transformers.Qwen2Config(**DENSE),
    "Qwen3": lambda: transformers.Qwen3Config(**WIDE),
    "Qwen3-MoE": lambda: transformers.Qwen3MoeConfig(**WIDE, **EXPERTS, norm_topk_prob=True),
    "Qwen3.5": lambda: transformers.Qwen3_5TextConfig(**WIDE, **DELTA),
    "Qwen3-VL": lambda: transformers.Qwen3VLConfig(
        text_config=WIDE | {"rope_parameters": SECTIONS | {"mrope_section": [3, 3, 2]}}, vision_config=VISION
    ),
    "Gemma 3": lambda: transformers.Gemma3TextConfig(**WIDE, query_pre_attn_scalar=16, sliding_window=8),
    "Mistral": lambda: transformers.MistralConfig(**WIDE, sliding_window=None),
    "Phi-2": lambda: transformers.PhiConfig(**DENSE | {"num_key_value_heads": 4, "intermediate_size": 256}),
    "Phi-3": lambda: transformers.Phi3Config(**DENSE, pad_token_id=0),
    "LFM2": lambda: transformers.Lfm2Config(
        **DENSE, layer_types=["conv", "full_attention", "conv"], block_auto_adjust_ff_dim=False
    ),
    "gpt-oss": lambda: transformers.GptOssConfig(
        **WIDE | {"intermediate_size": 64},
        num_local_experts=6,
        num_experts_per_tok=2,
        sliding_window=8,
        rope_parameters=YARN,
    ),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_the_gradient_agrees_with_pytorch(family, tmp_path):
    reference = randomised(FAMILIES[family]())
    path = save_gguf(reference, tmp_path)
    problem = random_problem(path, (11, 7, 18))
    _, _, ours = engine_gradients(path, problem)
    theirs = [torch_gradient(reference, *case)[1] for case in problem]
    worst = max(relative_error(a[site], b[site]) for a, b in zip(ours, theirs, strict=True) for site in b)
    print(f"{family}: {worst:.1e}")
    assert worst < 1e-3
