"""From an overlay file to its scores."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

from engraft.errors import InputError
from engraft.files import PathLike, make_folder
from engraft.formats.facts import read_probes
from engraft.formats.text import read_text
from engraft.loading.origin import model_for
from engraft.loading.sources import resolve_overlay
from engraft.measure.damage import NEUTRAL_TEXT, mentions, shift, windows
from engraft.measure.evaluation import Evaluation, Result, summarise
from engraft.measure.leakage import near_misses
from engraft.measure.recall import answer_probes
from engraft.measure.report import save_report
from engraft.overlay.format import load_overlay
from engraft.progress import Progress, silent
from engraft.routing.served import served_flips
from engraft.runtime.batch import Line
from engraft.runtime.context import Context
from engraft.runtime.devices import Hardware
from engraft.runtime.model import Model

Item = TypeVar("Item")

_NEAR_MISSES, _SUBJECTS = 100, 30  # at most


def evaluate(
    overlay: PathLike,
    model: PathLike | None = None,
    *,
    probes: PathLike | None = None,
    neutral: PathLike | None = None,
    report: PathLike | None = None,
    threads: int | None = None,
    gpu_layers: int | None = None,
    rpc: str | Sequence[str] = (),
    progress: Progress = silent,
) -> Evaluation:
    """Scores an overlay file in the engine, beside the base model.

    By default the model is the one it was written on, the probes are those it kept aside, and the neutral text is a
    short built-in one. `report` is a folder to save the result in, as report.json and report.html. `gpu_layers` and
    `rpc` are as for `write`.
    """
    hardware, path = Hardware.of(gpu_layers, rpc), resolve_overlay(overlay, progress)
    loaded = load_overlay(path)
    asked = list(loaded.probes) if probes is None else read_probes(probes, progress=progress)
    if not asked:
        raise InputError(f"{path} holds no probes. Give some with --probes.")
    text = neutral_text(neutral, progress)
    if report is not None:
        make_folder(Path(report))
    info, missed = model_for(loaded, path, model, progress), _spread(near_misses(asked, loaded.facts), _NEAR_MISSES)
    with Model(info.path, hardware=hardware, size=info.size) as engine:
        every = [*asked, *missed]
        replies = [answer_probes(engine, on, every, loaded.facts, threads, progress) for on in ([], [path])]
        named = mentions(engine, _spread(list(dict.fromkeys(fact.subject for fact in loaded.facts)), _SUBJECTS))
        damage = _damage(engine, path, windows(engine, text), named, threads, progress)
        damage["routing_flips"] = served_flips(engine, [path], named, threads) if info.experts else {}
    results = list(map(Result, every, *replies))
    evaluation = summarise(results[: len(asked)], results[len(asked) :], damage)

    if report is not None:
        save_report(evaluation.as_dict(), path.name, Path(report))
    return evaluation


def _spread(items: Sequence[Item], most: int) -> list[Item]:
    return list(items) if len(items) <= most else [items[i * len(items) // most] for i in range(most)]


def _damage(
    engine: Model, overlay: Path, neutral: list[Line], named: list[Line], threads: int | None, progress: Progress
) -> dict[str, Any]:
    with Context(engine, threads=threads) as base:
        with Context(engine, threads=threads, exact=True) as unrounded:
            rounding = shift(unrounded, base, neutral[:1], progress)
        with Context(engine, threads=threads) as changed:
            changed.set_overlays([overlay])
            moved = shift(base, changed, neutral, progress)
            return {
                "neutral_kl": moved.kl,
                "rounding_kl": rounding.kl,
                "subject_kl": shift(base, changed, named, progress).kl if named else None,
                "perplexity": moved.perplexity,
                "base_perplexity": moved.base_perplexity,
            }


def neutral_text(neutral: PathLike | None, progress: Progress) -> str:
    text = read_text(NEUTRAL_TEXT if neutral is None else Path(neutral), progress)
    if not text.strip():
        raise InputError(f"{neutral} is empty. Give a file of ordinary text.")
    return text
