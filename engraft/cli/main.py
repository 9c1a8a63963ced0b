"""The `engraft` command. Each subcommand calls one public function and shows its result."""

import io
import os
import sys
from importlib.metadata import version
from pathlib import Path
from typing import Annotated

import typer

import engraft
from engraft.cli import facts as facts_commands
from engraft.cli import overlay as overlay_commands
from engraft.cli import results, scoring
from engraft.cli.display import remark, say, say_json, showing_progress
from engraft.cli.options import (
    MODEL_HELP,
    OVERLAY_HELP,
    WRITER_HELP,
    AsJson,
    FactsFile,
    Force,
    FoundModel,
    Output,
    Threads,
    group,
)
from engraft.errors import EngraftError, InputError

app = group("Write facts into a GGUF model's n-gram memory, as a small overlay for llama.cpp.")
app.add_typer(overlay_commands.app, name="overlay")
app.add_typer(facts_commands.app, name="facts")
app.add_typer(model_app := group("Get models."), name="model")
app.add_typer(engine_app := group("Build and find the patched llama.cpp."), name="engine")

_PASSING_ON = {"allow_extra_args": True, "ignore_unknown_options": True}

Overlays = Annotated[list[str], typer.Option("--overlay", help=f"{OVERLAY_HELP} May be repeated.")]
# With no short form, which would be found inside the options that are passed on.
ServedModel = Annotated[str | None, typer.Option("--model", help=f"{MODEL_HELP} By default, the overlay's own.")]


def _show_version(wanted: bool) -> None:
    if wanted:
        say(f"engraft {version('engraft-overlay')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


@app.command()
def demo(folder: Annotated[Path, typer.Option("--dir", help="Where to leave the files.")] = Path("demo")) -> None:
    """Teach 20 facts to a built-in miniature model, and ask for them."""
    with showing_progress() as progress:
        done = engraft.run_demo(folder, progress=progress)
    results.say_demo(done, sys.argv[0])


@app.command()
def write(
    facts: FactsFile,
    model: Annotated[str, typer.Option("--model", "-m", help=MODEL_HELP)],
    output: Output = Path("out.ovl"),
    method: Annotated[str | None, typer.Option(help="graft (the default) or edit.")] = None,
    address: Annotated[str | None, typer.Option(help="row or key. By default rows, if the model has a table.")] = None,
    seed: int = 0,
    onto: Annotated[str | None, typer.Option(help="An overlay to add the facts to.")] = None,
    writer: Annotated[str | None, typer.Option(help=f"{WRITER_HELP} It adds wordings to train on.")] = None,
    threads: Threads = None,
    force: Force = False,
) -> None:
    """Write facts into an overlay."""
    with showing_progress() as progress:
        written = engraft.write(
            facts,
            model,
            output,
            method=method,
            address=address,
            seed=seed,
            onto=onto,
            writer=writer,
            threads=threads,
            force=force,
            progress=progress,
        )
    results.say_written(written)


@app.command()
def sync(
    facts: FactsFile,
    overlay: Annotated[str, typer.Option("--overlay", help="The .ovl file to change.")],
    model: FoundModel = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the changes, and stop.")] = False,
    threads: Threads = None,
    as_json: AsJson = False,
) -> None:
    """Bring an overlay in line with an edited facts file."""
    with showing_progress() as progress:
        revised = engraft.sync(facts, overlay, model, dry_run=dry_run, threads=threads, progress=progress)
    results.say_revised(revised, as_json, dry_run=dry_run)


@app.command()
def frequency(
    texts: Annotated[list[Path], typer.Argument(help="Plain text or JSONL, as is or as .gz, .bz2 or .xz.")],
    model: Annotated[str, typer.Option("--model", "-m", help=MODEL_HELP)],
) -> None:
    """Count the n-grams of general text, so that later writes keep clear of the common ones."""
    with showing_progress() as progress:
        counted = engraft.count_ngrams(texts, model, progress=progress)
    say(
        f"Counted {counted.ngrams:,} n-grams in {counted.tokens:,} tokens. Writes use them while {counted.path} exists."
    )


app.command("eval")(scoring.evaluate)


@app.command()
def inspect(
    file: Annotated[str, typer.Argument(help="A model or an overlay.")],
    text: Annotated[str | None, typer.Option(help="Show which facts' entries each token of this text reads.")] = None,
    model: FoundModel = None,
    as_json: AsJson = False,
) -> None:
    """Describe a model or an overlay."""
    if text is not None:
        with showing_progress() as progress:
            tokens = engraft.trace_text(file, text, model, progress=progress)
        (say_json if as_json else results.say_trace)(tokens)
        return
    with showing_progress() as progress:
        description = engraft.inspect(file, progress=progress)
    (say_json if as_json else results.say_description)(description)


@app.command(context_settings=_PASSING_ON)
def serve(context: typer.Context, overlays: Overlays, model: ServedModel = None) -> None:
    """Run llama-server with overlays, on loopback. Other options, such as --port, are passed on to it."""
    _become("llama-server", overlays, model, context.args)


@app.command(context_settings=_PASSING_ON)
def chat(
    context: typer.Context,
    overlays: Overlays,
    model: ServedModel = None,
    compare: Annotated[bool, typer.Option("--compare", help="Show the base model's reply beside each.")] = False,
) -> None:
    """Chat in the terminal. Other options are passed on to llama-cli, which --compare does not use."""
    if not compare:
        _become("llama-cli", overlays, model, context.args)
    if context.args:
        raise InputError(f"--compare takes no options of llama-cli. Leave out {' '.join(context.args)}.")
    from engraft.cli.comparing import converse

    with showing_progress() as progress:
        comparison = engraft.Comparison(overlays, model, progress=progress)
    with comparison:
        converse(comparison)


def _become(tool: str, overlays: list[str], model: str | None, arguments: list[str]) -> None:
    """The tool takes this process's place, so that signals reach it and nothing is left behind."""
    from engraft.serving import tool_command

    with showing_progress() as progress:
        command = tool_command(tool, overlays, model, arguments, progress)
    os.execv(command[0], command)


@model_app.command()
def get(
    repository: Annotated[str, typer.Argument(help="owner/name on the Hugging Face hub, or a checkpoint's folder.")],
    output: Output,
    quant: str = "Q8_0",
) -> None:
    """Download a model, and convert it if it is not GGUF yet."""
    with showing_progress() as progress:
        path = engraft.get_model(repository, output, quant=quant, progress=progress)
    say(path)


@engine_app.command()
def build(
    backend: Annotated[str | None, typer.Option(help="cpu, vulkan, rocm, cuda or metal. It is remembered.")] = None,
    source: Annotated[Path | None, typer.Option(help="A llama.cpp checkout to build from.")] = None,
    tools: Annotated[
        bool, typer.Option(help="Build llama-server and the other tools as well as the libraries.")
    ] = True,
) -> None:
    """Build the engine into the cache, unless it is there."""
    with showing_progress() as progress:
        folder = engraft.build_engine(backend=backend, source=source, tools=tools, progress=progress)
    say(folder)


@engine_app.command()
def path() -> None:
    """Print the folder with llama-server and llama-bench, building them first if need be."""
    build()


def run() -> None:
    for stream in (sys.stdin, sys.stdout):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # the terminal's encoding may lack a fact's letters
    try:
        app(prog_name="engraft")
    except (EngraftError, OSError) as error:
        remark(f"error: {error}")
        sys.exit(2 if isinstance(error, InputError) else 1)
