"""Chooses the model that writes text for engraft, and keeps its replies."""

import hashlib
import importlib.util
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import astuple
from pathlib import Path
from typing import Any

from engraft.augment.requests import Task, Writer
from engraft.errors import InputError
from engraft.files import PathLike, cache_folder, make_folder, replacing
from engraft.llama.info import read_model_info
from engraft.llama.resolve import resolve_model
from engraft.progress import Progress, Update

# The same model. Q4_0 runs faster on a processor, but has to be converted, which takes the extra `convert`.
DEFAULT_WRITER = "hf:HuggingFaceTB/SmolLM2-1.7B-Instruct" + (
    ":Q4_0" if all(map(importlib.util.find_spec, ("torch", "transformers"))) else "-GGUF:Q4_K_M"
)
WRITER_VARIABLE, NO_WRITER = "ENGRAFT_WRITER", "none"

_ABLE_BYTES = 800_000_000  # of layers: about those of the default writer


def open_writer(
    name: PathLike | None,
    threads: int | None,
    progress: Progress,
    *,
    model: PathLike | None = None,
    is_needed: bool = False,
) -> Writer | None:
    """Return a writer, or None where it is switched off. Nothing is loaded until it is asked.

    `name` is a model, a server's address, or "none". Without it the writer is the one that ENGRAFT_WRITER names, or
    else `model` where that is an instruct model as large as the default writer, or else the default writer, which is
    downloaded on first use. If that fails and no writer `is_needed`, there is a warning, and None.

    Raises InputError if the writer cannot be used.
    """
    name = name or os.environ.get(WRITER_VARIABLE, "").strip()
    if str(name).lower() == NO_WRITER:
        return None
    if str(name).lower().startswith(("http://", "https://")):
        return Writer(str(name), threads, progress)
    if name:
        return Writer(resolve_model(name, progress), threads, progress)
    if model and _is_able(path := resolve_model(model, progress)):
        return Writer(path, threads, progress)
    try:
        return Writer(resolve_model(DEFAULT_WRITER, progress), threads, progress)
    except InputError as error:
        problem = f"The default writer could not be downloaded. Name another in {WRITER_VARIABLE}, or try again."
        if is_needed:
            raise InputError(f"{problem}\n{error}") from None
        progress(Update(None, note=f"{problem} Going on without one."))
        return None


def require_writer(name: PathLike | None, threads: int | None, progress: Progress) -> Writer:
    """Return what `open_writer` does, for a job that cannot do without. Raises InputError where there is none."""
    if (writer := open_writer(name, threads, progress, is_needed=True)) is None:
        raise InputError("This needs a writer. Name an instruct model or a server with --writer.")
    return writer


def ask(
    writer: Writer,
    requests: Sequence[str],
    limit: int,
    title: str,
    progress: Progress,
    *,
    system: str | None = None,
    shots: Sequence[tuple[str, str]] = (),
    lines: int | None = None,
    schema: Mapping[str, Any] | None = None,
) -> list[str]:
    """Return the writer's reply to each request, without any thinking.

    A reply has at most `limit` tokens and `lines` lines of text. One that the limit cuts off loses its unfinished line,
    with a warning; one in JSON, which keeps to `schema`, comes as far as it got. `system` and the (request, reply)
    `shots` come before every request. `title` names the job in `progress`. Each reply is cached as it comes, so a
    second run asks only for the rest.

    Raises InputError if a server cannot be reached or refuses.
    """
    if not requests:
        return []
    task, identity = Task(limit, system, tuple(shots), schema), writer.identity()
    make_folder(cache_folder() / "written")
    files = {request: _file(identity, task, request) for request in requests}
    if missing := [request for request, file in files.items() if not file.exists()]:
        progress(Update(title, 0, len(missing)))
        cut = 0
        for done, (request, reply) in enumerate(zip(missing, writer.replies(missing, task), strict=True), 1):
            whole = [
                line for line in reply.text.split("\n")[: -1 if reply.cut and not schema else None] if line.strip()
            ]
            cut += reply.cut and len(whole) < (lines or limit)
            files[request] = _file(reply.model, task, request)
            with replacing(files[request]) as temporary:
                temporary.write_bytes("\n".join(whole).encode(errors="replace"))
            progress(Update(title, done, len(missing)))
        if cut:
            note = f"{cut} of the writer's {len(missing)} replies ran past {limit} tokens, and lost their end."
            progress(Update(None, note=note))
    return ["\n".join(files[request].read_bytes().decode().split("\n")[:lines]) for request in requests]


def _file(identity: str, task: Task, request: str) -> Path:
    key = json.dumps([identity, astuple(task), request])
    return cache_folder() / "written" / hashlib.sha256(key.encode()).hexdigest()


def _is_able(model: Path) -> bool:
    info = read_model_info(model)
    return info.has_chat_template and info.size[1] >= _ABLE_BYTES
