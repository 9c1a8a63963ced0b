"""The `engraft` command. Each subcommand calls one public function and shows its result."""

import io
import sys
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

import typer

import engraft
from engraft.cli import engine as engine_commands
from engraft.cli import facts as facts_commands
from engraft.cli import memory as memory_commands
from engraft.cli import overlay as overlay_commands
from engraft.cli import results, scoring, talking
from engraft.cli.display import say, say_json, warn, with_progress
from engraft.cli.options import (
    BYTES,
    SECONDS,
    WRITER_HELP,
    AsJson,
    Force,
    FoundModel,
    Model,
    Output,
    amount,
    group,
    with_devices,
)
from engraft.errors import EngraftError, InputError

app = group("Write facts into a GGUF model's n-gram memory, as a small overlay for llama.cpp.")
app.add_typer(overlay_commands.app, name="overlay")
app.add_typer(facts_commands.app, name="facts")
app.add_typer(memory_commands.app, name="memory")
app.add_typer(model_app := group("Get models."), name="model")
app.add_typer(engine_commands.app, name="engine")

Sources = Annotated[list[Path], typer.Argument(help="Facts files, tables, documents or folders.", readable=False)]
Rewriter = Annotated[str | None, typer.Option(help=f"{WRITER_HELP} It adds wordings to train on.")]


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
    results.say_demo(with_progress(engraft.run_demo, folder), sys.argv[0])


@app.command()
@with_devices
def write(
    facts: Sources,
    model: Model,
    output: Output = Path("out.ovl"),
    method: Annotated[
        str | None, typer.Option(help="graft, notes or edit. By default graft if the model has a table, else notes.")
    ] = None,
    address: Annotated[
        str | None, typer.Option(help="Where trained vectors go: row or key. By default rows, if there is a table.")
    ] = None,
    seed: Annotated[int | None, typer.Option(help="Of training. By default 0, or that of --onto.")] = None,
    onto: Annotated[str | None, typer.Option(help="An overlay to add the facts to.")] = None,
    writer: Rewriter = None,
    effort: Annotated[str | None, typer.Option(help="quick, normal (the default) or thorough.")] = None,
    max_memory: Annotated[
        str | None, typer.Option(help="Such as 6G, beside the model. By default, what is free.")
    ] = None,
    max_time: Annotated[str | None, typer.Option(help="Such as 90s, 10m or 2h. The best by then is saved.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the expected time and memory, and stop.")] = False,
    force: Force = False,
    as_json: AsJson = False,
    **devices: Any,
) -> None:
    """Write facts or documents into an overlay."""
    memory, seconds = amount("--max-memory", max_memory, BYTES, "6G"), amount("--max-time", max_time, SECONDS, "10m")
    shared: dict[str, Any] = {"method": method, "address": address, "onto": onto, "writer": writer, "effort": effort}
    shared |= devices | {"max_memory": None if memory is None else int(memory)}
    if dry_run:
        expected = with_progress(engraft.forecast_write, facts, model, **shared)
        say_json(vars(expected)) if as_json else say(expected)
        return
    written = with_progress(engraft.write, facts, model, output, seed=seed, max_time=seconds, force=force, **shared)
    results.say_written(written, as_json)


@app.command()
@with_devices
def sync(
    facts: Sources,
    overlay: Annotated[str, typer.Option("--overlay", help="The .ovl file to change.")],
    model: FoundModel = None,
    method: Annotated[str | None, typer.Option(help="For an overlay that does not exist yet.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the changes, and stop.")] = False,
    writer: Rewriter = None,
    as_json: AsJson = False,
    **devices: Any,
) -> None:
    """Bring an overlay in line with edited facts files or documents."""
    revised = with_progress(
        engraft.sync, facts, overlay, model, method=method, dry_run=dry_run, writer=writer, **devices
    )
    results.say_revised(revised, as_json, dry_run=dry_run)


@app.command()
def frequency(
    texts: Annotated[list[Path], typer.Argument(help="Plain text or JSONL, as is or as .gz, .bz2 or .xz.")],
    model: Model,
) -> None:
    """Count the n-grams of general text, so that later writes keep clear of the common ones."""
    counted = with_progress(engraft.count_ngrams, texts, model)
    say(
        f"Counted {counted.ngrams:,} n-grams in {counted.tokens:,} tokens. Writes use them while {counted.path} exists."
    )


app.command()(engine_commands.doctor)
app.command("eval")(scoring.evaluate)


@app.command()
@with_devices
def inspect(
    file: Annotated[str, typer.Argument(help="A model or an overlay.")],
    text: Annotated[
        str | None, typer.Option(help="Show the notes that this text opens, and the vectors it reads.")
    ] = None,
    model: FoundModel = None,
    as_json: AsJson = False,
    **devices: Any,
) -> None:
    """Describe a model or an overlay."""
    if text is None:
        (say_json if as_json else results.say_description)(with_progress(engraft.inspect, file))
    else:
        (say_json if as_json else results.say_trace)(with_progress(engraft.trace_text, file, text, model, **devices))


app.command(context_settings=talking.PASSING_ON)(talking.serve)
app.command(context_settings=talking.PASSING_ON)(talking.chat)
app.command()(talking.ui)


@model_app.command()
def get(
    repository: Annotated[str, typer.Argument(help="owner/name on the Hugging Face hub, or a checkpoint's folder.")],
    output: Output,
    quant: str = "Q8_0",
) -> None:
    """Download a model, and convert it if it is not GGUF yet."""
    say(with_progress(engraft.get_model, repository, output, quant=quant))


def run() -> None:
    for stream in (sys.stdin, sys.stdout):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # the terminal's encoding may lack a fact's letters
    try:
        app(prog_name="engraft")
    except (EngraftError, OSError) as error:
        warn(f"error: {error}")
        sys.exit(2 if isinstance(error, InputError) else 1)
