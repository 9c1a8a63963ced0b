"""Measures what is missing from the work folder, and puts the figures into the tables of reports/quail.md."""

import argparse
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.quail.parts import SMOL, Parts

parser = argparse.ArgumentParser(prog="python -m benchmarks.quail", description=__doc__)
parser.add_argument("data", type=Path, help="the folder with Quail's facts.jsonl, probes.jsonl and two-fact.jsonl")
parser.add_argument("neutral", type=Path, help="ordinary text")
parser.add_argument("work", type=Path)
parser.add_argument("--smol", default=f"hf:{SMOL}:Q8_0")
parser.add_argument("--only", nargs="*", help="these measurements alone; the report is then left as it is")
parser.add_argument("--as-measured", action="store_true", help="measure nothing more, and say so in the tables")
given = parser.parse_args()

given.work.mkdir(parents=True, exist_ok=True)
parts = Parts(given.data, given.neutral, given.work, given.smol)
for name in () if given.as_measured else given.only or parts.table():
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as own:  # so that each has its own peak memory
        print(name, own.submit(parts.run, name).result(), flush=True)
if not given.only:
    from benchmarks.quail.tables import fill_report

    fill_report(parts, Path(__file__).parents[2] / "reports" / "quail.md")
