"""`engraft eval`"""

from pathlib import Path
from typing import Annotated, Any

import typer

import engraft
from engraft.cli.display import MOST_LISTED, count_facts, say, say_json, say_table, warn, with_progress
from engraft.cli.options import AsJson, FoundModel, OverlayOption, Probes, with_devices

_COLUMNS = {"base_": "base", "": "overlay", "prompt_": "facts in prompt"}  # by the prefix of their keys


@with_devices
def evaluate(
    overlay: OverlayOption,
    model: FoundModel = None,
    probes: Probes = None,
    conversations: Annotated[
        Path | None, typer.Option(help="A file, or none. By default, made from the facts.")
    ] = None,
    neutral: Annotated[Path | None, typer.Option(help="Ordinary text, to measure damage on.")] = None,
    report: Annotated[Path | None, typer.Option(help="A folder to save the result in.")] = None,
    min_exact: Annotated[float | None, typer.Option(min=0, max=1, help="Exit with 1 if exact is lower.")] = None,
    max_kl: Annotated[float | None, typer.Option(min=0, help="Exit with 1 if the neutral KL is higher.")] = None,
    as_json: AsJson = False,
    **devices: Any,
) -> None:
    """Score an overlay beside the base model, alone and with the facts in its prompt."""
    files: dict[str, Any] = {"probes": probes, "conversations": conversations, "neutral": neutral, "report": report}
    scores = with_progress(engraft.evaluate, overlay, model, **files | devices).as_dict()
    (say_json if as_json else say_scores)(scores)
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
    divergences = {
        "neutral_kl": "KL on neutral text, nats a token",
        "subject_kl": "  after a subject is named in passing",
    }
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
