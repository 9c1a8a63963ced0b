"""Installs a wheel where there is no compiler, times that and the demo, and tries its server.

With --model, it also times a training step of the wheel's engine and of one compiled here, by turns. The environment
and the caches, pip's too, are new, so the install's time includes the downloads.
"""

import argparse
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from typing import Any

import httpx
from tenacity import Retrying, stop_after_delay, wait_fixed

PROJECT = Path(__file__).absolute().parents[1]

# It runs under either Python. Each line that it reads asks for the seconds of one step.
_STEPPER = """
import contextlib, pathlib, sys, timeit
from benchmarks.speed import ours
with contextlib.ExitStack() as stack:
    step = ours(pathlib.Path(sys.argv[1]), stack)
    for _ in sys.stdin:
        print(timeit.timeit(step, number=1), flush=True)
"""
_VARIANT = "import engraft.llama.library as l; print(l.library().kernels._name.rpartition('/')[2])"


class Installation:
    """An empty environment in `folder`, whose PATH holds nothing else."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.programs = folder, folder / "environment" / "bin"
        self.variables = {name: value for name, value in os.environ.items() if name not in ("CC", "CXX", "PYTHONPATH")}
        self.variables |= {"PATH": str(self.programs), "ENGRAFT_CACHE": str(folder / "cache")}
        subprocess.run([sys.executable, "-m", "venv", self.programs.parent], env=self.variables, check=True)
        (folder / "benchmarks").symlink_to(PROJECT / "benchmarks")  # these without the checkout's engraft

    def run(self, *command: str) -> tuple[str, float]:
        """Return what a program of the environment prints, and its seconds."""
        started = time.perf_counter()
        result = subprocess.run(command, cwd=self.folder, env=self.variables, capture_output=True, text=True)
        if result.returncode:
            raise SystemExit(f"{command} failed:\n{result.stderr}")
        return result.stdout, round(time.perf_counter() - started, 1)


def install_and_demo(installation: Installation, wheel: Path) -> dict[str, Any]:
    _, installing = installation.run("pip", "install", "--no-cache-dir", "--only-binary", ":all:", str(wheel))
    shown, demonstrating = installation.run("engraft", "demo")
    return {
        "wheel": wheel.name,
        "megabytes": round(wheel.stat().st_size / 1e6, 1),
        "seconds": {"install": installing, "demo": demonstrating, "both": round(installing + demonstrating, 1)},
        "demo": next(" ".join(line.split()) for line in shown.splitlines() if line.startswith("Exact answers")),
        "kernels": installation.run("python", "-c", _VARIANT)[0].strip(),
    }


def served_reply(installation: Installation) -> str:
    """Return what `engraft serve` answers to one of the demo's questions, once it has given its page."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = ["engraft", "serve", "--overlay", "demo/out.ovl", "--port", str(port)]
    asked = {"messages": [{"role": "user", "content": "What does Theo Novdan play?"}], "temperature": 0}
    with (
        subprocess.Popen(command, cwd=installation.folder, env=installation.variables, stderr=subprocess.DEVNULL) as p,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60) as client,
    ):
        try:
            patiently = Retrying(stop=stop_after_delay(60), wait=wait_fixed(0.2), reraise=True)
            patiently(lambda: client.get("/health").raise_for_status())
            client.get("/").raise_for_status()
            return str(client.post("/v1/chat/completions", json=asked).json()["choices"][0]["message"]["content"])
        finally:
            p.kill()


def compare_steps(installation: Installation, model: Path, rounds: int) -> dict[str, float]:
    """The first round warms up. The ratio is the median of the rounds' own."""
    sides = [("python", installation.folder, installation.variables), (sys.executable, PROJECT, dict(os.environ))]
    with ExitStack() as stack:
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
        steppers = [
            stack.enter_context(subprocess.Popen([python, "-c", _STEPPER, model], cwd=folder, env=variables, **pipes))
            for python, folder, variables in sides
        ]

        def step(stepper: Any) -> float:
            stepper.stdin.write("\n")
            return float(stepper.stdout.readline())

        pairs = [tuple(map(step, steppers)) for _ in range(rounds + 1)][1:]
    return {
        "wheel_seconds": round(median(wheel for wheel, _ in pairs), 3),
        "native_seconds": round(median(native for _, native in pairs), 3),
        "ratio": round(median(wheel / native for wheel, native in pairs), 3),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheel", type=Path)
    parser.add_argument("--model", type=Path, action="append", default=[], help="a GGUF; may be repeated")
    parser.add_argument("--rounds", type=int, default=15)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        installed = Installation(Path(temporary))
        results = install_and_demo(installed, given.wheel.absolute()) | {"served": served_reply(installed)}
        results["step"] = {path.name: compare_steps(installed, path.absolute(), given.rounds) for path in given.model}
    print(json.dumps(results, indent=1))
