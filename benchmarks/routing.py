"""On a written overlay, compares the experts of pinned and released training with those that the engine serves."""

import argparse
import json
from pathlib import Path

import numpy as np

from engraft.augment.sentences import plain_reply
from engraft.autodiff.gradient import Differentiator
from engraft.autodiff.loss import Targets
from engraft.llama.batch import Line
from engraft.llama.chat import Prompter
from engraft.llama.info import read_model_info
from engraft.llama.model import Model
from engraft.llama.resolve import resolve_model
from engraft.overlay.format import load_overlay
from engraft.routing.choices import Choices, flipped
from engraft.routing.served import served_choices
from engraft.training.entries import KeyEntries
from engraft.training.examples import encode
from engraft.training.placement import Placement


def measure(model_path: Path, overlay_path: Path) -> dict[str, float]:
    """For each pair of runs, the share of (token, layer) pairs whose experts differ, over one sentence a fact."""
    info, overlay = read_model_info(model_path), load_overlay(overlay_path)
    entries = KeyEntries(overlay.keys)
    differences: dict[str, list[float]] = {}
    with (
        Model(model_path, trainable=True) as model,
        Model(model_path) as repacked,
        Differentiator(model, info.architecture, list(overlay.key_deltas), stock=True) as differentiator,
    ):
        for fact in overlay.facts:
            # The engine picks its kernels by the batch's size, so the line fills a batch and both runs get the same.
            tokens = (encode(fact, plain_reply(fact), Prompter(model)).tokens * 32)[:32]
            line = Line(tokens, tuple(range(32)))
            ((_, batch),) = differentiator.batches([line])
            deltas = Placement([entries.reads(tokens)], batch, entries.parts).deltas(overlay.key_deltas)
            targets = Targets.certain(tokens, np.ones(32), model.vocabulary_size)

            recorded = differentiator.forward(batch, {}).routing
            pinned = differentiator.step(batch, deltas, targets, recorded).routing
            released = differentiator.step(batch, deltas, targets).routing
            pairs: dict[str, tuple[Choices, Choices]] = {
                "pinned, against the recording": (pinned, recorded),
                "released, against the recording": (released, recorded),
                "released, against the engine in training's arithmetic": (
                    released,
                    served_choices(model, [overlay_path], [line], exact=True)[0],
                ),
                "released, against the engine's defaults": (
                    released,
                    served_choices(repacked, [overlay_path], [line])[0],
                ),
                "no overlay, against the engine's defaults": (recorded, served_choices(repacked, [], [line])[0]),
            }
            for name, pair in pairs.items():
                differences.setdefault(name, []).extend(flipped(*pair).values())
    return {name: float(np.mean(shares)) for name, shares in differences.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("overlay", type=Path, help="one with keys")
    arguments = parser.parse_args()
    print(json.dumps(measure(resolve_model(arguments.model), arguments.overlay), indent=1))
