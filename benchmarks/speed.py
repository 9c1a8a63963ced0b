"""One training step, by turns: ours, the engine's prompt pass over the same tokens, and PyTorch's in F32 and BF16.

Each runs in a process of its own, which gives its peak memory. The site is at the first layer.
"""

import argparse
import ctypes
import json
import multiprocessing
import time
import timeit
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from multiprocessing.connection import Connection
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from benchmarks.ceiling import multiply_adds, peak_rates
from benchmarks.passes import pass_seconds
from benchmarks.peak import peak_megabytes
from engraft.llama.batch import Line, pack_equal
from engraft.llama.context import Context, default_threads
from engraft.llama.info import TABLE_SITE, layer_site, read_model_info
from engraft.llama.model import Model

SENTENCES, LENGTH, ANSWER = 16, 16, 4  # a step's sentences, their tokens, and those of them that the loss reads

Step = Callable[[], object]


def sentences(model: Path) -> np.ndarray:
    """[SENTENCES, LENGTH + 1]: each is followed by its last label."""
    return np.random.default_rng(0).integers(10, read_model_info(model).vocabulary, (SENTENCES, LENGTH + 1))


def lines(model: Path) -> list[Line]:
    return [Line(tuple(row[:-1].tolist()), tuple(range(LENGTH - ANSWER, LENGTH))) for row in sentences(model)]


def ours(
    model: Path,
    stack: ExitStack,
    *,
    recompute: bool = False,
    profile: Counter[str] | None = None,
    products: list[int] | None = None,
) -> Step:
    """`profile` gets each op's microseconds, and `products` the multiply-adds forwards and backwards."""
    from engraft.autodiff.gradient import Differentiator
    from engraft.autodiff.loss import Targets

    info, loaded = read_model_info(model), stack.enter_context(Model(model, trainable=True))
    site = TABLE_SITE if info.table else layer_site(0)
    differentiator = stack.enter_context(Differentiator(loaded, info.architecture, [site], recompute=recompute))
    ((_, batch),) = differentiator.batches(lines(model))
    targets = Targets.certain(sentences(model)[:, -ANSWER:].ravel(), np.ones(SENTENCES * ANSWER), info.vocabulary)
    deltas = {site: np.zeros((len(batch.tokens), info.site_width(site)), np.float32)}
    if products is not None:
        products += multiply_adds(differentiator._program(batch, targets))
    if profile is not None:
        differentiator.step(batch, deltas, targets)
        stack.callback(id, time_each_op(differentiator._scheduler._pointer, profile))
    return lambda: differentiator.step(batch, deltas, targets)


def time_each_op(scheduler: Any, profile: Counter[str]) -> object:
    """The callback must outlive the scheduler's runs."""
    from engraft.llama.library import library
    from engraft.llama.tensor import Graph, Tensor

    graph, started = Graph(1), [0.0]

    @ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_void_p, ctypes.c_bool, ctypes.c_void_p)
    def watch(node: int, asking: bool, _: int) -> bool:
        if not asking:
            microseconds = round(1e6 * (time.perf_counter() - started[0]))
            profile[Tensor(node, graph).op] += microseconds
        started[0] = time.perf_counter()
        return True

    library().ggml.ggml_backend_sched_set_eval_callback(ctypes.c_void_p(scheduler), watch, None)
    return watch


def prompt_pass(model: Path, stack: ExitStack) -> Step:
    context = stack.enter_context(Context(stack.enter_context(Model(model)), sequences=SENTENCES))
    batch = pack_equal(lines(model), LENGTH, SENTENCES)

    def step() -> None:
        context.clear()
        context.decode(batch)

    return step


def speed_up_head(network: Any) -> None:
    """Given a strided slice of the stream, PyTorch copies the head's matrix once for each sentence."""
    network.lm_head.register_forward_pre_hook(lambda _module, inputs: (inputs[0].contiguous(),))


def pytorch(model: Path, checkpoint: str, precision: str) -> Step:
    import torch
    import transformers

    torch.set_num_threads(default_threads())
    network = transformers.AutoModelForCausalLM.from_pretrained(checkpoint, dtype=getattr(torch, precision))
    info, layers = read_model_info(model), network.eval().requires_grad_(False).model.layers
    site = next(layer.ple for layer in layers if getattr(layer, "ple", None)).ple_embedding if info.table else layers[0]
    width, tokens = info.site_width(TABLE_SITE), torch.tensor(sentences(model))
    delta = torch.zeros(SENTENCES, LENGTH, width, dtype=network.dtype, requires_grad=True)
    site.register_forward_hook(lambda _module, _inputs, output: output + delta)
    speed_up_head(network)

    def step() -> None:
        logits = network(tokens[:, :-1], use_cache=False, logits_to_keep=ANSWER).logits.float()
        torch.nn.functional.cross_entropy(logits.flatten(0, 1), tokens[:, -ANSWER:].flatten()).backward()

    return step


def work(kind: str, model: Path, checkpoint: str, pipe: Connection) -> None:
    with ExitStack() as stack:
        if kind in ("float32", "bfloat16"):
            step = pytorch(model, checkpoint, kind)
        else:
            step = prompt_pass(model, stack) if kind == "prompt" else ours(model, stack, recompute=kind == "recomputed")
        pipe.send("loaded")
        while pipe.recv():
            started = time.perf_counter()
            step()
            pipe.send(time.perf_counter() - started)
    pipe.send(peak_megabytes())


def compare(model: Path, checkpoint: str, rounds: int) -> dict[str, Any]:
    """The first round warms up. BF16 is given up if it then takes three times as long as F32."""
    spawn, pipes, seconds = multiprocessing.get_context("spawn"), {}, dict[str, list[float]]()
    for kind in ("ours", "recomputed", "prompt", "float32", "bfloat16"):
        pipe, far = spawn.Pipe()
        (process := spawn.Process(target=work, args=(kind, model, checkpoint, far), daemon=True)).start()
        far.close()
        pipe.recv()
        pipe.send(True)
        if pipe.poll(3 * seconds["float32"][0] if kind == "bfloat16" else None):
            pipes[kind], seconds[kind] = pipe, [pipe.recv()]
        else:
            process.kill()
    for _ in range(rounds):
        for kind, pipe in pipes.items():
            pipe.send(True)
            seconds[kind].append(pipe.recv())
    for pipe in pipes.values():
        pipe.send(False)
    megabytes, took = {k: pipe.recv() for k, pipe in pipes.items()}, {k: median(s[1:]) for k, s in seconds.items()}
    profile, products, a_pass, rates = Counter[str](), list[int](), pass_seconds(model, repeats=2), peak_rates()
    with ExitStack() as stack:
        ours(model, stack, profile=profile, products=products)()
    least = rates and sum(count / rate for count, rate in zip(products, rates, strict=True))
    return {
        "seconds": {kind: round(value, 3) for kind, value in took.items()},
        "megabytes": megabytes,
        "passes_a_second": round(1 / a_pass, 1),
        "passes_a_token": round(took["ours"] / a_pass / (SENTENCES * LENGTH), 2),
        "times_faster": round(min(took["float32"], took.get("bfloat16", np.inf)) / took["ours"], 2),
        "multiply_adds": products,
        "peak_rates": rates,
        "share_of_peak": least and round(least / took["ours"], 2),
        "profile": {op: round(share / profile.total(), 3) for op, share in profile.most_common(8)},
    }


def passes_a_token(model: Path, rounds: int) -> float:
    with ExitStack() as stack:
        seconds = timeit.repeat(ours(model, stack), number=1, repeat=rounds + 1)
    return round(median(seconds[1:]) / pass_seconds(model) / (SENTENCES * LENGTH), 2)


def mid_size(folder: Path) -> tuple[Path, str]:
    """Four layers as in transformers' default qwen4exp, as wide as 16 rows of 160, with 32 of its 512 experts."""
    if not (path := folder / "mid-size.gguf").exists():
        import torch
        import transformers

        from demo_model.miniature import PRE_TOKENIZER, qwen4exp_config, train_tokenizer
        from engraft.llama.resolve import convert_checkpoint

        sizes = "num_attention_heads head_dim moe_intermediate_size shared_expert_intermediate_size"
        sizes += " linear_key_head_dim linear_value_head_dim linear_num_key_heads linear_num_value_heads"
        sizes += " num_experts_per_tok hc_count hc_lowrank heads_per_ngram"
        config = qwen4exp_config(
            len(tokenizer := train_tokenizer(1024)),
            **{name: getattr(transformers.Qwen4ExpTextConfig, name) for name in sizes.split()},
            num_hidden_layers=4,
            layer_types=[*["linear_attention"] * 3, "indexed_attention"],
            num_experts=32,
            hidden_size=2560,
            ngram_vocab_size_base=2000,
            indexer_head_dim=128,
        )
        torch.manual_seed(0)
        transformers.AutoModelForCausalLM.from_config(config).to(torch.bfloat16).save_pretrained(folder / "mid-size")
        tokenizer.save_pretrained(folder / "mid-size")
        convert_checkpoint(folder / "mid-size", path, "Q4_K_M", "mid-size", pre_tokenizer=PRE_TOKENIZER)
    return path, str(folder / "mid-size")


if __name__ == "__main__":
    from engraft.llama.resolve import resolve_model

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="a folder for the random model")
    parser.add_argument("--smol", default="hf:HuggingFaceTB/SmolLM2-135M-Instruct:Q8_0")
    parser.add_argument("--granite", default="hf:ibm-granite/granite-3.1-1b-a400m-instruct:Q4_K_M")
    parser.add_argument("--only", nargs="*", default=["SmolLM2", "Granite", "qwen4exp"])
    parser.add_argument("--table", type=Path, help="a model whose step is timed too, with no PyTorch beside it")
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    given.work.mkdir(parents=True, exist_ok=True)
    models = {
        "SmolLM2": lambda: (resolve_model(given.smol), "HuggingFaceTB/SmolLM2-135M-Instruct"),
        "Granite": lambda: (resolve_model(given.granite), "ibm-granite/granite-3.1-1b-a400m-instruct"),
        "qwen4exp": lambda: mid_size(given.work),
    }
    if given.table:
        print(json.dumps({"table": passes_a_token(given.table, given.rounds)}), flush=True)
    for name in given.only:
        print(json.dumps({name: compare(*models[name](), given.rounds)}), flush=True)
