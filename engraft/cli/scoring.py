"""`engraft eval`"""

from pathlib import Path
from typing import Annotated, Any

import typer

import engraft
from engraft.cli.display import MOST_LISTED, count_facts, say, say_json, say_table, showing_progress, warn
from engraft.cli.options import (
    AsJson,
    CpuMoe,
    FoundModel,
    GpuLayers,
    NCpuMoe,
    OverlayOption,
    OverrideTensor,
    Probes,
    Rpc,
    Threads,
    overrides,
)
from engraft.errors import InputError

_NEUTRAL = "KL on neutral text, nats a token"
_COLUMNS = {"base_": "base", "": "overlay", "prompt_": "facts in prompt"}  # by the prefix of their keys


def evaluate(
    overlay: OverlayOption,
    model: FoundModel = None,
    probes: Probes = None,
    conversations: Annotated[Path | None, typer.Option(help="By default, made from the overlay's facts.")] = None,
    suite: Annotated[str | None, typer.Option(help="counterfact, zsre, mquake or easyedit, with --cases.")] = None,
    cases: Annotated[Path | None, typer.Option(help="The suite's file, as it was published.")] = None,
    generate: Annotated[int, typer.Option(min=0, help="For how many of the cases the model writes text.")] = 100,
    tasks: Annotated[Path | None, typer.Option(help="A multiple-choice or classification file.")] = None,
    labels: Annotated[str, typer.Option(help="The words for the tasks' labels 0, 1, ..., with commas between.")] = "",
    neutral: Annotated[Path | None, typer.Option(help="Ordinary text, to measure damage on.")] = None,
    report: Annotated[Path | None, typer.Option(help="A folder to save the result in.")] = None,
    min_exact: Annotated[float | None, typer.Option(min=0, max=1, help="Exit with 1 if exact is lower.")] = None,
    max_kl: Annotated[float | None, typer.Option(min=0, help="Exit with 1 if the neutral KL is higher.")] = None,
    threads: Threads = None,
    gpu_layers: GpuLayers = None,
    rpc: Rpc = "",
    n_cpu_moe: NCpuMoe = 0,
    cpu_moe: CpuMoe = False,
    override_tensor: OverrideTensor = None,
    as_json: AsJson = False,
) -> None:
    """Score an overlay beside the base model, alone and with the facts in its prompt."""
    if (suite is None) != (cases is None) or sum(given is not None for given in (probes, suite, tasks)) > 1:
        raise InputError("Give at most one of --probes, --tasks, and --suite with --cases.")
    if (suite or tasks) and conversations is not None:
        raise InputError("--conversations does not go with --suite or --tasks. Score them in a run of their own.")
    if tasks is not None and min_exact is not None:
        raise InputError("Tasks have no exact answers to count. Leave out --min-exact.")
    moved = overrides(n_cpu_moe, cpu_moe, override_tensor)
    if (suite or tasks) and (moved or rpc or gpu_layers is not None):
        raise InputError("--rpc, --gpu-layers and the other options for devices go with probes alone. Leave them out.")
    with showing_progress() as progress:
        shared: dict[str, Any] = {"neutral": neutral, "report": report, "threads": threads, "progress": progress}
        if suite is not None and cases is not None:
            scores = engraft.evaluate_suite(overlay, suite, cases, model, generate=generate, **shared)
        elif tasks is not None:
            words = [word.strip() for word in labels.split(",") if word.strip()]
            scores = engraft.evaluate_tasks(overlay, tasks, model, labels=words, **shared)
        else:
            shared |= {"probes": probes, "conversations": conversations, "gpu_layers": gpu_layers, "rpc": rpc}
            scores = engraft.evaluate(overlay, model, **shared, **moved).as_dict()
    if as_json:
        say_json(scores)
    else:
        (say_scores if "results" in scores else _say_intervals)(scores)
    missed = []
    if min_exact is not None and scores["exact"] is None:
        missed.append("No probe was asked, so --min-exact is not met. Give some with --probes.")
    elif min_exact is not None and not scores["exact"] >= min_exact:
        missed.append(f"exact is {scores['exact']:.4g}, under --min-exact {min_exact:g}.")
    if max_kl is not None and not scores["neutral_kl"] <= max_kl:
        missed.append(f"neutral_kl is {scores['neutral_kl']:.4g}, over --max-kl {max_kl:g}.")
    if missed:
        warn("\n".join(missed))
        raise typer.Exit(1)


def say_scores(scores: dict[str, Any]) -> None:
    names = {
        "exact": f"Exact answers, of {scores['probes']} probes",
        "completion_exact": "  in completions",
        "chat_exact": "  in chat",
        "several_exact": "  with several answers",
        "first_token": "First token ranks first",
        "stops": "Chat replies that stop",
        "leakage": "Near-miss names that get the answer",
    }
    rows = [(label, *_three(scores, name)) for name, label in names.items() if scores[name] is not None]
    divergences = {"neutral_kl": _NEUTRAL, "subject_kl": "  after a subject is named in passing"}
    rows += [(label, "", f"{scores[name]:.5f}", "") for name, label in divergences.items() if scores[name] is not None]
    say_table(("", *_COLUMNS.values()), rows)
    if scores["behaviour"]:
        say()
        say_table(("Good replies in conversation", *_COLUMNS.values(), "of"), _behaviour_rows(scores))
    say("\n" + "\n".join(f"The {name} were {source}." for name, source in scores["sources"].items()))
    if weak := [(id, fact) for id, fact in scores["by_fact"].items() if fact["exact"] < 0.5]:
        say(f"\n{count_facts(len(weak))} missed most probes{', among them' * (len(weak) > MOST_LISTED)}:")
        listed = [(f"  {id}", f"{fact['exact']:.2f}", ", ".join(fact["siblings"])) for id, fact in weak[:MOST_LISTED]]
        say_table(("  id", "exact", "gave the answer of"), listed)


def _behaviour_rows(scores: dict[str, Any]) -> list[tuple[object, ...]]:
    counts = scores["behaviour_counts"]
    rows = [(f"  {kind}", *_three(scores, "behaviour", kind), counts[kind]) for kind in scores["behaviour"]]
    rows.append(("Mean of the kinds", *_three(scores, "behaviour_mean"), sum(counts.values())))
    if scores["unwritten_answered"] is not None:
        label = "Unwritten, but given a written answer"
        rows.append((label, *_three(scores, "unwritten_answered"), counts["unwritten"]))
    return rows


def _three(scores: dict[str, Any], key: str, kind: str | None = None) -> list[str]:
    shares = [scores[prefix + key] if kind is None else scores[prefix + key].get(kind) for prefix in _COLUMNS]
    return ["-" if share is None else f"{share:.2f}" for share in shares]


def _say_intervals(scores: dict[str, Any]) -> None:
    def figure(name: str) -> str:
        return "{:.3f} ({:.3f} to {:.3f})".format(scores[name], *scores["intervals"][name])

    rows = [(name, figure(f"base_{name}"), figure(name), count) for name, count in scores["counts"].items()]
    say_table(
        ("with 95% intervals", "base", "overlay", "of"), [*rows, (_NEUTRAL, "", f"{scores['neutral_kl']:.5f}", "")]
    )
