"""`engraft engine` and `engraft doctor`"""

from pathlib import Path
from typing import Annotated, Any

import typer

import engraft
from engraft.cli.display import say, say_json, say_table, with_progress
from engraft.cli.options import MODEL_HELP, AsJson, group, with_devices

app = group("Build and find the patched llama.cpp.")


@app.command()
def build(
    backend: Annotated[
        str | None, typer.Option(help="auto, cpu, vulkan, rocm, cuda or metal. It is remembered.")
    ] = None,
    source: Annotated[Path | None, typer.Option(help="A llama.cpp checkout to build from.")] = None,
    tools: Annotated[
        bool, typer.Option(help="Build llama-server and the other tools as well as the libraries.")
    ] = True,
    options: Annotated[
        list[str] | None,
        typer.Option("--define", "-D", help="A CMake option as NAME=VALUE. Repeat it for more; they are remembered."),
    ] = None,
) -> None:
    """Build the engine into the cache, unless it is there."""
    say(with_progress(engraft.build_engine, backend=backend, source=source, tools=tools, options=options or ()))


@app.command()
def path() -> None:
    """Print the folder with llama-server and llama-bench, building them first if need be."""
    build()


@with_devices
def doctor(
    model: Annotated[str | None, typer.Option("--model", "-m", help=MODEL_HELP)] = None,
    self_test: Annotated[
        bool, typer.Option("--self-test", help="Compare the devices' logits and gradient with the CPU's.")
    ] = False,
    as_json: AsJson = False,
    **devices: Any,
) -> None:
    """Show the devices and their memory, what of a model goes where, and how long a write should take."""
    found = with_progress(engraft.doctor, model, self_test=self_test, **devices)
    (say_json if as_json else _say_doctor)(found)
    if self_test and not as_json:
        _say_self_test(found)
    if self_test and not found["agrees"]:
        raise typer.Exit(1)


def _say_self_test(found: dict[str, Any]) -> None:
    """The block names no path and no RPC server's address."""
    test, model = found["self_test"], found["model"]
    ours, theirs = "The devices", "the CPU"
    if not model["gpu_layers"]:
        ours, theirs = "There is no device to test. The CPU kernels", "ggml's"
    say(f"\n{ours} agree with {theirs}." if found["agrees"] else f"\n{ours} disagree with {theirs}. {test['hint']}")
    rows = [(name, found[name]) for name in ("versions", "system", "backend", "threads", "integer_kernels")]
    for device in found["devices"]:
        description = "remote" if device["name"].startswith("RPC") else device["description"]
        rows.append((device["name"], f"{device['kind']}, {description}, {device['total'] / 1e9:.1f} GB"))
    rows += [*found["switches"].items(), ("model", "{architecture}, {quantisation}, {layers} layers".format(**model))]
    rows += [(name, model[name]) for name in ("gpu_layers", "cpu_experts")]
    for name, error in test["errors"].items():
        rows.append((name, "not finite" if error is None else f"off by {error:.1e}, limit {test['limits'][name]:.1e}"))
    say("For a bug report, paste this:\n\n```")
    say_table(("", ""), [*rows, ("agrees", found["agrees"])])
    say("```")


def _say_doctor(found: dict[str, Any]) -> None:
    kernels = "integer" if found["integer_kernels"] else "F32"
    say(f"The {found['backend']} engine is in {found['engine']}.")
    if found["backend"] == "cpu" != found["suitable_backend"]:
        say(f"This machine looks fit for {found['suitable_backend']}: run `engraft engine build --backend auto`.")
    if found["suitable_backend"] == "cpu" == found["backend"]:
        for backend, compiler in found["missing_compilers"].items():
            say(f"There is a GPU for {backend}: install {compiler}, and run `engraft engine build --backend auto`.")
    say(f"The CPU has {found['threads']} threads, {kernels} kernels and {found['free_memory'] / 1e9:.1f} GB free.")
    rows = [
        (d["name"], d["kind"], d["description"], f"{d['free'] / 1e9:.1f}", f"{d['total'] / 1e9:.1f}")
        for d in found["devices"]
    ]
    say_table(("device", "kind", "description", "free GB", "total GB"), rows)
    if any(device["kind"] == "integrated gpu" for device in found["devices"]):
        say("On an integrated GPU no weights are mapped: a model, less its table, must fit the machine's own memory.")
    if not (model := found["model"]):
        say("With --model, this also shows what of it goes where, and how long a write should take.")
        return
    say(f"{model['gpu_layers']} of the {model['layers']} layers of {model['name']} go onto other devices than the CPU.")
    if model["cpu_experts"]:
        say(f"The experts of these layers stay on the CPU: {', '.join(map(str, model['cpu_experts']))}.")
    if model["gpu_layers"]:
        on_devices, on_cpu = model["gpu_bytes"] / 1e9, model["cpu_bytes"] / 1e9
        say(f"That is {on_devices:.1f} GB on the devices, and {on_cpu:.1f} GB for the CPU, any table included.")
        lacking = ", ".join(f"{op} ({count})" for op, count in sorted(model["ops_on_cpu"].items()))
        say(f"Ops of a training step that run on the CPU: {lacking or 'none'}.")
    if write := found.get("write"):
        say(f"To train {write['facts']} facts with --method graft: {engraft.Forecast(**write)}")
        say("The time grows with the facts, and notes take seconds. `engraft write --dry-run` forecasts your own.")
