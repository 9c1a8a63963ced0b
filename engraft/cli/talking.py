"""`engraft serve` and `engraft chat`"""

import argparse
import os
from pathlib import Path
from typing import Annotated, NoReturn

import typer

import engraft
from engraft.cli import memory as memory_commands
from engraft.cli.display import showing_progress, with_progress
from engraft.cli.memory import Mode, Reader
from engraft.cli.options import MODEL_HELP, OVERLAY_HELP
from engraft.errors import InputError

PASSING_ON = {"allow_extra_args": True, "ignore_unknown_options": True}

Overlays = Annotated[list[str] | None, typer.Option("--overlay", help=f"{OVERLAY_HELP} May be repeated.")]
# With no short form, which would be found inside the options that are passed on.
ServedModel = Annotated[str | None, typer.Option("--model", help=f"{MODEL_HELP} By default, the overlay's own.")]
Store = Annotated[Path | None, typer.Option("--memory", help="A store to answer from.", readable=False)]


def serve(
    context: typer.Context,
    overlays: Overlays = None,
    model: ServedModel = None,
    store: Store = None,
    mode: Mode = "reader",
    reader: Reader = None,
) -> None:
    """Run llama-server with overlays, on loopback. Other options, such as --port, are passed on to it.

    With --memory the server is engraft's own, which takes --host, --port, --api-key, --cors-origins, --parallel,
    --ctx-size, --threads and --read-only.
    """
    if store is None:
        _become("llama-server", overlays, model, context.args)
    given = _own_options(context.args, model, "--memory", serving=True)
    origins = [origin.strip() for origin in given.cors_origins.split(",") if origin.strip()]
    serving = {"host": given.host, "port": given.port, "api_key": given.api_key, "parallel": given.parallel}
    with _open_memory(store, mode, reader, overlays, given) as memory, showing_progress() as progress:
        engraft.serve_memory(memory, origins=origins, progress=progress, **serving)


def chat(
    context: typer.Context,
    overlays: Overlays = None,
    model: ServedModel = None,
    compare: Annotated[bool, typer.Option("--compare", help="Show the base model's reply beside each.")] = False,
    store: Store = None,
    mode: Mode = "reader",
    reader: Reader = None,
) -> None:
    """Chat in the terminal. Other options are passed on to llama-cli.

    With --compare they are --threads, --gpu-layers and --rpc alone, and with --memory --ctx-size, --threads and
    --read-only.
    """
    if store is not None:
        given = _own_options([*context.args, *["--compare"] * compare], model, "--memory")
        with _open_memory(store, mode, reader, overlays, given) as memory:
            memory_commands.converse(memory)
        return
    if not compare or not overlays:
        _become("llama-cli", overlays, model, context.args)
    given = _own_options(context.args, model, "--compare")
    from engraft.cli.comparing import converse

    comparison = with_progress(engraft.Comparison, overlays, **vars(given))
    with comparison:
        converse(comparison)


def _open_memory(
    store: Path, mode: str, reader: Path | None, overlays: list[str] | None, given: argparse.Namespace
) -> "engraft.Memory":
    options = {"read_only": given.read_only, "context": given.ctx_size, "threads": given.threads}
    return with_progress(
        engraft.Memory, store, given.model, mode=mode, reader=reader, overlay=overlays or (), **options
    )


def _own_options(arguments: list[str], model: str | None, mode: str, *, serving: bool = False) -> argparse.Namespace:
    """Parse those of the engine's options that still apply in a `mode` that does not run its tools."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("-m", dest="model", default=model)
    parser.add_argument("-t", "--threads", type=int, choices=range(1, 513), metavar="N")
    if mode == "--compare":
        parser.add_argument("-ngl", "--gpu-layers", type=int, choices=range(10_000), metavar="N")
        parser.add_argument("--rpc", default="")
    else:
        parser.add_argument("-c", "--ctx-size", type=int, default=4096)
        parser.add_argument("--read-only", action="store_true")
    if serving:
        parser.add_argument("--cors-origins", default="")
        parser.add_argument("-np", "--parallel", type=int, default=4)
        parser.add_argument("--host", default="127.0.0.1")
        parser.add_argument("--port", type=int, default=8080)
        parser.add_argument("--api-key", default=os.environ.get("LLAMA_API_KEY", ""))
    try:
        given, others = parser.parse_known_args(arguments)
    except argparse.ArgumentError as error:
        raise InputError(f"Check {error.argument_name}: {error.message.partition(' (')[0]}.") from None
    if others:
        raise InputError(f"These do not go with {mode}: {' '.join(others)}. Leave them out.")
    if given.model is None and mode == "--memory":
        raise InputError("--memory needs a model. Give it with --model.")
    return given


def _become(tool: str, overlays: list[str] | None, model: str | None, arguments: list[str]) -> NoReturn:
    """The tool takes this process's place, so that signals reach it and nothing is left behind."""
    from engraft.api.serve import tool_command

    if not overlays:
        raise InputError("Give an --overlay, or a store with --memory.")
    with showing_progress() as progress:
        command = tool_command(tool, overlays, model, arguments, progress)
    os.execv(command[0], command)
