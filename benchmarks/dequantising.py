"""The CPU kernels on one thread: how fast each type is dequantised, and when our forward product beats ggml's."""

import argparse
import json
from functools import partial

import gguf
import numpy as np

from benchmarks.random_gguf import block_pool
from benchmarks.real_shapes import timed
from engraft.api.demo import DEMO_FILES
from engraft.autodiff.kernels import narrow_product
from engraft.llama.context import Context
from engraft.llama.library import declare, library
from engraft.llama.model import Model
from engraft.llama.scheduler import Program, Scheduler
from engraft.llama.tensor import Graph

TYPES = (
    *("Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "MXFP4"),
    *("IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S", "IQ4_NL", "IQ4_XS"),
)


def dequantise(type: str, blocks: np.ndarray, room: int, *, stock: bool) -> np.ndarray:
    """The last `room` weights, by our kernel or by ggml's."""
    kind, function, out = gguf.GGMLQuantizationType[type], library().kernels.engraft_dequantise, np.empty(room, "f")
    declare(function, "v:iplplb")
    function(kind, blocks.ctypes.data, len(blocks) * gguf.GGML_QUANT_SIZES[kind][0], out.ctypes.data, room, stock)
    return out


def random_blocks(type: str, weights: int) -> np.ndarray:
    pool, size = block_pool(type, 0.02), gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[type]][0]
    return pool[np.random.default_rng(0).integers(0, len(pool), weights // size)]


def rates(type: str, weights: int = 1 << 24) -> dict[str, float]:
    """Billions of weights a second."""
    runs = {
        n: partial(dequantise, type, random_blocks(type, weights), 256, stock=n == "ggml") for n in ("ours", "ggml")
    }
    return {name: round(weights / timed(run, 5, 1) / 1e9, 1) for name, run in runs.items()}


def forward_ratio(scheduler: Scheduler, type: str, rows: int, experts: int = 16) -> float:
    """Our product's time over ggml's, for experts of 2,560 x 640 that each get that many rows."""
    seconds = []
    for ours in (True, False):
        graph = Graph(64)
        w, x = graph.input((2560, 640, experts), type.lower().replace("_k", "_K")), graph.input((2560, 1, rows))
        ids = graph.input((experts, rows), "i32")
        graph.assign(w, random_blocks(type, w.size))
        graph.assign(x, np.random.default_rng(0).standard_normal(x.size))
        graph.assign(ids, np.tile(np.arange(experts), rows))
        node = w.apply("mul_mat_id", x, ids)
        seconds.append(timed(partial(scheduler.run, Program(graph, [narrow_product(node) if ours else node])), 3, 1))
    return round(seconds[0] / seconds[1], 2)


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    with Model(DEMO_FILES / "model.gguf") as model, Context(model, threads=1) as context, Scheduler(context) as runner:
        forward = {
            type: {rows: forward_ratio(runner, type, rows) for rows in (1, 2, 3, 5, 8, 12, 20)}
            for type in ("Q4_K", "Q8_0", "MXFP4", "IQ3_S", "IQ4_NL", "IQ4_XS")
        }
    print(json.dumps({"rates": {type: rates(type) for type in TYPES}, "our_time_over_ggmls_by_rows": forward}))
