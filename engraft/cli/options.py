"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

MODEL_HELP = "A GGUF file, the first file of a split, or hf:owner/repo:quant."
OVERLAY_HELP = "An .ovl file, or hf:owner/repo."
WRITER_HELP = "An instruct model, or the address of an OpenAI-compatible server, as in http://host:port/v1#model."

FactsFile = Annotated[Path, typer.Argument(help="JSON lines, a JSON array, CSV, TSV or XLSX.", readable=False)]
OverlayArgument = Annotated[str, typer.Argument(help=OVERLAY_HELP)]
OverlayOption = Annotated[str, typer.Option("--overlay", help=OVERLAY_HELP)]
FoundModel = Annotated[str | None, typer.Option("--model", "-m", help=f"{MODEL_HELP} By default, the overlay's own.")]
Output = Annotated[Path, typer.Option("--output", "-o", help="The file to write.")]
Force = Annotated[bool, typer.Option("--force", help="Replace an output that exists.")]
Probes = Annotated[Path | None, typer.Option(help="By default, those that the overlay kept aside.")]
Threads = Annotated[int | None, typer.Option(min=1, max=512, help="By default, one for each core.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def group(summary: str) -> typer.Typer:
    return typer.Typer(help=summary, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
