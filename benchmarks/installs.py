"""Installs the committed project from source: as a plain wheel, a source distribution and a git URL.

Each runs the demo in a new environment outside the checkout. They share one empty cache, so the first builds the engine
from the patches in its package, and the others must carry the same patches to find it.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

PROJECT = Path(__file__).parents[1]


def run(*command: object, folder: Path) -> str:
    environment = os.environ | {"CMAKE_ARGS": "-DLLAMA_BUILD=OFF", "ENGRAFT_CACHE": str(folder / "cache")}
    environment.pop("PYTHONPATH", None)
    result = subprocess.run(list(map(str, command)), cwd=folder, env=environment, capture_output=True, text=True)
    if result.returncode:
        raise SystemExit(f"{command} failed:\n{result.stderr}")
    return result.stdout


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        run("git", "clone", PROJECT, "clone", folder=folder)
        run(sys.executable, "-m", "build", "--outdir", "dist", "clone", folder=folder)
        (wheel,), (source,) = folder.glob("dist/*.whl"), folder.glob("dist/*.tar.gz")
        for name, package in {"wheel": wheel, "sdist": source, "git": f"git+{(folder / 'clone').as_uri()}"}.items():
            run(sys.executable, "-m", "venv", name, folder=folder)
            run(folder / name / "bin" / "pip", "install", "--no-compile", package, folder=folder)
            shown = run(folder / name / "bin" / "engraft", "demo", "--dir", f"{name}-demo", folder=folder)
            score = next(line for line in shown.splitlines() if line.startswith("Exact answers"))
            has_torch = any(folder.glob(f"{name}/lib/*/site-packages/torch"))
            engines = len(list(folder.glob("cache/engine/*/source")))
            print(f"{name}: {' '.join(score.split())}; PyTorch installed: {has_torch}; engines built: {engines}")
