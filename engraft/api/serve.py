"""Starts the engine's own server or chat, with overlays."""

import os
import subprocess
from collections.abc import Sequence

from engraft.files import PathLike
from engraft.loading.origin import open_together
from engraft.progress import Progress, silent
from engraft.runtime.build import engine_tool
from engraft.web.page import page_arguments

Overlays = PathLike | Sequence[PathLike]


def serve(
    overlay: Overlays, model: PathLike | None = None, *, arguments: Sequence[str] = (), progress: Progress = silent
) -> int:
    """Runs llama-server with one overlay or several until it ends, and returns its exit status. It listens on
    loopback unless `arguments`, which are passed on to it, say otherwise."""
    return subprocess.call(tool_command("llama-server", overlay, model, arguments, progress))


def chat(
    overlay: Overlays, model: PathLike | None = None, *, arguments: Sequence[str] = (), progress: Progress = silent
) -> int:
    """Runs llama-cli on this terminal until it ends, and returns its exit status. `arguments` are passed on to it."""
    return subprocess.call(tool_command("llama-cli", overlay, model, arguments, progress))


def tool_command(
    tool: str, overlays: Overlays, model: PathLike | None, arguments: Sequence[str], progress: Progress
) -> list[str]:
    """The files are checked first, since building a tool takes minutes."""
    paths, info = open_together(overlays, model, progress)
    flags = [part for path in paths for part in ("--engram-overlay", os.fspath(path))]
    flags += page_arguments(arguments) if tool == "llama-server" else []
    return [str(engine_tool(tool, progress)), "-m", str(info.path), *flags, *arguments]
