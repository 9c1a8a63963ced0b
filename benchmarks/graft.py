"""Runs `engraft write` with its defaults, and gives its whole cost in passes and the overlay's scores."""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import engraft
from benchmarks.passes import pass_seconds
from engraft.loading.sources import resolve_model


def measure(arguments: argparse.Namespace, folder: Path) -> dict[str, object]:
    model, facts, probes = resolve_model(arguments.model), folder / "facts.jsonl", folder / "probes.jsonl"
    facts.write_bytes(b"".join(arguments.facts.read_bytes().splitlines(keepends=True)[: arguments.first]))
    ids = {fact.id for fact in engraft.read_facts(facts)}
    lines = arguments.probes.read_bytes().splitlines(keepends=True)
    probes.write_bytes(b"".join(line for line in lines if json.loads(line)["id"] in ids))

    overlay = folder / "out.ovl"
    command = [sys.executable, "-m", "engraft", "write", str(facts), "--model", str(model), "-o", str(overlay)]
    before, started = pass_seconds(model), time.perf_counter()
    subprocess.run(
        [*command, "--method", arguments.method, "--seed", str(arguments.seed), "--force"],
        stdout=sys.stderr,
        check=True,
    )
    seconds = time.perf_counter() - started
    a_pass = min(before, pass_seconds(model))  # the faster one, which makes the cost look worse

    scores = engraft.evaluate(overlay, model, probes=probes, neutral=arguments.neutral).as_dict()
    del scores["results"], scores["by_fact"]
    return {
        "facts": len(ids),
        "seconds": round(seconds),
        "passes_a_second": round(1 / a_pass, 1),
        "passes_a_fact": round(seconds / a_pass / len(ids)),
        "peak_megabytes": resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // 1024,
        "bytes_a_fact": overlay.stat().st_size // len(ids),
        "epochs": engraft.inspect(overlay)["recipe"].get("epochs"),
        **scores,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("facts", type=Path)
    parser.add_argument("probes", type=Path, help="each with the id of its fact")
    parser.add_argument("--first", type=int, help="use only this many facts")
    parser.add_argument("--method", default="graft")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--neutral", type=Path)
    parser.add_argument("--keep", type=Path, help="a folder to leave the overlay in")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        print(json.dumps(measure(given, given.keep or Path(temporary))))
