"""The scores of an overlay, each beside the base model's."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any

from engraft.facts.fact import Probe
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
    first_token: float | None
    base_first_token: float | None
    stops: float | None
    base_stops: float | None
    neutral_kl: float
    results: tuple[Result, ...]

    def as_dict(self) -> dict[str, Any]:
        """What `engraft eval --json` prints."""
        return asdict(self)


def summarise(results: list[Result], neutral_kl: float) -> Evaluation:
    scores: dict[str, float | None] = {}
    for prefix, replies in (("", [r.overlay for r in results]), ("base_", [r.base for r in results])):
        chats = [reply for reply, result in zip(replies, results, strict=True) if result.probe.chat]
        completions = [reply for reply, result in zip(replies, results, strict=True) if not result.probe.chat]
        scores |= {
            f"{prefix}exact": _share(reply.exact for reply in replies),
            f"{prefix}completion_exact": _share(reply.exact for reply in completions),
            f"{prefix}chat_exact": _share(reply.exact for reply in chats),
            f"{prefix}first_token": _share(reply.first_token for reply in replies),
            f"{prefix}stops": _share(reply.stopped for reply in chats),
        }
    return Evaluation(probes=len(results), neutral_kl=neutral_kl, results=tuple(results), **scores)


def _share(outcomes: Iterable[bool | None]) -> float | None:
    counted = [outcome for outcome in outcomes if outcome is not None]
    return sum(counted) / len(counted) if counted else None
