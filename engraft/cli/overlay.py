"""`engraft overlay ...`"""

from pathlib import Path
from typing import Annotated, Any

import typer

import engraft
from engraft.cli import results
from engraft.cli.display import count_facts, say, say_json, warn, with_progress
from engraft.cli.options import (
    MODEL_HELP,
    AsJson,
    Force,
    FoundModel,
    Output,
    OverlayArgument,
    Probes,
    group,
    with_devices,
)

app = group("Combine, change, compare and share overlays.")


@app.command()
def facts(overlay: OverlayArgument, as_json: AsJson = False) -> None:
    """List an overlay's facts. With --json the list is a facts file."""
    results.say_facts(with_progress(engraft.overlay_facts, overlay), as_json)


@app.command()
@with_devices
def merge(
    overlays: Annotated[list[str], typer.Argument(help="Two or more.")],
    output: Output,
    model: FoundModel = None,
    prefer: Annotated[str | None, typer.Option(help="first or last: whose answer stays where two disagree.")] = None,
    force: Force = False,
    as_json: AsJson = False,
    **devices: Any,
) -> None:
    """Make one overlay of several."""
    merged = with_progress(engraft.merge_overlays, overlays, output, model, prefer=prefer, force=force, **devices)
    results.say_revised(merged, as_json)


@app.command()
@with_devices
def remove(
    overlay: OverlayArgument,
    ids: Annotated[list[str] | None, typer.Option("--fact", help="A fact's id. May be repeated.")] = None,
    subjects: Annotated[
        list[str] | None, typer.Option("--subject", help="All facts of this subject or document.")
    ] = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="By default, the overlay itself.")] = None,
    model: FoundModel = None,
    force: Force = False,
    as_json: AsJson = False,
    **devices: Any,
) -> None:
    """Forget facts."""
    rest = with_progress(
        engraft.remove_facts, overlay, ids or (), model, subjects=subjects or (), output=output, force=force, **devices
    )
    results.say_revised(rest, as_json)


@app.command()
def diff(old: OverlayArgument, new: OverlayArgument, as_json: AsJson = False) -> None:
    """Show how the facts and entries of two overlays differ."""
    results.say_difference(with_progress(engraft.diff_overlays, old, new), as_json)


@app.command()
@with_devices
def bake(
    overlay: OverlayArgument, output: Output, model: FoundModel = None, as_json: AsJson = False, **devices: Any
) -> None:
    """Save a copy of the model with the overlay in its table, which stock llama.cpp can run."""
    baked = with_progress(engraft.bake, overlay, output, model, **devices)
    say_json(vars(baked)) if as_json else results.say_baked(baked)


@app.command()
def export(overlay: OverlayArgument, output: Output, model: FoundModel = None, force: Force = False) -> None:
    """Save an overlay as .pleo or .safetensors, by the output's name."""
    say(with_progress(engraft.export_overlay, overlay, output, model, force=force))


@app.command("import")
def import_(
    file: Annotated[Path, typer.Argument(help="A .pleo, .plepatch or .safetensors file.", readable=False)],
    output: Output,
    model: Annotated[str | None, typer.Option("--model", "-m", help=f"For .pleo and .plepatch. {MODEL_HELP}")] = None,
    force: Force = False,
) -> None:
    """Make an overlay of another tool's file."""
    say(with_progress(engraft.import_overlay, file, output, model, force=force))


@app.command()
def upgrade(overlay: OverlayArgument, model: FoundModel = None) -> None:
    """Turn an older overlay's gated entries into notes, in place."""
    if with_progress(engraft.upgrade_overlay, overlay, model):
        say(f"Upgraded {overlay}. It holds {count_facts(len(engraft.overlay_facts(overlay)))}.")
    else:
        say(f"{overlay} needs no upgrade.")


@app.command()
def strip(overlay: OverlayArgument, output: Output, force: Force = False) -> None:
    """Save a copy without the facts' text and probes."""
    path = with_progress(engraft.strip_overlay, overlay, output, force=force)
    warn("The text is gone, but anyone with the model can still ask the overlay for its facts.")
    say(path)


@app.command()
@with_devices
def push(
    overlay: OverlayArgument,
    repository: Annotated[str, typer.Argument(help="owner/name on the Hugging Face hub.")],
    model: FoundModel = None,
    public: Annotated[bool, typer.Option("--public", help="Let anyone download it.")] = False,
    strip: Annotated[bool, typer.Option("--strip", help="Leave out the facts' text and probes.")] = False,
    probes: Probes = None,
    **devices: Any,
) -> None:
    """Upload an overlay to the hub, with a card that gives its model, licence and scores."""
    name = with_progress(
        engraft.push_overlay, overlay, repository, model, public=public, strip=strip, probes=probes, **devices
    )
    say(name)
