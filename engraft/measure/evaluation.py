"""The scores of an overlay, each beside the base model's and that with the facts in the prompt."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import jinja2

from engraft.facts.fact import Probe
from engraft.files import replacing
from engraft.formats.conversations import KINDS, Conversation
from engraft.measure.asking import Column, Reply
from engraft.measure.judge import Verdict

PREFIXES = {"base": "base_", "overlay": "", "prompt": "prompt_"}  # of each column's keys
Z = 1.96  # for 95%

_PAGE = Path(__file__).with_name("report.html")


@dataclass(frozen=True)
class Result:
    probe: Probe
    base: Reply
    overlay: Reply
    prompt: Reply | None = None


@dataclass(frozen=True)
class Evaluation:
    """An overlay's scores, as docs/eval.md defines them. A share is None where nothing of its kind was asked."""

    probes: int
    exact: float | None
    base_exact: float | None
    prompt_exact: float | None
    completion_exact: float | None
    base_completion_exact: float | None
    prompt_completion_exact: float | None
    chat_exact: float | None
    base_chat_exact: float | None
    prompt_chat_exact: float | None
    several_exact: float | None
    base_several_exact: float | None
    prompt_several_exact: float | None
    first_token: float | None
    base_first_token: float | None
    prompt_first_token: float | None
    stops: float | None
    base_stops: float | None
    prompt_stops: float | None
    leakage: float | None
    base_leakage: float | None
    prompt_leakage: float | None
    intervals: dict[str, tuple[float, float]]
    counts: dict[str, int]
    by_fact: dict[str, dict[str, Any]]
    results: tuple[Result, ...]
    behaviour: dict[str, float]
    base_behaviour: dict[str, float]
    prompt_behaviour: dict[str, float]
    behaviour_mean: float | None
    base_behaviour_mean: float | None
    prompt_behaviour_mean: float | None
    unwritten_answered: float | None
    base_unwritten_answered: float | None
    prompt_unwritten_answered: float | None
    behaviour_counts: dict[str, int]
    conversations: tuple[dict[str, Any], ...]
    neutral_kl: float
    rounding_kl: float
    subject_kl: float | None
    perplexity: float | None
    base_perplexity: float | None
    routing_flips: dict[int, float]
    sources: dict[str, str]

    def as_dict(self) -> dict[str, Any]:
        """Return what `engraft eval --json` prints."""
        return asdict(self)


def probe_scores(
    columns: Mapping[str, Column], probes: Sequence[Probe], near_misses: Sequence[Probe] = ()
) -> dict[str, Any]:
    """Ask each column the probes, and return the fields of an Evaluation that come from them."""
    replies = {name: column.probes([*probes, *near_misses]) for name, column in columns.items()}
    results = [Result(probe, **{name: own[i] for name, own in replies.items()}) for i, probe in enumerate(probes)]
    outcomes = {
        prefix + share: [outcome for outcome in found if outcome is not None]
        for name, prefix in PREFIXES.items()
        for share, found in _outcomes(probes, replies.get(name, [])).items()
    }
    return {
        "probes": len(probes),
        **{key: _mean(found) for key, found in outcomes.items()},
        "intervals": {key: share_interval(found) for key, found in outcomes.items() if found},
        "counts": {share: len(outcomes[share]) for share in _outcomes([], []) if outcomes[share]},
        "by_fact": _by_fact(results),
        "results": tuple(results),
    }


def conversation_scores(columns: Mapping[str, Column], conversations: Sequence[Conversation]) -> dict[str, Any]:
    """Hold the conversations with each column, and return the fields of an Evaluation that come from them."""
    verdicts = {name: column.conversations(conversations) for name, column in columns.items()}
    scores: dict[str, Any] = {
        "behaviour_counts": dict(Counter(conversation.kind for conversation in conversations)),
        "conversations": tuple(
            conversation.as_record() | {name: asdict(own[i]) for name, own in verdicts.items()}
            for i, conversation in enumerate(conversations)
        ),
    }
    for name, prefix in PREFIXES.items():
        judged = list(zip(conversations, verdicts.get(name, []), strict=False))
        scores[f"{prefix}behaviour"] = shares = by_kind(judged)
        scores[f"{prefix}behaviour_mean"] = _mean(list(shares.values()))
        answered = [bool(verdict.unasked) for asked, verdict in judged if asked.kind == "unwritten"]
        scores[f"{prefix}unwritten_answered"] = _mean(answered) if columns["base"].subjects.facts else None
    return scores


def by_kind(judged: Sequence[tuple[Conversation, Verdict]]) -> dict[str, float]:
    """Return each kind's share of good replies. The built-in kinds come first, in their usual order."""
    grouped: dict[str, list[bool]] = {kind: [] for kind in KINDS}
    for conversation, verdict in judged:
        grouped.setdefault(conversation.kind, []).append(verdict.good)
    return {kind: fmean(own) for kind, own in grouped.items() if own}


def share_interval(shares: Sequence[float]) -> tuple[float, float]:
    """Wilson's, with each case as one trial. It is wider than need be where a case's share lies between 0 and 1."""
    n, p = len(shares), fmean(shares)
    centre, spread = p + Z**2 / (2 * n), Z * math.sqrt(p * (1 - p) / n + Z**2 / (4 * n**2))
    return max((centre - spread) / (1 + Z**2 / n), 0), min((centre + spread) / (1 + Z**2 / n), 1)


def _mean(values: Sequence[float]) -> float | None:
    return fmean(values) if values else None


def _outcomes(probes: Sequence[Probe], replies: Sequence[Reply]) -> dict[str, list[bool | None]]:
    """The replies past the probes' are those to near misses."""
    asked = list(zip(probes, replies, strict=False))
    return {
        "exact": [reply.exact for _, reply in asked],
        "completion_exact": [reply.exact for probe, reply in asked if not probe.chat],
        "chat_exact": [reply.exact for probe, reply in asked if probe.chat],
        "several_exact": [reply.exact for probe, reply in asked if len(probe.answers) > 1],
        "first_token": [reply.first_token for _, reply in asked],
        "stops": [reply.stopped for probe, reply in asked if probe.chat],
        "leakage": [reply.exact for reply in replies[len(probes) :]],
    }


def _by_fact(results: Sequence[Result]) -> dict[str, dict[str, Any]]:
    grouped = defaultdict(list)
    for result in results:
        if result.probe.id is not None:
            grouped[result.probe.id].append(result)
    return {
        id: {
            "probes": len(own),
            "exact": fmean(result.overlay.exact for result in own),
            "base_exact": fmean(result.base.exact for result in own),
            "prompt_exact": _mean([result.prompt.exact for result in own if result.prompt]),
            "siblings": sorted({sibling for result in own for sibling in result.overlay.siblings}),
        }
        for id, own in grouped.items()
    }


def save_report(scores: dict[str, Any], overlay: str, folder: Path) -> None:
    """Save scores as JSON, and as one page of HTML that loads nothing."""
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    texts = {
        "report.json": json.dumps(scores, indent=1, ensure_ascii=False) + "\n",
        "report.html": environment.from_string(_PAGE.read_text(encoding="utf-8")).render(scores=scores, name=overlay),
    }
    for name, text in texts.items():
        with replacing(folder / name) as temporary:
            temporary.write_text(text, encoding="utf-8", errors="replace")
