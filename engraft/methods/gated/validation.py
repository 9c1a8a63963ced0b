"""Tries a finished overlay in the engine, on wordings that its gates were not fitted to."""

import tempfile
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from engraft.augment.prompts import Prompt, held_out_prompts
from engraft.facts.fact import Fact
from engraft.loading.session import Session
from engraft.methods.gated.entries import Subject
from engraft.methods.gated.recording import Recorder
from engraft.overlay.format import save_overlay
from engraft.overlay.overlay import Overlay
from engraft.progress import Update
from engraft.runtime.batch import Line, pack_shared
from engraft.runtime.context import Context
from engraft.training.validation import MISSPELT, UNHEARD, ValidationResult

_TOGETHER = 16  # lines
_OF_A_KIND, _FEW = 16, 4  # trials, where they judge the kind of conversation and not a fact
_RECALL = ("question", "completion")


@dataclass(frozen=True)
class _Trial:
    """The model should go on from `prompt` with `wanted`; in a task, it should not."""

    fact: Fact
    kind: str
    prompt: tuple[int, ...]
    wanted: tuple[int, ...]


def validate(
    overlay: Overlay,
    subjects: Sequence[Subject],
    recorder: Recorder,
    session: Session,
    ids: Collection[str] = (),
    *,
    quick: bool = False,
) -> ValidationResult:
    """Return how these subjects' facts fare, or those of them with these ids, by fact and by kind of conversation.

    A `quick` trial takes fewer conversations of the kinds that judge no fact.
    """
    trials = [trial for subject in subjects for trial in _trials(subject, recorder, chat=bool(overlay.gated.ending))]
    trials = _sampled([trial for trial in trials if not ids or trial.fact.id in ids], _FEW if quick else _OF_A_KIND)
    by_fact, by_kind, failures = (defaultdict[str, list](list) for _ in range(3))
    for trial, given in zip(trials, _likeliest(overlay, trials, session), strict=True):
        passed = (given == trial.wanted) != (trial.kind == "task")
        by_kind[trial.kind].append(passed)
        if trial.kind in _RECALL:
            by_fact[trial.fact.id].append(passed)
            astray = given[:-1] == trial.wanted[:-1] and len(given) > 1
            failures[trial.fact.id] += [MISSPELT if astray else UNHEARD] * (not passed)
    facts, kinds = ({name: fmean(own) for name, own in found.items()} for found in (by_fact, by_kind))
    return ValidationResult(facts, fmean(facts.values()) if facts else 1.0, 0.0, dict(failures), kinds)


def _trials(subject: Subject, recorder: Recorder, *, chat: bool) -> Iterator[_Trial]:
    for number, fact in enumerate(subject.facts):
        said = subject.said[fact]
        wanted = {"completion": said["value"], "yes-no": said.get("Yes")}
        prompts: dict[str, Prompt] = held_out_prompts(fact, chat=chat, english=subject.english)
        for turn, (kind, prompt) in enumerate(prompts.items()):
            if kind in _RECALL or (turn + number) % 2:  # half of the other kinds is enough to judge them
                yield _Trial(fact, kind, recorder.tokens(prompt), wanted.get(kind) or said["ask"])


def _sampled(trials: Sequence[_Trial], most: int) -> list[_Trial]:
    """Those that start alike come together, so that their start is computed once."""
    by_kind = defaultdict(list)
    for trial in trials:
        by_kind[trial.kind].append(trial)
    kept = (own if kind in _RECALL else own[:: -(-len(own) // most)] for kind, own in by_kind.items())
    return [trial for own in kept for trial in own]


def _likeliest(overlay: Overlay, trials: Sequence[_Trial], session: Session) -> Iterator[tuple[int, ...]]:
    """For each trial, the token that ranks first at each place of what is wanted."""
    lines = [
        Line(t.prompt + t.wanted[:-1], tuple(range(len(t.prompt) - 1, len(t.prompt + t.wanted) - 1))) for t in trials
    ]
    cells = _TOGETHER * max((len(line.tokens) for line in lines), default=1)
    together = 1 if session.model.is_recurrent or session.info.table else _TOGETHER
    with (
        tempfile.TemporaryDirectory() as folder,
        Context(session.model, cells=cells, sequences=together, threads=session.resources.threads) as context,
    ):
        save_overlay(overlay, path := Path(folder) / "trial.ovl")
        context.set_overlays([path])
        for start in range(0, len(lines), together):
            session.resources.progress(Update("Trying the facts", start, len(lines)))
            context.clear()
            best = context.decode(batch := pack_shared(lines[start : start + together])).argmax(1)
            yield from (tuple(best[rows].tolist()) for rows in batch.rows)
