"""The engine's speed with an overlay of 100,000 keys against its speed with none, by turns, and the time to load it.

The keys share 5,000 slots, at the edit method's sites, and every sixteenth token of the text ends one.
"""

import argparse
import json
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import numpy as np

from engraft.llama.batch import Batch, Line, pack_shared
from engraft.llama.context import Context
from engraft.llama.info import read_model_info
from engraft.llama.model import Model
from engraft.llama.resolve import resolve_model
from engraft.methods.registry import default_config
from engraft.overlay.format import save_overlay
from engraft.overlay.origin import describe_origin
from engraft.overlay.overlay import Overlay

KEYS, SLOTS, PROMPT, DECODED = 100_000, 5_000, 128, 16


def seconds(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def run(context: Context, text: list[int]) -> tuple[float, float]:
    """The seconds for the prompt, and for a token after it."""
    context.clear()
    prompt = pack_shared([Line(tuple(text[:PROMPT]), (PROMPT - 1,))])
    singles = [Batch([text[at]], [at], [[0]], [0]) for at in range(PROMPT, PROMPT + DECODED)]
    return seconds(lambda: context.decode(prompt)), median(seconds(lambda b=b: context.decode(b)) for b in singles)  # type: ignore[misc]


def many_keys(path: Path, model: Model, overlay: Path) -> list[int]:
    """Save the overlay of random keys, and return a text that reads some."""
    info, rng = read_model_info(path), np.random.default_rng(0)
    text, grams = (
        rng.integers(10, info.vocabulary, PROMPT + DECODED).tolist(),
        rng.integers(10, info.vocabulary, (KEYS, 3)),
    )
    hit = [tuple(text[end - 3 : end]) for end in range(16, len(text), 16)]
    keys = {key: number % SLOTS for number, key in enumerate([*hit, *map(tuple, grams[len(hit) :].tolist())])}
    sites = default_config(info, "key", 0, "edit").sites
    deltas = {site: rng.standard_normal((SLOTS, info.site_width(site))).astype(np.float16) for site in sites}
    save_overlay(Overlay(describe_origin(path, info, model, overlay), keys, deltas), overlay)
    return list(text)


def measure(path: Path, overlay: Path, rounds: int) -> dict[str, float]:
    with Model(path) as model, Context(model) as first, Context(model) as second:
        text = many_keys(path, model, overlay)
        loads = [seconds(lambda: first.set_overlays([overlay])) / seconds(overlay.read_bytes) for _ in range(7)]
        ratios = []
        for number in range(rounds):
            if number % (rounds // 2) == 0:  # the two change places, since one's buffers may lie better
                base, changed = (second, first) if number else (first, second)
                base.set_overlays([])
                changed.set_overlays([overlay])
                run(base, text), run(changed, text)
            took = {context: run(context, text) for context in (base, changed)[:: 1 if number % 2 else -1]}
            ratios.append(np.divide(took[base], took[changed]))
    prompt, decoding = np.median(ratios, 0).round(3).tolist()
    megabytes = round(overlay.stat().st_size / 1e6, 1)
    return {"megabytes": megabytes, "prompt": prompt, "decoding": decoding, "load_to_read": round(median(loads), 2)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--rounds", type=int, default=40, help="an even number")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        print(json.dumps(measure(resolve_model(given.model), Path(folder) / "large.ovl", given.rounds)))
