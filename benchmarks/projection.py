"""Projects a write on all 48 layers of Qwen3.8-Flash-Next, from `benchmarks.real_shapes` at one depth or two.

The tokens are those that would take as long as a whole write on the test model did, with its padding and checks.
"""

import argparse
import json
from pathlib import Path
from typing import Any

LAYERS = 48
RYZEN_PASS = 6 / 2048  # seconds on a Ryzen AI MAX+ 395, as ENGRAFT's author reports


def project(shallow: dict[str, Any], deep: dict[str, Any], facts: int, tokens: float) -> list[dict[str, Any]]:
    """Each further layer costs what one of the deeper slice's extra layers did. A lone slice is multiplied whole."""

    def whole(first: float, second: float) -> float:
        if shallow is deep:
            return float(first * LAYERS / deep["layers"])
        return float(first + (second - first) * (LAYERS - shallow["layers"]) / (deep["layers"] - shallow["layers"]))

    a_pass, rows = whole(1 / shallow["passes_a_second"], 1 / deep["passes_a_second"]), []
    shallow_steps = {(step["cells"], step["recompute"]): step for step in shallow["steps"]}
    for step in deep["steps"]:
        twin = shallow_steps[step["cells"], step["recompute"]]
        trained = whole(twin["seconds"], step["seconds"]) / step["cells"] / a_pass
        passes = trained * facts * tokens
        rows.append(
            {
                "cells": step["cells"],
                "recompute": step["recompute"],
                "activations_gb": round(whole(*(sum(s["activations_gb"].values()) for s in (twin, step))), 1),
                "passes_a_second": round(1 / a_pass, 1),
                "passes_a_token": round(trained, 2),
                "passes_a_fact": round(passes / facts),
                "minutes": round(passes * a_pass / 60, 1),
                "minutes_at_ryzens_pass": round(passes * RYZEN_PASS / 60),
            }
        )
    return rows


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("facts", type=int)
    parser.add_argument("slices", type=Path, help='JSON with real_shapes\' "slices", shallowest first, and a "write"')
    given = parser.parse_args()
    measured = json.loads(given.slices.read_text())
    slices, tokens = measured["slices"], measured["write"]["passes_a_fact"] / measured["write"]["passes_a_token"]
    print(json.dumps(project(slices[0], slices[-1], given.facts, tokens)))
