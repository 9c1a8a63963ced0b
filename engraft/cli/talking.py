"""`engraft serve` and `engraft chat`"""

import argparse
import os
import sys
from pathlib import Path
from typing import Annotated, NoReturn

import typer
from rich.live import Live
from rich.table import Table
from rich.text import Text

import engraft
from engraft.cli import memory as memory_commands
from engraft.cli.display import plain, questions, say_table, showing_progress, with_progress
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

    With --memory the model also reads the notes that a store recalls for each request. --read-only keeps it unchanged.
    """
    if store is not None:
        return memory_commands.serve(store, model, mode, reader, overlays, context.args)
    _become("llama-server", overlays, model, context.args)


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

    With --compare they are --threads, --gpu-layers and --rpc alone.
    """
    if store is not None and compare:
        raise InputError("These do not go with --memory: --compare. Leave it out.")
    if store is not None:
        return memory_commands.chat(store, model, mode, reader, overlays, context.args)
    if not compare or not overlays:
        _become("llama-cli", overlays, model, context.args)
    with with_progress(engraft.Comparison, overlays, **vars(_comparing_options(context.args, model))) as comparison:
        for question in questions():
            if sys.stdout.isatty():
                with Live(refresh_per_second=15) as live:
                    for replies in comparison.ask(question):
                        live.update(_columns(replies))
            else:
                *_, replies = comparison.ask(question)
                say_table(("", ""), [("question", question), ("base", replies.base), ("overlay", replies.overlay)])


def _columns(replies: "engraft.Replies") -> Table:
    table = Table(box=None, expand=True)
    for header in ("base", "overlay"):
        table.add_column(header, ratio=1, overflow="fold")
    table.add_row(Text(plain(replies.base)), Text(plain(replies.overlay)))
    return table


def _comparing_options(arguments: list[str], model: str | None) -> argparse.Namespace:
    """Parse those of llama-cli's options that still apply with --compare."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("-m", dest="model", default=model)
    parser.add_argument("-t", "--threads", type=int, choices=range(1, 513), metavar="N")
    parser.add_argument("-ngl", "--gpu-layers", type=int, choices=range(10_000), metavar="N")
    parser.add_argument("--rpc", default="")
    try:
        given, others = parser.parse_known_args(arguments)
    except argparse.ArgumentError as error:
        raise InputError(f"Check {error.argument_name}: {error.message.partition(' (')[0]}.") from None
    if others:
        raise InputError(f"These do not go with --compare: {' '.join(others)}. Leave them out.")
    return given


def _become(tool: str, overlays: list[str] | None, model: str | None, arguments: list[str]) -> NoReturn:
    """The tool takes this process's place, so that signals reach it and nothing is left behind."""
    from engraft.api.serve import tool_command

    if not overlays:
        raise InputError("Give an --overlay, or a store with --memory.")
    with showing_progress() as progress:
        command = tool_command(tool, overlays, model, arguments, progress)
    os.execv(command[0], command)
