"""Starts the engine's own server or chat, with an overlay."""

import subprocess
from collections.abc import Sequence
from pathlib import Path

from engraft.files import PathLike
from engraft.model.info import read_model_info
from engraft.obtain import resolve_model
from engraft.origin import find_model
from engraft.overlay.format import load_overlay
from engraft.progress import Progress, silent
from engraft.runtime.build import build_engine, engine_tool
from engraft.runtime.context import Context
from engraft.runtime.model import Model


def serve(
    overlay: PathLike, model: PathLike | None = None, *, arguments: Sequence[str] = (), progress: Progress = silent
) -> int:
    """Runs llama-server until it ends, and returns its exit status. It listens on loopback unless `arguments`, which
    are passed on to it, say otherwise."""
    return subprocess.call(tool_command("llama-server", overlay, model, arguments, progress))


def chat(
    overlay: PathLike, model: PathLike | None = None, *, arguments: Sequence[str] = (), progress: Progress = silent
) -> int:
    """Runs llama-cli on this terminal until it ends, and returns its exit status. `arguments` are passed on to it."""
    return subprocess.call(tool_command("llama-cli", overlay, model, arguments, progress))


def tool_command(
    tool: str, overlay: PathLike, model: PathLike | None, arguments: Sequence[str], progress: Progress
) -> list[str]:
    """The files are checked first, since building a tool takes minutes."""
    path = Path(overlay)
    origin = load_overlay(path).origin
    given = None if model is None else read_model_info(resolve_model(model, progress)).path
    build_engine(tools=False, progress=progress)
    found = given or find_model(origin, path, progress)
    with Model(found, trainable=True) as loaded, Context(loaded, cells=32) as context:
        context.set_overlays([path])
    return [str(engine_tool(tool, progress)), "-m", str(found), "--engram-overlay", str(path), *arguments]
