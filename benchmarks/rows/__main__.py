"""Writes a folder's facts.jsonl with `engraft write` and with other recipes in the same time, and scores them all.

The folder has probes.jsonl too, and may have two-fact.jsonl and known.jsonl. Finished parts are kept in WORK, so an
interrupted run goes on.
"""

import argparse
import json
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import engraft
from benchmarks.passes import pass_seconds
from benchmarks.rows import published, scores
from engraft.formats.conversations import read_conversations
from engraft.formats.facts import read_probes
from engraft.overlay.format import load_overlay
from engraft.session import Resources, Session

OURS = "engraft write"


def ladder(our_rows: Sequence[int]) -> dict[str, published.Recipe]:
    """Return the published recipe, and then recipes that each change one more thing."""
    changes: dict[str, dict[str, Any]] = {
        "published": {},
        "no anchor": {"anchor": 0.0},
        "measured step": {"measured": True, "rate": 1.0},
        "small batches": {"step_tokens": 256},
        "our rows": {"rows": our_rows},
        "no KL": {"kl_weight": 0.0},
        "no weights": {"fact_weights": False},
    }
    recipe = published.Recipe()
    return {name: (recipe := replace(recipe, **change)) for name, change in changes.items()}


def kept(path: Path, measure: Callable[[], Any]) -> Any:
    if not path.exists():
        path.write_text(json.dumps(measure(), indent=1, ensure_ascii=False), encoding="utf-8")
    return json.loads(path.read_text(encoding="utf-8"))


def write_ours(facts: Path, model: Path, output: Path, effort: str) -> dict[str, Any]:
    before, started = pass_seconds(model), time.perf_counter()
    written = engraft.write(facts, model, output, effort=effort, force=True)
    seconds = time.perf_counter() - started
    passes = seconds / ((before + pass_seconds(model)) / 2) / len(written.facts)
    return {"seconds": round(seconds), "passes a fact": round(passes), "check": written.held_out_success}


def main(given: argparse.Namespace) -> dict[str, dict[str, Any]]:
    data, work, model = given.data, given.work, given.model
    work.mkdir(parents=True, exist_ok=True)
    overlays, facts = {OURS: work / f"{OURS}.ovl"}, engraft.read_facts(data / "facts.jsonl")
    found = {
        OURS: kept(
            work / f"{OURS}.json", partial(write_ours, data / "facts.jsonl", model, overlays[OURS], given.effort)
        )
    }
    probes = [p for name in ("probes", "two-fact") for path in data.glob(f"{name}.jsonl") for p in read_probes(path)]
    known = [talk for path in data.glob("known.jsonl") for talk in read_conversations(path)]
    with Session(model, Resources()) as session:
        for name, recipe in list(ladder(load_overlay(overlays[OURS]).rows).items())[: given.others]:
            overlays[name] = work / f"{name}.ovl"
            train = partial(published.write, facts, session, overlays[name], recipe, found[OURS]["seconds"])
            found[name] = {"steps": kept(work / f"{name}.json", train)}
        for name, path in overlays.items():
            found[name]["rows a fact"] = round(len(load_overlay(path).rows) / len(facts))
            if given.neutral:
                text = given.neutral.read_text(encoding="utf-8")
                found[name] |= kept(work / f"{name} KL.json", partial(scores.neutral_kl, path, text, session))
        columns = scores.recall(overlays, facts, probes, known, session)
        asked = {name: kept(work / f"{name} replies.json", score) for name, score in columns}
    return {name: {k: v for k, v in own.items() if k != "replies"} | found.get(name, {}) for name, own in asked.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.rows", description=__doc__)
    for name in ("model", "data", "work"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--effort", default="normal")
    parser.add_argument("--neutral", type=Path, help="ordinary text, for the KL")
    parser.add_argument("--others", type=int, default=0, help="1 adds the published recipe, and 7 each change to it")
    for name, own in main(parser.parse_args()).items():
        print(f"{name}: {json.dumps({key: value for key, value in own.items() if value is not None})}")
