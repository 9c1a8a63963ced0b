"""Writes a folder's facts into the stand-in's rows, and scores them in its engine. What is in WORK is used again."""

import argparse
import json
import time
from pathlib import Path
from typing import Any

import numpy as np

import engraft
from benchmarks.full_size import ROW_WIDTH
from benchmarks.peak import peak_megabytes
from benchmarks.quail.scores import recall_scores
from benchmarks.stand_in.building import use_own_engine, with_table
from engraft.formats.facts import read_probes
from engraft.loading.sources import resolve_model
from engraft.measure.damage import mentions, shift, windows
from engraft.model.info import read_model_info
from engraft.model.table import Table
from engraft.overlay.format import load_overlay
from engraft.progress import silent
from engraft.runtime.context import Context
from engraft.runtime.model import Model
from engraft.training.entries import RowEntries

Figures = dict[str, Any]


def damage(model: Model, table: Table, overlay: Path, text: str, most: int | None) -> Figures:
    """A window that reads no row has the base model's logits, so it is not run. Of the others, `most` are."""
    loaded = load_overlay(overlay)
    entries, lines = RowEntries(np.sort(loaded.rows), table), windows(model, text)
    reading = [len(set(entries.reads(line.tokens).positions)) for line in lines]
    changed = [line for line, count in zip(lines, reading, strict=True) if count]
    run = changed[:: -(-len(changed) // most) if most and changed else 1]
    tokens, of_changed = (sum(len(line.outputs) for line in some) for some in (lines, changed))
    with Context(model) as before, Context(model) as after:
        after.set_overlays([overlay])
        named = mentions(model, list(dict.fromkeys(fact.subject for fact in loaded.facts))[:30])
        return {
            "neutral_kl": shift(before, after, run, silent).kl * of_changed / tokens if run else 0.0,
            "windows": {"all": len(lines), "reading": len(changed), "run": len(run)},
            "tokens_reading": sum(reading) / tokens,
            "subject_kl": shift(before, after, named, silent).kl,
        }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.stand_in", description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with facts.jsonl, probes.jsonl and two-fact.jsonl")
    parser.add_argument("neutral", type=Path, help="ordinary text")
    parser.add_argument("work", type=Path)
    parser.add_argument("--model", default="hf:HuggingFaceTB/SmolLM2-135M-Instruct:Q8_0", help="a llama model")
    parser.add_argument("--name", default="rows", help="of the overlay and the results in WORK")
    parser.add_argument("--options", type=json.loads, default={}, help="arguments of engraft.write, in JSON")
    parser.add_argument("--windows", type=int, help="of the text to run at most; by default all that read a row")
    given = parser.parse_args()

    source, path = resolve_model(given.model), given.work / "model.gguf"
    overlay, results = given.work / f"{given.name}.ovl", given.work / f"{given.name}.json"
    use_own_engine(given.work / "cache")
    if not path.exists():
        with_table(source, path)
    figures: Figures = json.loads(results.read_text()) if results.exists() else {}
    if not overlay.exists():
        started = time.perf_counter()
        engraft.write(given.data / "facts.jsonl", path, overlay, **given.options)
        figures = {"options": given.options, "seconds": time.perf_counter() - started, "megabytes": peak_megabytes()}
        results.write_text(json.dumps(figures))

    loaded = load_overlay(overlay)
    size, rows, facts = overlay.stat().st_size, len(loaded.rows), len(loaded.facts)
    real = size - loaded.row_deltas.nbytes + rows * ROW_WIDTH * loaded.row_deltas.itemsize
    figures |= {"rows_a_fact": rows / facts, "bytes_a_fact": size / facts, "at_the_real_width": real / facts}
    probes = [*read_probes(given.data / "probes.jsonl"), *read_probes(given.data / "two-fact.jsonl")]
    with Model(path) as model:
        figures |= recall_scores(model, [overlay], probes, loaded.facts) | {"recipe": loaded.recipe}
        table = read_model_info(path).table
        assert table
        figures |= damage(model, table, overlay, given.neutral.read_text(encoding="utf-8"), given.windows)
    results.write_text(json.dumps(figures, indent=1) + "\n")
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
