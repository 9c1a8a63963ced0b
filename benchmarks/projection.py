"""Projects a write on all 48 layers of Qwen3.8-Flash-Next, from `benchmarks.real_shapes` at one depth or two.

The text is counted as the graft would batch it, with the Qwen3.5 tokenizer and template in llama.cpp's source.
"""

import argparse
import json
import tarfile
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from benchmarks.random_gguf import Shapes, small_shapes, write_random_gguf
from engraft.api.facts import read_facts
from engraft.autodiff.gradient import Differentiator
from engraft.methods.graft.config import GraftConfig
from engraft.model.info import TABLE_SITE
from engraft.progress import silent
from engraft.runtime.batch import Line
from engraft.runtime.model import Model
from engraft.runtime.source import PIN, pinned_archive
from engraft.training.dataset import Dataset

LAYERS = 48
RYZEN_PASS = 6 / 2048  # seconds on a Ryzen AI MAX+ 395, as ENGRAFT's author reports
EPOCHS, GUARDS = GraftConfig.max_epochs, GraftConfig.near_misses + GraftConfig.asides

_WITH_NEAR_MISSES = 1.5  # validation tries half of its sentences with a stranger's name too


def qwen_worded_model(folder: Path, shapes: Shapes) -> Path:
    wanted = {"ggml-vocab-qwen35.gguf", "Qwen3.5-4B.jinja"}
    with tarfile.open(pinned_archive(silent)) as archive:
        for member in archive:
            name = Path(member.name).name
            if name in wanted and member.name.startswith(PIN["folder"]) and (file := archive.extractfile(member)):
                (folder / name).write_bytes(file.read())
    template = (folder / "Qwen3.5-4B.jinja").read_text()
    return write_random_gguf(folder / "worded.gguf", shapes, folder / "ggml-vocab-qwen35.gguf", template)


def count_text(model: Model, path: Path, cells: int) -> dict[str, int]:
    """The cells of an epoch's lessons and of the held-out sentences, with their padding."""
    facts, counts = read_facts(path), {}
    dataset = Dataset(facts, model, 0, {}, short=True)
    lessons = [lesson for fact in facts for lesson in dataset.lessons(fact, 0, GraftConfig.lessons)]
    for use, examples in (("train", lessons), ("stop", dataset.examples(facts, "stop"))):
        lines = [Line(e.tokens[:-1], (len(e.tokens) - 2,)) for e in examples]
        with Differentiator(model, "qwen4exp", [TABLE_SITE], cells=cells) as differentiator:
            counts[f"{use}_cells"] = sum(len(batch.tokens) for _, batch in differentiator.batches(lines))
        counts |= {f"{use}_sentences": len(lines), f"{use}_tokens": sum(len(line.tokens) for line in lines)}
    return {"facts": len(facts)} | counts


def project(shallow: dict[str, Any], deep: dict[str, Any], model: Model, facts: Path) -> list[dict[str, Any]]:
    """Each further layer costs what one of the deeper slice's extra layers did. A lone slice is multiplied whole."""

    def whole(first: float, second: float) -> float:
        if shallow is deep:
            return float(first * LAYERS / deep["layers"])
        return float(first + (second - first) * (LAYERS - shallow["layers"]) / (deep["layers"] - shallow["layers"]))

    a_pass, rows = whole(1 / shallow["passes_a_second"], 1 / deep["passes_a_second"]), []
    shallow_steps = {(step["cells"], step["recompute"]): step for step in shallow["steps"]}
    for step in deep["steps"]:
        twin, text = shallow_steps[step["cells"], step["recompute"]], count_text(model, facts, step["cells"])
        trained = whole(twin["seconds"], step["seconds"]) / step["cells"] / a_pass
        # Recording a guard and validation go forwards alone, which is taken as half a step.
        epoch = trained * (text["train_cells"] * (1 + 1.5 * GUARDS) + text["stop_cells"] * _WITH_NEAR_MISSES / 2)
        passes = EPOCHS * epoch
        rows.append(
            {
                "cells": step["cells"],
                "recompute": step["recompute"],
                "text": text,
                "activations_gb": round(whole(*(sum(s["activations_gb"].values()) for s in (twin, step))), 1),
                "passes_a_second": round(1 / a_pass, 1),
                "passes_a_token": round(trained, 2),
                "passes_a_fact": round(passes / text["facts"]),
                "minutes": round(passes * a_pass / 60, 1),
                "minutes_at_ryzens_pass": round(passes * RYZEN_PASS / 60),
                "minutes_an_epoch_at_ryzens_pass": round(epoch * RYZEN_PASS / 60, 1),
            }
        )
    return rows


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("facts", type=Path)
    parser.add_argument("slices", type=Path, help='JSON whose "slices" are results of real_shapes, shallowest first')
    given = parser.parse_args()
    slices = json.loads(given.slices.read_text())["slices"]
    with tempfile.TemporaryDirectory() as folder:
        small = replace(small_shapes("Q8_0"), vocabulary=Shapes.vocabulary)
        with Model(qwen_worded_model(Path(folder), small), trainable=True) as model:
            print(json.dumps({"epochs": EPOCHS, "projected": project(slices[0], slices[-1], model, given.facts)}))
