"""From an overlay file to its scores."""

import json
from pathlib import Path
from typing import Any

from engraft.errors import InputError
from engraft.facts.read import read_probes
from engraft.files import PathLike, make_folder, replacing
from engraft.measure.damage import NEUTRAL_TEXT, mean_divergence
from engraft.measure.evaluation import Evaluation, Result, summarise
from engraft.measure.recall import answer_probes
from engraft.obtain import resolve_overlay
from engraft.origin import model_for
from engraft.overlay.format import load_overlay
from engraft.progress import Progress, silent
from engraft.runtime.context import Context
from engraft.runtime.model import Model
from engraft.text import read_text


def evaluate(
    overlay: PathLike,
    model: PathLike | None = None,
    *,
    probes: PathLike | None = None,
    neutral: PathLike | None = None,
    report: PathLike | None = None,
    threads: int | None = None,
    progress: Progress = silent,
) -> Evaluation:
    """Scores an overlay file in the engine, beside the base model.

    By default the model is the one it was written on, the probes are those it kept aside, and the neutral text is a
    short built-in one. `report` is a folder to save the result in, as report.json.
    """
    path = resolve_overlay(overlay, progress)
    loaded = load_overlay(path)
    asked = list(loaded.probes) if probes is None else read_probes(probes, progress=progress)
    if not asked:
        raise InputError(f"{path} holds no probes. Give some with --probes.")
    text = neutral_text(neutral, progress)
    if report is not None:
        make_folder(Path(report))
    with Model(model_for(loaded, path, model, progress).path) as engine:
        replies = [answer_probes(engine, on, asked, loaded.facts, threads, progress) for on in ([], [path])]
        with Context(engine, threads=threads) as base, Context(engine, threads=threads) as changed:
            changed.set_overlays([path])
            neutral_kl = mean_divergence(base, changed, text, progress)
    evaluation = summarise(list(map(Result, asked, *replies)), neutral_kl)

    if report is not None:
        save_report(evaluation.as_dict(), Path(report))
    return evaluation


def neutral_text(neutral: PathLike | None, progress: Progress) -> str:
    text = read_text(NEUTRAL_TEXT if neutral is None else Path(neutral), progress)
    if not text.strip():
        raise InputError(f"{neutral} is empty. Give a file of ordinary text.")
    return text


def save_report(scores: dict[str, Any], folder: Path) -> None:
    with replacing(folder / "report.json") as temporary:
        temporary.write_text(json.dumps(scores, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")
