"""The least time that a step's products with the weights could take on this processor."""

import os
import subprocess
import tempfile
from pathlib import Path

from engraft.llama.context import default_threads
from engraft.llama.scheduler import Program


def peak_rates() -> tuple[float, float] | None:
    """Multiply-adds a second in 16 bits and in 8, the best of five runs. None without AVX-512 VNNI."""
    if "avx512_vnni" not in Path("/proc/cpuinfo").read_text():
        return None
    with tempfile.TemporaryDirectory() as folder:
        source, binary = Path(__file__).with_suffix(".c"), Path(folder) / "ceiling"
        subprocess.run(["cc", "-O2", "-march=native", "-fopenmp", source, "-o", binary], check=True)
        environment = os.environ | {"OMP_NUM_THREADS": str(default_threads())}
        runs = [subprocess.check_output([binary], env=environment).split() for _ in range(5)]
    return max(float(run[0]) for run in runs), max(float(run[1]) for run in runs)


def multiply_adds(program: Program) -> tuple[int, int]:
    """Of the products with weights, forwards and backwards."""
    products = [(node, w) for node in program.nodes if node.sources and (w := node.sources[0]) and w.is_weight]
    forwards = sum(node.size * w.shape[0] for node, w in products if node.op.startswith(("NARROW_PRODUCT", "MUL_MAT")))
    return forwards, sum(node.size * w.shape[1] for node, w in products if node.op.endswith("TRANSPOSED_PRODUCT"))
