"""Small random models of each architecture, as transformers builds them and as GGUF files."""

from collections import defaultdict
from functools import cache

import torch
import transformers

from demo_model.miniature import PRE_TOKENIZER, qwen4exp_config, train_tokenizer
from engraft.llama import convert
from engraft.llama.build import engine_source
from engraft.llama.model import quantise
from tests.forking import Forker

ARCHITECTURES = ("llama", "granitemoe", "qwen4exp")
SITES = defaultdict(lambda: ("layer.0", "layer.1"), qwen4exp=("table",), deepseek41=("table",))
VOCABULARY = 384
SPARSE_BUDGET = 32

DENSE = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "bos_token_id": 0,
    "eos_token_id": 0,
}


def _config(architecture):
    if architecture == "llama":
        return transformers.LlamaConfig(**DENSE)
    if architecture == "granitemoe":
        scales = {"embedding_multiplier": 2.0, "residual_multiplier": 0.5, "attention_multiplier": 0.2}
        return transformers.GraniteMoeConfig(
            **DENSE, **scales, logits_scaling=1.5, num_local_experts=6, num_experts_per_tok=2
        )
    return qwen4exp_config(
        VOCABULARY,
        num_hidden_layers=4,
        layer_types=["linear_attention", "linear_attention", "indexed_attention", "linear_attention"],
        ple_layer_ids=[2],
        linear_num_key_heads=2,
        linear_num_value_heads=4,
        hc_count=4,
        indexer_budget=SPARSE_BUDGET,
        indexer_n_heads=16,  # with few heads, whole blocks tie at a score of zero
        ngram_vocab_size_base=2000,
    )


def random_model(architecture, seed=0):
    return randomised(_config(architecture), seed)


def randomised(config, seed=0):
    """Weights large enough that every nonlinearity matters, and norms that differ from one."""
    torch.manual_seed(seed)
    sees = hasattr(config, "vision_config")
    kind = transformers.AutoModelForImageTextToText if sees else transformers.AutoModelForCausalLM
    model = kind.from_config(config, attn_implementation="eager")
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if "embed_tokens" in name or "ngram_embedding" in name:
                parameter.normal_(0, 1)
            elif parameter.ndim > 1:
                parameter.normal_(0, parameter.shape[-1] ** -0.5)
            else:
                parameter.add_(torch.randn_like(parameter), alpha=0.2)
    return model.eval().requires_grad_(False)


def save_gguf(model, folder, quant="F32", tokenizer=None):
    model.save_pretrained(folder / "checkpoint")
    (tokenizer or train_tokenizer(VOCABULARY)).save_pretrained(folder / "checkpoint")
    result = _converter()(engine_source(), folder / "checkpoint", folder / "whole.gguf", "small", PRE_TOKENIZER)
    assert result.returncode == 0, result.stderr
    quantise(folder / "whole.gguf", folder / "model.gguf", quant)
    return folder / "model.gguf"


@cache
def _converter():
    """The product's own script, which would otherwise import PyTorch anew for each model."""
    paths = [str(engine_source()), f"{engine_source()}/gguf-py"]
    imports = f"import runpy, sys; sys.path[:0] = {paths}; import conversion, convert_hf_to_gguf, transformers"
    imports += "; transformers.AutoConfig, transformers.AutoTokenizer, transformers.PreTrainedTokenizerFast"
    return Forker(imports, f"runpy.run_path({convert.__file__!r}, run_name='__main__')")
