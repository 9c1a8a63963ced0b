"""The scores of an overlay, each beside the base model's."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from statistics import fmean
from typing import Any

from engraft.facts.fact import Probe
from engraft.formats.conversations import Conversation
from engraft.measure.behaviour import Behaviour
from engraft.measure.metrics import share_interval
from engraft.measure.recall import Reply


@dataclass(frozen=True)
class Result:
    probe: Probe
    base: Reply
    overlay: Reply


@dataclass(frozen=True)
class Evaluation:
    """Shares run from 0 to 1, and are None where no probe of their kind was asked. docs/eval.md defines them."""

    probes: int
    exact: float | None
    base_exact: float | None
    completion_exact: float | None
    base_completion_exact: float | None
    chat_exact: float | None
    base_chat_exact: float | None
    several_exact: float | None
    base_several_exact: float | None
    first_token: float | None
    base_first_token: float | None
    stops: float | None
    base_stops: float | None
    leakage: float | None
    base_leakage: float | None
    neutral_kl: float
    rounding_kl: float
    subject_kl: float | None
    perplexity: float | None
    base_perplexity: float | None
    routing_flips: dict[int, float]
    intervals: dict[str, tuple[float, float]]
    counts: dict[str, int]
    by_fact: dict[str, dict[str, Any]]
    results: tuple[Result, ...]
    behaviour: dict[str, float] = field(default_factory=dict)
    base_behaviour: dict[str, float] = field(default_factory=dict)
    behaviour_mean: float | None = None
    base_behaviour_mean: float | None = None
    unwritten_answered: float | None = None
    base_unwritten_answered: float | None = None
    behaviour_counts: dict[str, int] = field(default_factory=dict)
    conversations: tuple[dict[str, Any], ...] = ()
    sources: dict[str, str] = field(default_factory=dict)

    def as_dict(self) -> dict[str, Any]:
        """What `engraft eval --json` prints."""
        return asdict(self)


def summarise(results: Sequence[Result], near_misses: Sequence[Result], others: dict[str, Any]) -> Evaluation:
    """Return the probes' scores, together with the `others`, which are further fields of an Evaluation."""
    outcomes = {
        prefix + name: [outcome for outcome in found if outcome is not None]
        for prefix, side in (("", "overlay"), ("base_", "base"))
        for name, found in _outcomes(results, near_misses, side).items()
    }
    shares: dict[str, Any] = {name: fmean(found) if found else None for name, found in outcomes.items()}
    return Evaluation(
        probes=len(results),
        intervals={name: share_interval(found) for name, found in outcomes.items() if found},
        counts={name: len(found) for name, found in outcomes.items() if found and not name.startswith("base_")},
        by_fact=_by_fact(results),
        results=tuple(results),
        **shares,
        **others,
    )


def behaviour_scores(conversations: Sequence[Conversation], base: Behaviour, overlay: Behaviour) -> dict[str, Any]:
    """Return the fields of an Evaluation that come from conversations."""
    scores: dict[str, Any] = {
        "behaviour_counts": dict(Counter(conversation.kind for conversation in conversations)),
        "conversations": tuple(
            conversation.as_record() | {"base": asdict(before), "overlay": asdict(after)}
            for conversation, before, after in zip(conversations, base.verdicts, overlay.verdicts, strict=True)
        ),
    }
    for prefix, side in (("base_", base), ("", overlay)):
        scores[f"{prefix}behaviour"] = side.by_kind
        scores[f"{prefix}behaviour_mean"] = side.mean
        scores[f"{prefix}unwritten_answered"] = side.unwritten_answered
    return scores


def _outcomes(results: Sequence[Result], near_misses: Sequence[Result], side: str) -> dict[str, list[bool | None]]:
    asked = [(result.probe, getattr(result, side)) for result in results]
    return {
        "exact": [reply.exact for _, reply in asked],
        "completion_exact": [reply.exact for probe, reply in asked if not probe.chat],
        "chat_exact": [reply.exact for probe, reply in asked if probe.chat],
        "several_exact": [reply.exact for probe, reply in asked if len(probe.answers) > 1],
        "first_token": [reply.first_token for _, reply in asked],
        "stops": [reply.stopped for probe, reply in asked if probe.chat],
        "leakage": [getattr(result, side).exact for result in near_misses],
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
            "siblings": sorted({sibling for result in own for sibling in result.overlay.siblings}),
        }
        for id, own in grouped.items()
    }
