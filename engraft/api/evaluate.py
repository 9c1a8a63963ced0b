"""From an overlay file to its scores."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

from engraft.errors import InputError
from engraft.facts.fact import Fact
from engraft.files import PathLike, make_folder
from engraft.formats.conversations import KINDS, Conversation, read_conversations
from engraft.formats.facts import read_probes
from engraft.formats.text import read_text
from engraft.loading.session import Resources, Session
from engraft.loading.sources import resolve_overlay
from engraft.measure.behaviour import score_conversations
from engraft.measure.damage import NEUTRAL_TEXT, mentions, shift, windows
from engraft.measure.evaluation import Evaluation, Result, behaviour_scores, summarise
from engraft.measure.generated import generate_conversations
from engraft.measure.leakage import near_misses
from engraft.measure.recall import answer_probes
from engraft.measure.report import save_report
from engraft.overlay.format import load_overlay
from engraft.progress import Progress, silent
from engraft.routing.served import served_flips
from engraft.runtime.batch import Line
from engraft.runtime.context import Context

Item = TypeVar("Item")

_NEAR_MISSES, _SUBJECTS = 100, 30  # at most
_OWN_PROBES = "kept aside when the overlay was written; they share the facts' words, so a stranger's would be harder"
_GENERATED = "made from the overlay's facts, in built-in English wordings that training never uses"


def evaluate(
    overlay: PathLike,
    model: PathLike | None = None,
    *,
    probes: PathLike | None = None,
    conversations: PathLike | None = None,
    neutral: PathLike | None = None,
    report: PathLike | None = None,
    threads: int | None = None,
    gpu_layers: int | None = None,
    rpc: str | Sequence[str] = (),
    progress: Progress = silent,
) -> Evaluation:
    """Scores an overlay file in the engine, beside the base model.

    By default the model is the one it was written on, the probes are those it kept aside, the conversations are made
    from its facts, and the neutral text is a short built-in one. `report` is a folder to save the result in, as
    report.json and report.html. `gpu_layers` and `rpc` are as for `write`.

    Raises InputError if a file is bad, if there is nothing to ask, or if `conversations` are given for a model with no
    chat template.
    """
    resources, path = Resources.of(progress, threads, gpu_layers, rpc), resolve_overlay(overlay, progress)
    loaded = load_overlay(path)
    asked = list(loaded.probes) if probes is None else read_probes(probes, progress=progress)
    given = None if conversations is None else read_conversations(conversations, progress=progress)
    if not asked and not given:
        raise InputError(f"{path} holds no probes. Give some with --probes, or give --conversations.")
    text = neutral_text(neutral, progress)
    if report is not None:
        make_folder(Path(report))
    missed = _spread(near_misses(asked, loaded.facts), _NEAR_MISSES)
    with Session.for_overlay(loaded, path, model, resources, trainable=False) as session:
        engine, talks = session.model, _conversations(given, loaded.facts, session)
        every = [*asked, *missed]
        replies = [answer_probes(engine, on, every, loaded.facts, threads, progress) for on in ([], [path])]
        behaviours = [
            score_conversations(engine, on, talks, loaded.facts, threads=threads, progress=progress)
            for on in ([], [path])
        ]
        named = mentions(engine, _spread(list(dict.fromkeys(fact.subject for fact in loaded.facts)), _SUBJECTS))
        damage = _damage(session, path, windows(engine, text), named)
        damage["routing_flips"] = served_flips(engine, [path], named, threads) if session.info.experts else {}
    results = list(map(Result, every, *replies))
    sources = {"probes": _source(probes, _OWN_PROBES)} if asked else {}
    sources |= {"conversations": _source(conversations, _GENERATED)} if talks else {}
    others = damage | behaviour_scores(talks, *behaviours) | {"sources": sources}
    evaluation = summarise(results[: len(asked)], results[len(asked) :], others)

    if report is not None:
        save_report(evaluation.as_dict(), path.name, Path(report))
    return evaluation


def _source(file: PathLike | None, default: str) -> str:
    return default if file is None else f"read from {Path(file).name}"


def _conversations(given: list[Conversation] | None, facts: Sequence[Fact], session: Session) -> list[Conversation]:
    """The conversations to hold, with a remark on whatever cannot be scored."""
    chosen, note = given or [], None
    if not session.info.has_chat_template:
        if given:
            raise InputError("This model has no chat template. Leave out --conversations, or use an instruct model.")
        note = "This model has no chat template, so no conversation is scored."
    elif not facts and given:
        note = "The overlay does not hold its facts' text, so answers that come unasked go unnoticed."
    elif not facts:
        note = "The overlay does not hold its facts' text, so no conversation is scored. Give --conversations."
    elif not given:
        chosen = generate_conversations(facts)
        if missing := [kind for kind in KINDS if all(conversation.kind != kind for conversation in chosen)]:
            note = f"These facts give no conversation of the kind {' or '.join(missing)}."
    if note:
        session.resources.remark(note)
    return chosen


def _spread(items: Sequence[Item], most: int) -> list[Item]:
    return list(items) if len(items) <= most else [items[i * len(items) // most] for i in range(most)]


def _damage(session: Session, overlay: Path, neutral: list[Line], named: list[Line]) -> dict[str, Any]:
    engine, threads, progress = session.model, session.resources.threads, session.resources.progress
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
