"""Times llama-server with ten open notes against the same notes pasted, and against no notes, by turns.

Every request has a system prompt that starts differently, as one with the time in it does.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any

import engraft
from benchmarks.notes.crowd import crowd
from engraft.llama.server import Server, llama_server

SUBJECT, GENERATED = "Halvard Depot", 24
FACTS = [
    engraft.Fact(str(i), SUBJECT, str(400 + i), statement=f"{SUBJECT} keeps its {thing} on shelf {400 + i}.")
    for i, thing in enumerate(
        ("ropes", "nails", "lamps", "tiles", "hoses", "drills", "ladders", "pumps", "saws", "tarps")
    )
]


def _ask(server: Server, system: str, question: str, tokens: int, **options: Any) -> tuple[float, Any]:
    messages = [{"role": "system", "content": system}, {"role": "user", "content": question}]
    body = {"messages": messages, "max_tokens": tokens, "ignore_eos": True, "temperature": 0, **options}
    started = time.perf_counter()
    reply = server.post("/v1/chat/completions", body)
    return time.perf_counter() - started, reply


def measure(model: Path, rounds: int, folder: Path) -> dict[str, float]:
    """Return medians of ratios. The first round fills the caches, and is given apart."""
    thousand, started = crowd(FACTS, 1_000), time.perf_counter()
    engraft.write(thousand, model, folder / "thousand.ovl", method="notes")
    found = {"seconds_to_write_1000": time.perf_counter() - started}
    engraft.write(crowd(FACTS, 10_000), model, overlay := folder / "notes.ovl", method="notes")
    pasted, off = "\n".join(fact.statement or "" for fact in FACTS), {"engram_overlays": list[int]()}
    sooner, generating = [], []
    with llama_server(model, [overlay], arguments=["--ctx-size", "4096"]) as server:
        _ask(server, "Warm up.", "Hello", 1)
        for number in range(rounds + 1):
            system, question = f"{number} minutes have passed.", f"Describe {SUBJECT} in {number + 2} words."
            with_notes, reply = _ask(server, system, question, 1)
            assert len(reply["engram_notes"]) == len(FACTS)
            sooner.append(_ask(server, f"{system}\n\n{pasted}", question, 1, **off)[0] / with_notes)
            sides = [("notes", system, {}), ("base", system, off), ("pasted", f"{system}\n\n{pasted}", off)]
            speeds = {
                name: _ask(server, prompt, question, GENERATED, **options)[1]["timings"]["predicted_per_second"]
                for name, prompt, options in sides[:: 1 if number % 2 else -1]
            }
            generating.append((speeds["notes"] / speeds["base"], speeds["notes"] / speeds["pasted"]))
    to_base, to_pasted = map(median, zip(*generating, strict=True))
    found |= {"first_token_cold": sooner[0], "first_token": median(sooner[1:])}
    found |= {"generation_to_base": to_base, "generation_to_pasted": to_pasted}
    return {name: round(ratio, 3) for name, ratio in found.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.notes.speed", description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--rounds", type=int, default=10)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        print(json.dumps(measure(given.model, given.rounds, Path(temporary))))
