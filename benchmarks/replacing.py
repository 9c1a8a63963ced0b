"""Edits CounterFact's first cases again, onto an overlay that holds them, and scores the new answer against the old.

Each gets the target of another case of its relation.
"""

import argparse
import json
import random
import tempfile
from pathlib import Path

import engraft
from benchmarks.editing import lasting
from benchmarks.suites.cases import read_cases
from engraft.llama.resolve import resolve_model
from engraft.progress import silent

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("cases", type=Path)
    parser.add_argument("overlay", type=Path)
    parser.add_argument("--first", type=int, default=100)
    given, rng = parser.parse_args(), random.Random(0)
    records, again = json.loads(given.cases.read_text(encoding="utf-8")), []
    edits = [record["requested_rewrite"] for record in records]
    for record, edit in zip(records[: given.first], edits, strict=False):
        others = [other for other in edits if other["target_new"] not in (edit["target_new"], edit["target_true"])]
        other = rng.choice([other for other in others if other["relation_id"] == edit["relation_id"]] or others)
        targets = {"target_true": edit["target_new"], "target_new": other["target_new"]}
        again.append(record | {"requested_rewrite": edit | targets})
    with tempfile.TemporaryDirectory() as folder:
        model, file = resolve_model(given.model), Path(folder) / "again.json"
        file.write_text(json.dumps(again))
        cases = read_cases(file, "counterfact", silent)
        after = engraft.write(file, model, Path(folder) / "out.ovl", onto=given.overlay).path
        print(json.dumps({"before": lasting(model, given.overlay, cases), "after": lasting(model, after, cases)}))
