"""The arguments and options that several commands share."""

import inspect
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from engraft.errors import InputError

SECONDS = {"": 1.0, "s": 1.0, "m": 60.0, "min": 60.0, "h": 3600.0}
BYTES = {"": 1.0, "b": 1.0} | {
    prefix + ending: base**power
    for power, prefix in enumerate("kmgt", 1)
    for ending, base in (("", 1e3), ("b", 1e3), ("ib", 1024.0))
}
MODEL_HELP = "A GGUF file, the first file of a split, or hf:owner/repo:quant."
OVERLAY_HELP = "An .ovl file, or hf:owner/repo."
WRITER_HELP = "An instruct model, or the address of an OpenAI-compatible server, as in http://host:port/v1#model."

FactsFile = Annotated[Path, typer.Argument(help="A facts file, a table, a document or a folder.", readable=False)]
OverlayArgument = Annotated[str, typer.Argument(help=OVERLAY_HELP)]
OverlayOption = Annotated[str, typer.Option("--overlay", help=OVERLAY_HELP)]
Model = Annotated[str, typer.Option("--model", "-m", help=MODEL_HELP)]
FoundModel = Annotated[str | None, typer.Option("--model", "-m", help=f"{MODEL_HELP} By default, the overlay's own.")]
Output = Annotated[Path, typer.Option("--output", "-o", help="The file to write.")]
Force = Annotated[bool, typer.Option("--force", help="Replace an output that exists.")]
Probes = Annotated[Path | None, typer.Option(help="By default, those that the overlay kept aside.")]
Threads = Annotated[int | None, typer.Option(min=1, max=512, help="By default, one for each core.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]

_DEVICES: dict[str, tuple[Any, object, Any]] = {  # each one's type, default and option
    "gpu_layers": (int | None, None, typer.Option(min=0, max=9999, help="By default, as many as fit.")),
    "rpc": (str, "", typer.Option(help="llama.cpp RPC servers to spread the model over: host:port,host:port.")),
    "n_cpu_moe": (int, 0, typer.Option("--n-cpu-moe", "-ncmoe", min=0, help="Keep N layers' experts on the CPU.")),
    "cpu_moe": (bool, False, typer.Option("--cpu-moe", "-cmoe", help="Keep all experts on the CPU.")),
    "override_tensor": (list[str] | None, None, typer.Option("--override-tensor", "-ot", help="Such as exps=CPU.")),
}


def with_devices(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command llama.cpp's options for threads and devices, which it gets in its last parameter, `**devices`."""
    options = {name: (Annotated[kind, option], default) for name, (kind, default, option) in _DEVICES.items()}
    *parameters, _ = inspect.signature(command).parameters.values()
    for name, (kind, default) in ({"threads": (Threads, None)} | options).items():
        parameters.append(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=kind))
    vars(command)["__signature__"] = inspect.Signature(parameters)
    return command


def amount(option: str, text: str | None, units: dict[str, float], example: str) -> float | None:
    """A number with one of these units after it, in any case."""
    if text is None:
        return None
    found = re.fullmatch(r"\s*(\d{1,15}\.?\d*|\.\d+)\s*([a-z]*)\s*", text.lower())
    if not found or found[2] not in units:
        raise InputError(f"{option} is {text!r}. Write it like {example}.")
    return float(found[1]) * units[found[2]]


def group(summary: str) -> typer.Typer:
    return typer.Typer(help=summary, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
