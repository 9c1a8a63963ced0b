"""From an overlay file to its scores."""

import json
from pathlib import Path

from engraft.errors import InputError
from engraft.facts.read import read_probes
from engraft.files import PathLike, make_folder, read_text, replacing
from engraft.measure.damage import NEUTRAL_TEXT, mean_divergence
from engraft.measure.evaluation import Evaluation, Result, summarise
from engraft.measure.recall import ask, prepare_question
from engraft.model.info import read_model_info
from engraft.obtain import resolve_model
from engraft.origin import find_model
from engraft.overlay.format import load_overlay
from engraft.progress import Progress, Update, silent
from engraft.runtime.build import build_engine
from engraft.runtime.chat import Prompter
from engraft.runtime.context import Context
from engraft.runtime.model import Model

_CELLS, _SEQUENCES = 2048, 16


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
    path = Path(overlay)
    loaded = load_overlay(path)
    asked = list(loaded.probes) if probes is None else read_probes(probes)
    if not asked:
        raise InputError(f"{path} holds no probes. Give some with --probes.")
    text = read_text(NEUTRAL_TEXT if neutral is None else Path(neutral))
    if not text.strip():
        raise InputError(f"{neutral} is empty. Give a file of ordinary text.")
    if report is not None:
        make_folder(Path(report))
    given = None if model is None else read_model_info(resolve_model(model, progress)).path
    build_engine(tools=False, progress=progress)

    with Model(given or find_model(loaded.origin, path, progress)) as engine:
        prompter = Prompter(engine)
        questions = [prepare_question(probe, prompter) for probe in asked]
        cells = max(_CELLS, *(len(question.prompt) + question.limit for question in questions))
        with (
            Context(engine, cells=cells, sequences=_SEQUENCES, threads=threads) as base,
            Context(engine, cells=cells, sequences=_SEQUENCES, threads=threads) as changed,
        ):
            for remark in changed.set_overlays([path]):
                progress(Update(None, note=remark))
            results = []
            for answered in zip(
                asked, ask(base, questions, loaded.facts), ask(changed, questions, loaded.facts), strict=True
            ):
                results.append(Result(*answered))
                progress(Update("Asking", len(results), len(asked)))
            evaluation = summarise(results, mean_divergence(base, changed, text, progress))

    if report is not None:
        with replacing(Path(report) / "report.json") as temporary:
            temporary.write_text(
                json.dumps(evaluation.as_dict(), indent=1, ensure_ascii=False) + "\n", encoding="utf-8"
            )
    return evaluation
