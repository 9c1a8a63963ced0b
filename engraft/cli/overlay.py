"""`engraft overlay ...`"""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

import engraft
from engraft.cli import results
from engraft.cli.display import remark, say, say_json, showing_progress
from engraft.cli.options import (
    MODEL_HELP,
    AsJson,
    Force,
    FoundModel,
    GpuLayers,
    Output,
    OverlayArgument,
    Probes,
    Rpc,
    Threads,
    group,
)

app = group("Combine, change, compare and share overlays.")


@app.command()
def facts(overlay: OverlayArgument, as_json: AsJson = False) -> None:
    """List an overlay's facts. With --json the list is a facts file."""
    with showing_progress() as progress:
        held = engraft.overlay_facts(overlay, progress=progress)
    results.say_facts(held, as_json)


@app.command()
def merge(
    overlays: Annotated[list[str], typer.Argument(help="Two or more.")],
    output: Output,
    model: FoundModel = None,
    prefer: Annotated[str | None, typer.Option(help="first or last: whose answer stays where two disagree.")] = None,
    force: Force = False,
    threads: Threads = None,
    as_json: AsJson = False,
) -> None:
    """Make one overlay of several."""
    with showing_progress() as progress:
        merged = engraft.merge_overlays(
            overlays, output, model, prefer=prefer, force=force, threads=threads, progress=progress
        )
    results.say_revised(merged, as_json)


@app.command()
def remove(
    overlay: OverlayArgument,
    ids: Annotated[list[str] | None, typer.Option("--fact", help="A fact's id. May be repeated.")] = None,
    subjects: Annotated[list[str] | None, typer.Option("--subject", help="All facts of this subject.")] = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="By default, the overlay itself.")] = None,
    model: FoundModel = None,
    force: Force = False,
    threads: Threads = None,
    as_json: AsJson = False,
) -> None:
    """Forget facts."""
    with showing_progress() as progress:
        rest = engraft.remove_facts(
            overlay,
            ids or (),
            model,
            subjects=subjects or (),
            output=output,
            force=force,
            threads=threads,
            progress=progress,
        )
    results.say_revised(rest, as_json)


@app.command()
def diff(old: OverlayArgument, new: OverlayArgument, as_json: AsJson = False) -> None:
    """Show how the facts and entries of two overlays differ."""
    with showing_progress() as progress:
        difference = engraft.diff_overlays(old, new, progress=progress)
    results.say_difference(difference, as_json)


@app.command()
def bake(
    overlay: OverlayArgument,
    output: Output,
    model: FoundModel = None,
    threads: Threads = None,
    gpu_layers: GpuLayers = None,
    rpc: Rpc = "",
    as_json: AsJson = False,
) -> None:
    """Save a copy of the model with the overlay in its table, which stock llama.cpp can run."""
    with showing_progress() as progress:
        baked = engraft.bake(overlay, output, model, threads=threads, gpu_layers=gpu_layers, rpc=rpc, progress=progress)
    if as_json:
        say_json(asdict(baked))
    else:
        results.say_baked(baked)


@app.command()
def export(overlay: OverlayArgument, output: Output, model: FoundModel = None, force: Force = False) -> None:
    """Save an overlay as .pleo or .safetensors, by the output's name."""
    with showing_progress() as progress:
        path = engraft.export_overlay(overlay, output, model, force=force, progress=progress)
    say(path)


@app.command("import")
def import_(
    file: Annotated[Path, typer.Argument(help="A .pleo, .plepatch or .safetensors file.", readable=False)],
    output: Output,
    model: Annotated[str | None, typer.Option("--model", "-m", help=f"For .pleo and .plepatch. {MODEL_HELP}")] = None,
    force: Force = False,
) -> None:
    """Make an overlay of another tool's file."""
    with showing_progress() as progress:
        path = engraft.import_overlay(file, output, model, force=force, progress=progress)
    say(path)


@app.command()
def strip(overlay: OverlayArgument, output: Output, force: Force = False) -> None:
    """Save a copy without the facts' text and probes."""
    with showing_progress() as progress:
        path = engraft.strip_overlay(overlay, output, force=force, progress=progress)
    remark("The text is gone, but anyone with the model can still ask the overlay for its facts.")
    say(path)


@app.command()
def push(
    overlay: OverlayArgument,
    repository: Annotated[str, typer.Argument(help="owner/name on the Hugging Face hub.")],
    model: FoundModel = None,
    public: Annotated[bool, typer.Option("--public", help="Let anyone download it.")] = False,
    strip: Annotated[bool, typer.Option("--strip", help="Leave out the facts' text and probes.")] = False,
    probes: Probes = None,
    threads: Threads = None,
) -> None:
    """Upload an overlay to the hub, with a card that gives its model, licence and scores."""
    with showing_progress() as progress:
        name = engraft.push_overlay(
            overlay, repository, model, public=public, strip=strip, probes=probes, threads=threads, progress=progress
        )
    say(name)
