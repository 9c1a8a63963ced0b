"""Scores one model on one set, saves the replies in reports/data, and fills the tables of reports/knowledge.md."""

import argparse
import sys
from pathlib import Path

import engraft
from benchmarks.knowledge.scores import BASE, OVERLAY, PROMPT, SETS, Run
from benchmarks.knowledge.tables import fill_report, save_rows, tables
from engraft.cli.display import showing_progress
from engraft.errors import InputError
from engraft.loading.session import Resources, Session
from engraft.loading.sources import resolve_model


def named_overlay(typed: str) -> tuple[str, Path]:
    name, _, path = typed.rpartition("=")
    if not Path(path).is_file():
        raise argparse.ArgumentTypeError(f"there is no file {path}")
    if name in (BASE, PROMPT):
        raise argparse.ArgumentTypeError(f"{name!r} is the name of a built-in row")
    return name or OVERLAY, Path(path)


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.knowledge", description=__doc__)
    parser.add_argument("model", help="a GGUF file, or hf:owner/repo:quant")
    parser.add_argument("set", choices=("tuning", "tuning-2", "test"))
    parser.add_argument("work", type=Path, help="keeps the overlay and the replies, so that an interrupted run goes on")
    parser.add_argument("--name", help="the model's name in the tables; by default its file's")
    parser.add_argument(
        "--overlay",
        type=named_overlay,
        action="append",
        default=[],
        metavar="[ROW=]FILE",
        help="a ready overlay in place of writing one or, with a name, a further row; may be repeated",
    )
    parser.add_argument("--no-write", action="store_true", help="score only the base, the prompt and given overlays")
    parser.add_argument("--brief", action="store_true", help="score the conversations alone")
    parser.add_argument("--no-report", action="store_true", help="print the figures, and leave reports/ as it is")
    parser.add_argument("--threads", type=int)
    return parser.parse_args()


def main(given: argparse.Namespace) -> None:
    given.work.mkdir(parents=True, exist_ok=True)
    with showing_progress() as progress:
        path, overlays = resolve_model(given.model, progress), dict(given.overlay)
        stem = f"{given.set}-{path.stem}"
        if OVERLAY not in overlays and not given.no_write:
            overlays = {OVERLAY: given.work / f"{stem}.ovl"} | overlays
            if not overlays[OVERLAY].exists():
                facts = SETS / given.set / "facts.jsonl"
                engraft.write(facts, path, overlays[OVERLAY], threads=given.threads, progress=progress)
        with Session(path, Resources(progress, given.threads), trainable=False) as session:
            run = Run(session, SETS / given.set, given.work / stem, brief=given.brief)
            rows = {BASE: run.score(), PROMPT: run.score(paste=True)}
            rows |= {name: run.score(overlay) for name, overlay in overlays.items()}
    result = {"model": given.name or path.stem, "model_bytes": path.stat().st_size, "set": given.set, "rows": rows}
    print(tables([result]))
    if not given.no_report:
        reports = Path(__file__).parents[2] / "reports"
        save_rows(result, reports / "data" / f"knowledge-{stem}.json")
        fill_report(reports)


if __name__ == "__main__":
    try:
        main(arguments())
    except InputError as error:
        sys.exit(str(error))
