"""Scores an overlay on a published editing suite or on a file of tasks. docs/benchmarks.md defines the measures."""

import argparse
import sys
from pathlib import Path

from benchmarks.suites.evaluate import evaluate_suite, evaluate_tasks
from engraft.cli.display import say_json, say_table, warn, with_progress
from engraft.errors import EngraftError, InputError


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.suites", description=__doc__)
    parser.add_argument("--overlay", required=True)
    parser.add_argument("--model", "-m", help="by default, the overlay's own")
    kind = parser.add_mutually_exclusive_group(required=True)
    kind.add_argument("--suite", help="counterfact, zsre, mquake or easyedit, with --cases")
    kind.add_argument("--tasks", type=Path, help="a multiple-choice or classification file")
    parser.add_argument("--cases", type=Path, help="the suite's file, as it was published")
    parser.add_argument("--generate", type=int, default=100, help="for how many of the cases the model writes text")
    parser.add_argument("--labels", default="", help="the words for the tasks' labels 0, 1, ..., with commas between")
    parser.add_argument("--neutral", type=Path, help="ordinary text, to measure damage on")
    parser.add_argument("--report", type=Path, help="a folder to save the result in")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--json", action="store_true")
    given = parser.parse_args()
    if (given.suite is None) != (given.cases is None):
        parser.error("--suite and --cases go together")
    return given


def main(given: argparse.Namespace) -> None:
    shared = {name: vars(given)[name] for name in ("model", "neutral", "report", "threads")}
    if given.suite:
        scores = with_progress(
            evaluate_suite, given.overlay, given.suite, given.cases, generate=given.generate, **shared
        )
    else:
        labels = [word.strip() for word in given.labels.split(",") if word.strip()]
        scores = with_progress(evaluate_tasks, given.overlay, given.tasks, labels=labels, **shared)
    if given.json:
        return say_json(scores)

    def figure(name: str) -> str:
        return "{:.3f} ({:.3f} to {:.3f})".format(scores[name], *scores["intervals"][name])

    rows = [(name, figure(f"base_{name}"), figure(name), count) for name, count in scores["counts"].items()]
    rows.append(("KL on neutral text, nats a token", "", f"{scores['neutral_kl']:.5f}", ""))
    say_table(("with 95% intervals", "base", "overlay", "of"), rows)


if __name__ == "__main__":
    try:
        main(parse())
    except EngraftError as error:
        warn(f"error: {error}")
        sys.exit(2 if isinstance(error, InputError) else 1)
