"""`engraft serve`, `engraft chat` and `engraft ui`"""

import argparse
import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer
from rich.live import Live
from rich.table import Table
from rich.text import Text

import engraft
from engraft.cli.display import plain, questions, say, say_table, showing_progress, warn, with_progress
from engraft.cli.memory import Mode, Reader
from engraft.cli.options import MODEL_HELP, OVERLAY_HELP, WRITER_HELP, Model, Threads
from engraft.errors import InputError

_HIDDEN = "--passed-on"
PASSING_ON = {"allow_extra_args": True, "ignore_unknown_options": True}

# Those of llama.cpp's options that engraft takes for itself where it runs the server, with their types and defaults.
_COMPARING = {"-ngl --gpu-layers": (int, None), "--rpc": (str, "")}
_MEMORY = {"-c --ctx-size": (int, 4096), "--read-only": (bool, False)}
_LISTENING = {
    "--host": (str, "127.0.0.1"),
    "--port": (int, 8080),
    "-np --parallel": (int, 4),
    "--cors-origins": (str, ""),
}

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
    if store is None:
        _become("llama-server", overlays, model, context.args)
    own = _MEMORY | _LISTENING | {"--api-key": (str, os.environ.get("LLAMA_API_KEY", ""))}
    given, others = _taken(context.args, model, own)
    listening = {name: given.pop(name) for name in ("host", "port", "parallel", "api_key")}
    origins = [origin.strip() for origin in given.pop("cors_origins").split(",") if origin.strip()]
    with _memory(store, mode, reader, overlays, others, given) as memory, showing_progress() as progress:
        engraft.serve_memory(memory, origins=origins, progress=progress, **listening)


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
        given, others = _taken(context.args, model, _MEMORY)
        with _memory(store, mode, reader, overlays, others, given) as memory:
            return _chat_with(memory)
    if not compare or not overlays:
        _become("llama-cli", overlays, model, context.args)
    given, others = _taken(context.args, model, _COMPARING)
    if others:
        raise InputError(f"These do not go with --compare: {' '.join(others)}. Leave them out.")
    with with_progress(engraft.Comparison, overlays, **given) as comparison:
        for question in questions():
            if sys.stdout.isatty():
                with Live(refresh_per_second=15) as live:
                    for replies in comparison.ask(question):
                        live.update(_columns(replies))
            else:
                *_, replies = comparison.ask(question)
                say_table(("", ""), [("question", question), ("base", replies.base), ("overlay", replies.overlay)])


def ui(
    model: Model,
    overlay: Annotated[str, typer.Option(help="The .ovl file to make or to go on with.")] = "out.ovl",
    port: Annotated[int, typer.Option(min=0, max=65535, help="On loopback. 0 is any free one.")] = 8321,
    browser: Annotated[bool, typer.Option(help="Open the page in a browser.")] = True,
    threads: Threads = None,
    memory: Annotated[str | None, typer.Option(help="A store of notes that the chat answers from and adds to.")] = None,
    method: Annotated[str | None, typer.Option(help="graft, notes or edit. By default, as for `write`.")] = None,
    writer: Annotated[str | None, typer.Option(help=WRITER_HELP)] = None,
) -> None:
    """Drop in a document, check its facts, write them and chat, in the browser."""
    from engraft.server.ui.serving import PageServer

    options: dict[str, Any] = {"port": port, "memory": memory, "method": method, "writer": writer, "threads": threads}
    with with_progress(PageServer, model, overlay, **options) as server:
        warn(f"The page is at {server.address} until you press Ctrl-C.")
        server.run(browser=browser)


def _chat_with(memory: "engraft.Memory") -> None:
    """Each line of input is a message. The sources of a reply go to stderr."""
    history: list[dict[str, str]] = []
    for question in questions():
        history.append({"role": "user", "content": question})
        answer = memory.chat(history, streamed=lambda piece: print(plain(piece), end="", flush=True))  # noqa: T201
        say()
        sys.stdout.flush()
        for item in answer.sources:
            warn(f"  [{item.id}] {item.text}")
        if answer.basis == "overlay":
            warn("  (from the overlay)")
        history.append({"role": "assistant", "content": answer.answer or ""})


def _memory(
    store: Path, mode: str, reader: Path | None, overlays: list[str] | None, others: list[str], given: dict[str, Any]
) -> "engraft.Memory":
    if given["model"] is None:
        raise InputError("--memory needs a model. Give it with --model.")
    if "--api-key-file" in others:  # which would guard the wrong server, and leave this one open
        raise InputError("With --memory, give the key with --api-key or in LLAMA_API_KEY.")
    given |= {"context": given.pop("ctx_size"), "overlay": overlays or (), "arguments": others}
    return with_progress(engraft.Memory, store, mode=mode, reader=reader, **given)


def _columns(replies: "engraft.Replies") -> Table:
    table = Table(box=None, expand=True)
    for header in ("base", "overlay"):
        table.add_column(header, ratio=1, overflow="fold")
    table.add_row(Text(plain(replies.base)), Text(plain(replies.overlay)))
    return table


def _taken(
    arguments: list[str], model: str | None, options: Mapping[str, tuple[Any, Any]]
) -> tuple[dict[str, Any], list[str]]:
    """Return the model, the threads and the values of these options, and all other arguments."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("-m", dest="model", default=model)
    parser.add_argument("-t", "--threads", type=int, choices=range(1, 513), metavar="N")
    for names, (kind, default) in options.items():
        how: dict[str, Any] = {"action": "store_true"} if kind is bool else {"type": kind}
        parser.add_argument(*names.split(), default=default, **how)
    # argparse would read llama-server's -ctk as -c with a value, so such options pass it by under another name.
    hidden = [re.sub(r"^(?=-[mtc][a-z]|-np[a-z])", _HIDDEN, argument) for argument in arguments]
    try:
        given, others = parser.parse_known_args(hidden)
    except argparse.ArgumentError as error:
        raise InputError(f"Check {error.argument_name}: {error.message.partition(' (')[0]}.") from None
    return vars(given), [other.removeprefix(_HIDDEN) for other in others]


def _become(tool: str, overlays: list[str] | None, model: str | None, arguments: list[str]) -> NoReturn:
    """The tool takes this process's place, so that signals reach it and nothing is left behind."""
    from engraft.api.serve import tool_command

    if not overlays:
        raise InputError("Give an --overlay, or a store with --memory.")
    with showing_progress() as progress:
        command = tool_command(tool, overlays, model, arguments, progress)
    os.execv(command[0], command)
