"""Builds the engine for this machine's GPU, tests it, times a step, and writes one file to attach to a report."""

import argparse
import json
import os
import platform
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from engraft.files import replacing
from engraft.llama.build import build_engine, engine_tool
from engraft.llama.host import suitable_backend
from engraft.llama.source import PIN, recipe_digest


def stage(module: str, *arguments: str, **variables: str) -> dict[str, Any]:
    """Each has a process of its own, so that a driver's crash is reported like any other failure."""
    print(f"python -m {module} {' '.join(arguments)}", flush=True)
    started, command = time.monotonic(), [sys.executable, "-m", module, *arguments]
    result = subprocess.run(command, capture_output=True, text=True, errors="replace", env=os.environ | variables)
    try:
        output = json.loads(result.stdout)
    except ValueError:
        output = result.stdout.splitlines()[-300:]
    failure = {"stderr": result.stderr.splitlines()[-40:]} if result.returncode else {}
    return {"passed": not result.returncode, "seconds": round(time.monotonic() - started), "output": output} | failure


def check(backend: str, work: str) -> dict[str, Any]:
    print(f"Building the engine for {backend}", flush=True)
    started = time.monotonic()
    build_engine(backend=backend, tools=False)
    engine_tool("llama-bench")
    built = round(time.monotonic() - started)
    tests = "tests/llama/test_quantised.py", "-k", "gpu", "-q", "-s", "--tb=short", "-p", "no:cacheprovider"
    stages = {
        "self_test": stage("engraft", "doctor", "--self-test", "--json"),
        "tests": stage("pytest", *tests, ENGRAFT_SLICES=work),
        "step": stage("benchmarks.real_shapes", work, "--cells", "256", "1024", "2048", "--profile"),
    }
    machine = {"system": platform.platform(), "cores": os.cpu_count(), "backend": backend, "build_seconds": built}
    switches = {name: value for name, value in os.environ.items() if name.startswith("GGML_")}
    return machine | {"engine": f"{PIN['commit'][:9]}+{recipe_digest()}", "switches": switches, "stages": stages}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default=suitable_backend())
    parser.add_argument("--output", type=Path, default=Path("gpu-check.json"))
    parser.add_argument("--work", help="a folder that keeps the random model of 6.5 GB")
    given = parser.parse_args()
    if given.backend == "cpu":
        sys.exit("Found no GPU together with its compiler. `engraft doctor` says what is missing.")
    with tempfile.TemporaryDirectory(prefix=".gpu-check-", dir=given.output.parent) as folder:
        report = check(given.backend, given.work or folder)
    with replacing(given.output) as temporary:
        temporary.write_text(json.dumps(report, indent=1).replace(str(Path.home()), "~") + "\n")
    failed = [name for name, found in report["stages"].items() if not found["passed"]]
    print(f"Wrote {given.output}. {'Failed: ' + ', '.join(failed) if failed else 'Everything passed'}.")
    sys.exit(bool(failed))
