"""From an overlay file to its scores."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, TypeVar, Unpack

from engraft.api.serve import serving
from engraft.errors import InputError
from engraft.facts.fact import Probe
from engraft.files import PathLike, make_folder
from engraft.formats.conversations import KINDS, Conversation, read_conversations
from engraft.formats.facts import read_probes
from engraft.formats.text import read_text
from engraft.llama.batch import round_up
from engraft.llama.context import Context
from engraft.llama.devices import Devices
from engraft.llama.header import read_header
from engraft.llama.info import ModelInfo
from engraft.llama.resolve import resolve_overlay
from engraft.llama.server import Server
from engraft.measure.asking import AT_ONCE, three_columns, tokenise
from engraft.measure.damage import NEUTRAL_TEXT, mentions, no_notes, notes_of, shift, windows
from engraft.measure.evaluation import Evaluation, conversation_scores, probe_scores, save_report
from engraft.measure.gaps import subjects_of
from engraft.measure.generated import generate_conversations, generate_probes, near_misses
from engraft.measure.pasting import Pasting
from engraft.measure.subjects import Subjects
from engraft.overlay.format import load_overlay
from engraft.progress import Progress, silent
from engraft.routing.served import served_flips
from engraft.session import Resources, Session

Item = TypeVar("Item")

NO_CONVERSATIONS = "none"

_PROBED_FACTS, _NEAR_MISSES, _SUBJECTS = 50, 100, 30  # at most
_CONTEXT = 8192  # tokens for each request, at most; half of them may be pasted facts
_TEMPLATE_AND_REPLY = 512  # tokens
_OWN_PROBES = "kept aside when the overlay was written; they share the facts' words, so a user's would be harder"
_FROM_FACTS = "made from the overlay's facts, in built-in English wordings that no method trains on"
_FROM_NOTES = "made by leaving a word out of a note's sentence; they share its words, so a user's would be harder"


def evaluate(
    overlay: PathLike,
    model: PathLike | None = None,
    *,
    probes: PathLike | None = None,
    conversations: PathLike | None = None,
    neutral: PathLike | None = None,
    report: PathLike | None = None,
    progress: Progress = silent,
    **devices: Unpack[Devices],
) -> Evaluation:
    """Score an overlay file in llama-server, beside the base model alone and with the facts in its prompt.

    By default the model is the one it was written on, the probes are those it kept aside or else are made from its
    facts or notes, as the conversations are, and the neutral text is a short built-in one. `conversations` may be
    "none". `report` is a folder to save the result in, as report.json and report.html. `devices` are as for `write`.

    Raises InputError if a file is bad, if there is nothing to ask, or if chats are asked of a model with no template.
    """
    resources, path = Resources.of(progress, **devices), resolve_overlay(overlay, progress)
    loaded = load_overlay(path)
    subjects = subjects_of(loaded.facts, loaded.notes)
    made = _FROM_NOTES if subjects.passages else _FROM_FACTS
    asked = list(loaded.probes) if probes is None else read_probes(probes, progress=progress)
    talking = str(conversations) != NO_CONVERSATIONS
    given = read_conversations(conversations, progress=progress) if conversations is not None and talking else None
    if not (asked or given or subjects.all):
        raise InputError(f"{path} holds no probes and no facts. Give --probes or --conversations.")
    text = neutral_text(neutral, progress)
    if report is not None:
        make_folder(Path(report))

    with Session.for_overlay(loaded, path, model, resources, trainable=False) as session:
        info, talks = session.info, _conversations(given, subjects, session) if talking else []
        if not info.has_chat_template and any(probe.chat for probe in asked):
            raise InputError('This model has no chat template. Use probes with "chat": false, or an instruct model.')
        damage = _damage(session, path, text, _spread(list(subjects.facts), _SUBJECTS))
    sources = {"probes": _source(probes, _OWN_PROBES if asked else made)}
    if not asked and not given:
        asked = generate_probes(subjects, _spread(subjects.all, _PROBED_FACTS))
        asked = [probe for probe in asked if info.has_chat_template or not probe.chat]
    sources = (sources if asked else {}) | ({"conversations": _source(conversations, made)} if talks else {})

    with scoring_server(info, [path], resources, room=_room(subjects, asked, talks)) as server:
        pasting = pasting_for(server, subjects)
        columns = three_columns(server, subjects, pasting, progress=progress)
        scores = probe_scores(columns, asked, _spread(near_misses(asked, loaded.facts), _NEAR_MISSES))
        scores |= conversation_scores(columns, talks)
    evaluation = Evaluation(**scores, **damage, sources=sources | {"facts in the prompt": _pasted(pasting)})
    if report is not None:
        save_report(evaluation.as_dict(), path.name, Path(report))
    return evaluation


def scoring_server(
    info: ModelInfo, overlays: Sequence[Path], resources: Resources, arguments: Sequence[str] = (), room: int = _CONTEXT
) -> AbstractContextManager[Server]:
    """Return llama-server as scoring runs it, with `room` for that many tokens in each request that is sent at once."""
    metadata = read_header(info.path).metadata
    trained = metadata.get(f"{info.architecture}.context_length", _CONTEXT)
    if f"{info.architecture}.ssm.state_size" in metadata:
        # The server keeps a recurrent state one batch before a prompt's end, and each question goes on from there.
        arguments = ["--ubatch-size", "64", *arguments]
    flags = ["--parallel", str(AT_ONCE), "--ctx-size", str(AT_ONCE * min(trained, room, _CONTEXT)), *arguments]
    return serving(info, overlays, resources, flags)


def pasting_for(server: Server, subjects: Subjects) -> Pasting | None:
    """Return how these facts go into this server's prompts, or None if there are none."""
    context = server.client.get("/props").json()["default_generation_settings"]["n_ctx"]
    return Pasting(subjects, lambda text: len(tokenise(server, text)), context // 2) if subjects.all else None


def _room(subjects: Subjects, probes: Sequence[Probe], talks: Sequence[Conversation]) -> int:
    """Return a context that is large enough, half for the facts and half for a prompt. A token has a byte at least."""
    facts = "\n\n".join(line for subject in subjects.facts for line in subjects.lines(subject))
    prompts = [*(probe.prompt for probe in probes), *(" ".join(text for _, text in talk.messages) for talk in talks)]
    return 2 * round_up(max(len(text.encode()) + _TEMPLATE_AND_REPLY for text in (facts, *prompts)), 256)


def _pasted(pasting: Pasting | None) -> str:
    if pasting is None:
        return "none, since the overlay does not hold their text"
    if pasting.fits:
        return "all of them"
    return f"those of the subjects asked about, since all of them fit no prompt (over {pasting.room:,} tokens)"


def _source(file: PathLike | None, default: str) -> str:
    return default if file is None else f"read from {Path(file).name}"


def _conversations(given: list[Conversation] | None, subjects: Subjects, session: Session) -> list[Conversation]:
    """Return the conversations to hold, and warn of whatever cannot be scored."""
    chosen, note = given or [], None
    if not session.info.has_chat_template:
        if given:
            raise InputError("This model has no chat template. Leave out --conversations, or use an instruct model.")
        note = "This model has no chat template, so no conversation is scored."
    elif not subjects.all and given:
        note = "The overlay does not hold its facts' text, so answers that come unasked go unnoticed."
    elif not subjects.all:
        note = "The overlay does not hold its facts' text, so no conversation is scored. Give --conversations."
    elif not given:
        chosen = generate_conversations(subjects)
        if missing := [kind for kind in KINDS if all(conversation.kind != kind for conversation in chosen)]:
            note = f"This overlay gives no conversation of these kinds: {', '.join(missing)}."
    if note:
        session.resources.warn(note)
    return chosen


def _spread(items: Sequence[Item], most: int) -> list[Item]:
    return list(items) if len(items) <= most else [items[i * len(items) // most] for i in range(most)]


def _damage(session: Session, overlay: Path, text: str, subjects: Sequence[str]) -> dict[str, Any]:
    engine, threads, progress = session.model, session.resources.threads, session.resources.progress
    neutral, named = windows(engine, text), mentions(engine, subjects)
    notes = notes_of(engine, overlay)
    cells = 512 if notes is no_notes else _CONTEXT // 2
    with Context(engine, cells=cells, threads=threads) as base:
        with Context(engine, threads=threads, exact=True) as unrounded:
            rounding = shift(unrounded, base, neutral[:1], progress)
        with Context(engine, cells=cells, threads=threads) as changed:
            changed.set_overlays([overlay])
            moved = shift(base, changed, neutral, progress, notes)
            return {
                "neutral_kl": moved.kl,
                "rounding_kl": rounding.kl,
                "subject_kl": shift(base, changed, named, progress, notes).kl if named else None,
                "perplexity": moved.perplexity,
                "base_perplexity": moved.base_perplexity,
                "routing_flips": served_flips(engine, [overlay], named, threads) if session.info.experts else {},
            }


def neutral_text(neutral: PathLike | None, progress: Progress) -> str:
    text = read_text(NEUTRAL_TEXT if neutral is None else Path(neutral), progress)
    if not text.strip():
        raise InputError(f"{neutral} is empty. Give a file of ordinary text.")
    return text
