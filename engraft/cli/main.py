"""The `engraft` command. Each subcommand calls one public function and shows its result."""

import os
import sys
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Annotated

import typer

import engraft
from engraft.cli import results
from engraft.cli.display import remark, say, say_json, say_table, showing_progress
from engraft.errors import EngraftError, InputError


def _group(summary: str) -> typer.Typer:
    return typer.Typer(help=summary, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)


app = _group("Write facts into a GGUF model's n-gram memory, as a small overlay for llama.cpp.")
app.add_typer(facts_app := _group("Work with facts files."), name="facts")
app.add_typer(model_app := _group("Get models."), name="model")
app.add_typer(engine_app := _group("Build and find the patched llama.cpp."), name="engine")

_MODEL_HELP = "A GGUF file, the first file of a split, or hf:owner/repo:quant."
_PASSING_ON = {"allow_extra_args": True, "ignore_unknown_options": True}

FactsFile = Annotated[Path, typer.Argument(help="One JSON object on each line.", readable=False)]
OverlayFile = Annotated[Path, typer.Option("--overlay", help="An .ovl file.", readable=False)]
FoundModel = Annotated[str | None, typer.Option("--model", help=f"{_MODEL_HELP} By default, the overlay's own.")]
Threads = Annotated[int | None, typer.Option(min=1, max=512, help="By default, one for each core.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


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
    model: Annotated[str, typer.Option("--model", "-m", help=_MODEL_HELP)],
    output: Annotated[Path, typer.Option("--output", "-o", help="The overlay to write.")] = Path("out.ovl"),
    method: Annotated[str, typer.Option(help="graft.")] = "graft",
    address: Annotated[str | None, typer.Option(help="row or key. By default rows, if the model has a table.")] = None,
    seed: int = 0,
    threads: Threads = None,
    force: Annotated[bool, typer.Option("--force", help="Replace an overlay that exists.")] = False,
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
            threads=threads,
            force=force,
            progress=progress,
        )
    results.say_written(written)


@app.command("eval")
def evaluate(
    overlay: OverlayFile,
    model: FoundModel = None,
    probes: Annotated[Path | None, typer.Option(help="By default, those that the overlay kept aside.")] = None,
    neutral: Annotated[Path | None, typer.Option(help="Ordinary text, to measure damage on.")] = None,
    report: Annotated[Path | None, typer.Option(help="A folder to save every reply in.")] = None,
    threads: Threads = None,
    as_json: AsJson = False,
) -> None:
    """Score an overlay in the engine, beside the base model."""
    with showing_progress() as progress:
        evaluation = engraft.evaluate(
            overlay, model, probes=probes, neutral=neutral, report=report, threads=threads, progress=progress
        )
    if as_json:
        say_json(evaluation.as_dict())
    else:
        results.say_evaluation(evaluation)


@app.command()
def inspect(file: Annotated[str, typer.Argument(help="A model or an overlay.")], as_json: AsJson = False) -> None:
    """Describe a model or an overlay."""
    with showing_progress() as progress:
        description = engraft.inspect(file, progress=progress)
    (say_json if as_json else results.say_description)(description)


@app.command(context_settings=_PASSING_ON)
def serve(context: typer.Context, overlay: OverlayFile, model: FoundModel = None) -> None:
    """Run llama-server with an overlay. Other options, such as --port, are passed on to it."""
    _become("llama-server", overlay, model, context.args)


@app.command(context_settings=_PASSING_ON)
def chat(context: typer.Context, overlay: OverlayFile, model: FoundModel = None) -> None:
    """Chat in the terminal, through llama-cli. Other options are passed on to it."""
    _become("llama-cli", overlay, model, context.args)


def _become(tool: str, overlay: Path, model: str | None, arguments: list[str]) -> None:
    """The tool takes this process's place, so that signals reach it and nothing is left behind."""
    from engraft.serving import tool_command

    with showing_progress() as progress:
        command = tool_command(tool, overlay, model, arguments, progress)
    os.execv(command[0], command)


@facts_app.command()
def check(facts: FactsFile, as_json: AsJson = False) -> None:
    """Show the facts as they are understood, or every line that is wrong."""
    understood = engraft.read_facts(facts)
    if as_json:
        say_json([asdict(fact) for fact in understood])
    else:
        rows = [(fact.id, fact.subject, results.cue(fact), fact.answer) for fact in understood]
        say_table(("id", "subject", "about", "answer"), rows)


@model_app.command()
def get(
    repository: Annotated[str, typer.Argument(help="owner/name on the Hugging Face hub, or a checkpoint's folder.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The GGUF file to write.")],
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
    try:
        app(prog_name="engraft")
    except (EngraftError, OSError) as error:
        remark(f"error: {error}")
        sys.exit(2 if isinstance(error, InputError) else 1)
