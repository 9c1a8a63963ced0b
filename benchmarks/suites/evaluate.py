"""An overlay on the public editing benchmarks, and on tasks that it should leave alone."""

from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from benchmarks.suites.cases import read_cases
from benchmarks.suites.metrics import mean_interval
from benchmarks.suites.scores import ByCase, forced_scores, generated_scores
from benchmarks.suites.tasks import read_tasks, task_scores
from engraft.api.evaluate import neutral_text
from engraft.errors import InputError
from engraft.files import PathLike, make_folder
from engraft.llama.context import Context
from engraft.llama.resolve import resolve_overlay
from engraft.measure.damage import NotesFor, no_notes, notes_of, shift, windows
from engraft.measure.evaluation import save_report, share_interval
from engraft.overlay.format import load_overlay
from engraft.progress import Progress, silent
from engraft.session import Resources, Session

_CELLS, _SEQUENCES = 4096, 16
_ALWAYS = ("efficacy", "generalization", "specificity", "stops")


def evaluate_suite(
    overlay: PathLike,
    suite: str,
    cases: PathLike,
    model: PathLike | None = None,
    *,
    generate: int = 100,
    neutral: PathLike | None = None,
    report: PathLike | None = None,
    threads: int | None = None,
    progress: Progress = silent,
) -> dict[str, Any]:
    """Score an overlay on a published file of cases. `suite` is counterfact, zsre, mquake or easyedit.

    The measures that need the model to write are slow, and are taken on the first `generate` cases.
    """
    if generate < 0:
        raise InputError(f"Cannot generate for {generate} cases. Choose 0 or more.")
    read, text = read_cases(Path(cases), suite, progress), neutral_text(neutral, progress)

    def score(context: Context, notes: NotesFor) -> ByCase:
        forced = forced_scores(context, read, progress, notes)
        return forced | generated_scores(context, read[:generate], progress, notes)

    scores = _side_by_side(score, overlay, model, text, threads, progress)
    absent = {prefix + name: None for name in _ALWAYS for prefix in ("", "base_") if name not in scores}
    return _reported(
        {"suite": suite, "cases": len(read), "probes": scores["counts"]["exact"]} | scores | absent, overlay, report
    )


def evaluate_tasks(
    overlay: PathLike,
    tasks: PathLike,
    model: PathLike | None = None,
    *,
    labels: Sequence[str] = (),
    neutral: PathLike | None = None,
    report: PathLike | None = None,
    threads: int | None = None,
    progress: Progress = silent,
) -> dict[str, Any]:
    """Score accuracy on a multiple-choice or classification file.

    `labels` are the words for a classification's labels 0, 1 and so on.
    """
    read, text = read_tasks(Path(tasks), labels, progress), neutral_text(neutral, progress)

    def score(context: Context, notes: NotesFor) -> ByCase:
        return {"accuracy": task_scores(context, read, progress, notes)}

    return _reported(_side_by_side(score, overlay, model, text, threads, progress), overlay, report)


def _reported(scores: dict[str, Any], overlay: PathLike, folder: PathLike | None) -> dict[str, Any]:
    if folder is not None:
        make_folder(Path(folder))
        save_report(scores, Path(overlay).name, Path(folder))
    return scores


def _side_by_side(
    score: Callable[[Context, NotesFor], ByCase],
    overlay: PathLike,
    model: PathLike | None,
    neutral: str,
    threads: int | None,
    progress: Progress,
) -> dict[str, Any]:
    path = resolve_overlay(overlay, progress)
    with (
        Session.for_overlay(load_overlay(path), path, model, Resources(progress, threads), trainable=False) as session,
        Context(session.model, cells=_CELLS, sequences=_SEQUENCES, threads=threads) as base,
        Context(session.model, cells=_CELLS, sequences=_SEQUENCES, threads=threads) as changed,
    ):
        changed.set_overlays([path])
        notes = notes_of(session.model, path)
        ours = {name: values for name, values in score(changed, notes).items() if values}
        both = ours | {f"base_{name}": values for name, values in score(base, no_notes).items() if values}
        neutral_kl = shift(base, changed, windows(session.model, neutral), progress, notes).kl
    return {
        **{name: fmean(values) for name, values in both.items()},
        "neutral_kl": neutral_kl,
        "intervals": {n: (mean_interval if n.endswith("fluency") else share_interval)(v) for n, v in both.items()},
        "counts": {name: len(values) for name, values in ours.items()},
    }
