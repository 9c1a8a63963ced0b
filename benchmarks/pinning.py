"""Trains the same facts on a model with experts under three kinds of routing, and scores each in the engine.

Such a model need have no table: the graft's steps are taken on keys before its second layer, where a table would enter.
"""

import argparse
import json
import time
from contextlib import nullcontext
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

from benchmarks.capacity import invented
from benchmarks.quail.scores import recall_scores
from engraft.api.write import train_and_save
from engraft.loading.session import Resources, Session
from engraft.loading.sources import resolve_model
from engraft.methods.graft.config import GraftConfig
from engraft.methods.graft.trainer import GraftTrainer
from engraft.model.info import layer_site
from engraft.overlay.algebra import restate
from engraft.overlay.overlay import Overlay
from engraft.progress import silent
from engraft.runtime.model import Model
from engraft.training.samples import SampleBatch

KINDS = ("free", "released", "pinned")


class AlwaysPinned(GraftTrainer):
    """No setting gives this, since a write always ends with free routing."""

    def step(self, drawn: SampleBatch, rng: np.random.Generator, pace: float = 1, pinned: bool = False) -> np.ndarray:
        return super().step(drawn, rng, pace, True)


def measure(model: Path, kind: str, count: int, epochs: int, overlay: Path) -> dict[str, Any]:
    (facts, probes), started = invented(count), time.perf_counter()
    config = GraftConfig("key", (layer_site(0),), max_epochs=epochs, pinned_epochs=int(kind == "released"))
    trainer = patch("engraft.methods.graft.method.GraftTrainer", AlwaysPinned) if kind == "pinned" else nullcontext()
    with trainer, Session(model, Resources.of(silent, None, None, (), None)) as session:
        held_out = train_and_save(restate(Overlay(session.origin(overlay)), facts), config, session, overlay, {})
    figures = {"routing": kind, "seconds": time.perf_counter() - started, "held_out": held_out.success}
    with Model(model) as loaded:
        return figures | {"probes": len(probes)} | recall_scores(loaded, [overlay], probes, facts)


def base(model: Path, count: int) -> dict[str, Any]:
    facts, probes = invented(count)
    with Model(model) as loaded:
        return {"routing": None} | recall_scores(loaded, [], probes, facts)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.pinning", description=__doc__)
    parser.add_argument("model")
    parser.add_argument("work", type=Path, help="a folder for the overlays")
    parser.add_argument("--facts", type=int, default=16)
    parser.add_argument("--epochs", type=int, default=3)
    given = parser.parse_args()
    given.work.mkdir(parents=True, exist_ok=True)
    print(json.dumps(base(resolve_model(given.model), given.facts)), flush=True)
    for kind in KINDS:
        figures = measure(resolve_model(given.model), kind, given.facts, given.epochs, given.work / f"{kind}.ovl")
        print(json.dumps(figures), flush=True)
