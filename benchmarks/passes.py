"""The unit of cost: the time that the engine takes for one token of a prompt."""

import json
import subprocess
from pathlib import Path

from engraft.llama.build import engine_tool
from engraft.llama.context import default_threads


def pass_seconds(model: Path, gpu_layers: int = 0, repeats: int = 3) -> float:
    command = [str(engine_tool("llama-bench")), "-m", str(model), "-p", "512", "-n", "0", "-o", "json"]
    command += ["-r", str(repeats), *(["-ngl", str(gpu_layers)] if gpu_layers else ["-ngl", "0", "-dev", "none"])]
    output = subprocess.run([*command, "-t", str(default_threads())], capture_output=True, check=True).stdout
    return 1 / float(json.loads(output)[0]["avg_ts"])
