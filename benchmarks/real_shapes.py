"""Times a training step on a random slice of Qwen3.8-Flash-Next: its shapes, all 512 experts, and UD-IQ4_XS's types.

A step is sentences of 16 tokens with the loss on the last four of each, as in benchmarks.speed. Its time is that of
`Differentiator.step`, with all that it does on the host. Four layers take 6.5 GB of disk.
"""

import argparse
import json
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from benchmarks.passes import pass_seconds
from benchmarks.random_gguf import Shapes, write_random_gguf
from benchmarks.speed import ANSWER, LENGTH, speed_up_head, time_each_op
from engraft.autodiff.gradient import Differentiator
from engraft.autodiff.loss import Targets
from engraft.llama.batch import Batch, Line
from engraft.llama.context import default_threads
from engraft.llama.devices import Hardware
from engraft.llama.host import own_memory
from engraft.llama.info import TABLE_SITE, read_model_info
from engraft.llama.model import Model
from engraft.session import placement


def slice_file(folder: Path, layers: int = 4) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"real-shapes-{layers}.gguf"
    return path if path.exists() else write_random_gguf(path, Shapes(layers=layers))


def sentences(cells: int, vocabulary: int) -> np.ndarray:
    """[sentences, LENGTH + 1]: each is followed by its last label."""
    return np.random.default_rng(0).integers(10, vocabulary, (cells // LENGTH, LENGTH + 1))


def full_batch(differentiator: Differentiator) -> tuple[Batch, Targets]:
    """As many sentences as one of its batches holds."""
    tokens = sentences(differentiator.cells, vocabulary := differentiator.model.vocabulary_size)
    lines = [Line(tuple(row[:-1].tolist()), tuple(range(LENGTH - ANSWER, LENGTH))) for row in tokens]
    ((_, batch),) = differentiator.batches(lines)
    return batch, Targets.certain(tokens[:, -ANSWER:].ravel(), np.ones(len(lines) * ANSWER), vocabulary)


def timed(step: Callable[[], object], rounds: int, warm_up: int) -> float:
    seconds = []
    for _ in range(warm_up + rounds):
        started = time.perf_counter()
        step()
        seconds.append(time.perf_counter() - started)
    return median(seconds[warm_up:])


def measure_step(model: Model, cells: int, recompute: bool, rounds: int, profiled: bool) -> dict[str, Any]:
    with Differentiator(model, "qwen4exp", [TABLE_SITE], cells=cells, recompute=recompute) as differentiator:
        batch, targets = full_batch(differentiator)
        deltas = {TABLE_SITE: np.zeros((cells, Shapes.width), np.float32)}
        shares = differentiator.shares(batch, targets)
        found: dict[str, Any] = {
            "cells": cells,
            "recompute": recompute,
            "activations_gb": {device.name: round(share.total / 1e9, 2) for device, share in shares.items()},
            "moved_weights": differentiator.moved_weights(batch, targets),
            "ops_on_cpu": differentiator.lacking_ops(batch, targets),
        }
        seconds = timed(lambda: differentiator.step(batch, deltas, targets), rounds, 3 if model.gpu_layers else 1)
        found |= {"seconds": round(seconds, 4), "process_gb": round(own_memory() / 1e9, 2)}
        if profiled:
            with ExitStack() as stack:
                stack.callback(id, time_each_op(differentiator._scheduler._pointer, profile := Counter[str]()))
                differentiator.step(batch, deltas, targets)
            found["milliseconds_by_op"] = {op: round(micro / 1000, 1) for op, micro in profile.most_common(14)}
    return found


def measure(
    path: Path, gpu_layers: int | None, cells: Sequence[int], recompute: bool, rounds: int, profiled: bool
) -> dict[str, Any]:
    info = read_model_info(path)
    with Model(path, trainable=True, hardware=placement(info, Hardware(gpu_layers))) as model:
        ways = (False, True) if recompute else (False,)
        steps = [measure_step(model, count, way, rounds, profiled) for way in ways for count in cells]
        devices, gpu_layers = [device.description for device in model.devices], model.gpu_layers
    a_pass = pass_seconds(path, gpu_layers, 20 if gpu_layers else 2)
    return {
        "layers": info.layers,
        "devices": devices,
        "threads": default_threads(),
        "passes_a_second": round(1 / a_pass, 1),
        "steps": [step | {"passes_a_token": round(step["seconds"] / a_pass / step["cells"], 2)} for step in steps],
    }


def measure_pytorch(s: Shapes, cells: Sequence[int], rounds: int, device: str = "cuda") -> dict[str, Any]:
    """The same step with transformers, on frozen BF16 weights."""
    import torch
    import transformers

    from demo_model.miniature import qwen4exp_config

    config = qwen4exp_config(
        s.vocabulary,
        hidden_size=s.width,
        num_hidden_layers=s.layers,
        layer_types=["indexed_attention" if layer % 4 == 3 else "linear_attention" for layer in range(s.layers)],
        num_attention_heads=s.heads,
        head_dim=s.head_width,
        linear_key_head_dim=s.delta_width,
        linear_value_head_dim=s.delta_width,
        linear_num_key_heads=s.delta_key_heads,
        linear_num_value_heads=s.delta_heads,
        num_experts=s.experts,
        num_experts_per_tok=s.experts_used,
        moe_intermediate_size=s.expert_width,
        shared_expert_intermediate_size=s.expert_width,
        hc_count=s.streams,
        hc_lowrank=s.low_rank,
        ple_layer_ids=[2],
        heads_per_ngram=s.table_heads // 2,
        ngram_vocab_size_base=s.table_rows,
        indexer_n_heads=4,
        indexer_head_dim=128,
        indexer_budget=2048,
    )
    with torch.device(device):
        network = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    speed_up_head(network)
    site, steps = network.eval().requires_grad_(False).model.layers[1].ple.ple_embedding, []
    for count in cells:
        tokens = torch.tensor(sentences(count, s.vocabulary), device=device)
        delta = torch.zeros(len(tokens), LENGTH, s.width, dtype=torch.bfloat16, device=device, requires_grad=True)

        def step(tokens: Any = tokens, delta: Any = delta) -> None:
            logits = network(tokens[:, :-1], use_cache=False, logits_to_keep=ANSWER).logits.float()
            torch.nn.functional.cross_entropy(logits.flatten(0, 1), tokens[:, -ANSWER:].flatten()).backward()
            delta.grad.sum().item()  # waits for the device

        with site.register_forward_hook(lambda _module, _inputs, output, delta=delta: output + delta):
            steps.append({"cells": count, "seconds": round(timed(step, rounds, 2), 4)})
    return {
        "torch": torch.__version__,
        "transformers": transformers.__version__,
        "experts": network.config._experts_implementation,
        "device_gb": round(torch.cuda.max_memory_allocated() / 1e9, 1),
        "steps": steps,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="a folder for the random model")
    parser.add_argument("--layers", type=int, default=4)
    parser.add_argument("--gpu-layers", type=int, help="0 for the CPU; by default, as many as fit")
    parser.add_argument("--cells", type=int, nargs="+", default=[256], help="the sizes of batch to time")
    parser.add_argument("--recompute", action="store_true", help="also time each with its layers recomputed")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--profile", action="store_true", help="also time each op, waiting for it to end")
    parser.add_argument("--pytorch", action="store_true", help="time PyTorch on a CUDA device instead")
    given = parser.parse_args()
    if given.pytorch:
        result = measure_pytorch(Shapes(layers=given.layers), given.cells, given.rounds)
    else:
        file = slice_file(given.work, given.layers)
        result = measure(file, given.gpu_layers, given.cells, given.recompute, given.rounds, given.profile)
    print(json.dumps(result))
