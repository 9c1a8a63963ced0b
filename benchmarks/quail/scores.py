"""One set of scores for every way of giving a model facts."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

from engraft.facts.fact import Fact, Probe, find_phrase
from engraft.measure.judge import is_exact
from engraft.measure.leakage import near_misses
from engraft.measure.recall import Reply, answer_probes
from engraft.memory.words import terms
from engraft.progress import silent
from engraft.runtime.chat import Prompter
from engraft.runtime.model import Model

_TIMED = 6  # chat questions, one at a time


def recall_scores(
    model: Model,
    overlays: Sequence[Path],
    probes: Sequence[Probe],
    facts: Sequence[Fact],
    prompted: Callable[[Probe], str] = lambda probe: probe.prompt,
) -> dict[str, Any]:
    """`prompted` gives what the model is really shown. Replies are judged against the probe as it was."""

    def ask(asked: Sequence[Probe]) -> list[Reply]:
        shown = [replace(probe, prompt=prompted(probe)) for probe in asked]
        replies = answer_probes(model, overlays, shown, facts, None, silent)
        return [replace(r, exact=is_exact(probe, r.text, facts)) for probe, r in zip(asked, replies, strict=True)]

    results, missed = list(zip(probes, ask(probes), strict=True)), near_misses(probes, facts)
    chats = [(probe, reply) for probe, reply in results if probe.chat and len(probe.answers) == 1]
    subjects = {fact.id: fact.subject for fact in facts}
    spelt = [ok for probe, reply in chats if (ok := _spells(subjects[str(probe.id)], probe, reply.text)) is not None]
    started = time.perf_counter()
    for probe, _ in chats[:_TIMED]:
        ask([probe])
    return {
        "seconds_a_reply": (time.perf_counter() - started) / _TIMED,
        "completions": fmean(reply.exact for probe, reply in results if not probe.chat),
        "chat": fmean(reply.exact for _, reply in chats),
        "stops": fmean(reply.stopped for _, reply in chats),
        "spelt_right": [sum(spelt), len(spelt)],
        "two_facts": _share([reply.exact for probe, reply in results if len(probe.answers) > 1]),
        "leakage": _share([reply.exact for reply in ask(missed)]),
        "near_misses": len(missed),
        "prompt_tokens": fmean(len(Prompter(model).tokens("", prompted(probe))) for probe, _ in chats),
    }


def _share(outcomes: Sequence[bool]) -> float | None:
    return fmean(outcomes) if outcomes else None


def _spells(subject: str, probe: Probe, text: str) -> bool | None:
    """None unless the reply sets out to repeat the subject, by giving its first word outside the answer."""
    first = next((word for word in terms(subject) if word not in ("the", "a", "an")), "")
    rest = text.replace(probe.answers[0], "")
    return bool(find_phrase(subject, rest)) if first in terms(rest) else None
