"""Writes a published suite's cases in sequential batches, and scores every edit on the final overlay.

The cost is that of the whole `engraft write` commands. After each batch the first cases are scored again, which shows
whether they last. With --keep, a run that was stopped goes on after its last whole batch.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

import engraft
from benchmarks.passes import pass_seconds
from benchmarks.suites.cases import Case, read_cases
from benchmarks.suites.evaluate import evaluate_suite
from benchmarks.suites.scores import forced_scores
from engraft.llama.context import Context
from engraft.llama.model import Model
from engraft.llama.resolve import resolve_model
from engraft.measure.damage import mentions, shift
from engraft.progress import silent

WATCHED = 50  # cases


def lasting(model: Path, overlay: Path, cases: list[Case]) -> dict[str, float]:
    edits = [replace(case, items=case.items | {"specificity": []}) for case in cases]
    with Model(model) as loaded, Context(loaded, sequences=16) as context:
        context.set_overlays([overlay])
        return {name: fmean(values) for name, values in forced_scores(context, edits, silent).items()}


def subject_divergence(model: Path, overlay: Path) -> float:
    with Model(model) as loaded, Context(loaded) as base, Context(loaded) as changed:
        changed.set_overlays([overlay])
        return shift(base, changed, mentions(loaded, engraft.inspect(overlay)["subjects"][:WATCHED]), silent).kl


def by_crowding(model: Path, overlay: Path, records: list[Any], cases: list[Case]) -> dict[str, Any]:
    """ZsRE's cases apart, by whether another one edits their subject too. Most of those contradict each other."""
    edits, groups = Counter(record.get("subject") for record in records), dict[str, list[Case]]()
    for record, case in zip(records, cases, strict=True):
        if "src" in record:
            groups.setdefault("edited once" if edits[record["subject"]] == 1 else "edited again", []).append(case)
    return {name: {"cases": len(group), **lasting(model, overlay, group)} for name, group in groups.items()}


def measure(given: argparse.Namespace, folder: Path) -> dict[str, Any]:
    model, overlay, log = resolve_model(given.model), folder / "out.ovl", folder / "batches.json"
    records = json.loads(given.cases.read_text(encoding="utf-8"))[given.skip :][: given.first]
    if given.true_answers:
        records = [{key: value for key, value in record.items() if key != "alt"} for record in records]
    (folder / "cases.json").write_text(json.dumps(records))
    cases = read_cases(folder / "cases.json", given.suite, silent)
    watched = cases[: min(WATCHED, given.batch)]
    batches = json.loads(log.read_text()) if log.exists() else []
    for start in range(len(batches) * given.batch, len(records), given.batch):
        (folder / "batch.json").write_text(json.dumps(records[start : start + given.batch]))
        command: list[Any] = ["write", folder / "batch.json", "-m", model, "-o", overlay, "--method", given.method]
        command += ["--onto", overlay] if start else ["--force"]
        a_pass, started = pass_seconds(model), time.perf_counter()
        subprocess.run([sys.executable, "-m", "engraft", *command], stdout=sys.stderr, check=True)
        seconds, facts = time.perf_counter() - started, engraft.inspect(overlay)["facts"]
        cost = {"seconds": seconds, "passes": seconds / min(a_pass, pass_seconds(model))}
        batches.append({"facts": facts, **cost, "first_cases": lasting(model, overlay, watched)})
        log.write_text(json.dumps(batches))
    facts = batches[-1]["facts"]
    return {
        "passes_an_edit": sum(batch["passes"] for batch in batches) / facts,
        "bytes_an_edit": overlay.stat().st_size / facts,
        "batches": batches,
        "subject_kl": subject_divergence(model, overlay),
        **by_crowding(model, overlay, records, cases),
        **evaluate_suite(overlay, given.suite, folder / "cases.json", model, generate=given.generate),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("suite")
    parser.add_argument("cases", type=Path)
    parser.add_argument("--skip", type=int, default=0)
    parser.add_argument("--first", type=int, default=500)
    parser.add_argument("--batch", type=int, default=100)
    parser.add_argument("--generate", type=int, default=100)
    parser.add_argument("--method", default="edit")
    parser.add_argument("--true-answers", action="store_true", help="edit ZsRE towards them, as the paper does")
    parser.add_argument("--keep", type=Path, help="a folder to leave the overlay in")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        (place := arguments.keep or Path(temporary)).mkdir(exist_ok=True)
        print(json.dumps(measure(arguments, place)))
