"""Scores overlays of the same facts in one run of llama-server, beside the base model and the facts in its prompt."""

import random
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

from engraft.api.evaluate import pasting_for, scoring_server
from engraft.facts.fact import Fact, Probe, find_phrase, stated
from engraft.formats.conversations import Conversation
from engraft.llama.context import Context
from engraft.measure.asking import Column, Reply, three_columns
from engraft.measure.damage import shift, windows
from engraft.measure.generated import generate_conversations, near_misses
from engraft.measure.subjects import Subjects
from engraft.overlay.format import load_overlay
from engraft.progress import silent
from engraft.session import Session

_FEW, _MANY = 4, 28  # facts of a subject
_SAMPLED_WINDOWS, _NEAR_MISSES, _CHATS = 24, 60, 20


def recall(
    overlays: Mapping[str, Path],
    facts: Sequence[Fact],
    probes: Sequence[Probe],
    known: Sequence[Conversation],
    session: Session,
) -> Iterator[tuple[str, Callable[[], dict[str, Any]]]]:
    """Yield each column's name, and a function that gives its scores with its `replies`."""
    subjects, missed = Subjects(facts), near_misses(probes, facts)
    missed = missed[:: len(missed) // _NEAR_MISSES | 1]
    chats = _third_turns(probes, facts)
    asides = [talk for talk in generate_conversations(subjects, _CHATS // 2) if talk.kind in ("aside", "task")]

    def score(column: Column) -> dict[str, Any]:
        replies, verdicts = column.probes(probes), column.conversations(known)
        texts = [[probe.prompt, reply.text, reply.exact] for probe, reply in zip(probes, replies, strict=True)]
        texts += [[talk.messages[-1][1], v.text, not v.unmet] for talk, v in zip(known, verdicts, strict=True)]
        later = column.conversations(chats)
        texts += [[talk.messages, verdict.text, verdict.good] for talk, verdict in zip(chats, later, strict=True)]
        others = column.conversations(asides)
        texts += [[talk.messages, verdict.text, verdict.good] for talk, verdict in zip(asides, others, strict=True)]
        return _shares(probes, replies, facts) | {
            "third turns": _mean([verdict.good for verdict in later]),
            "other requests": _mean([verdict.good for verdict in others]),
            "those with a fact unasked": _mean([bool(verdict.unasked) for verdict in others]),
            "near misses": _mean([reply.exact for reply in column.probes(missed)]),
            "known": _mean([not verdict.unmet for verdict in verdicts]),
            "replies": texts,
        }

    with scoring_server(session.info, list(overlays.values()), session.resources) as server:
        columns = three_columns(server, subjects, pasting_for(server, subjects))
        any_overlay = columns.pop("overlay")
        for number, name in enumerate(overlays):
            yield name, partial(score, replace(any_overlay, options={"engram_overlays": [{"id": number}]}))
        yield from ((name, partial(score, column)) for name, column in columns.items())


def neutral_kl(overlay: Path, text: str, session: Session) -> dict[str, float]:
    """Return the mean KL a token. Only windows that read a changed row can differ, and a sample of those is run."""
    model, table, rows = session.model, session.info.table, set(load_overlay(overlay).rows)
    assert table, "the model has no table"
    every = windows(model, text)
    reading = [window for window in every if not rows.isdisjoint(table.rows(window.tokens).flat)]
    sample = reading[:: -(-len(reading) // _SAMPLED_WINDOWS) or 1]
    with Context(model) as base, Context(model) as changed:
        changed.set_overlays([overlay])
        kl = shift(base, changed, sample, silent).kl * len(reading) / len(every) if sample else 0.0
    return {"neutral KL": round(kl, 4), "windows": len(every), "reading a row": len(reading), "run": len(sample)}


def _third_turns(probes: Sequence[Probe], facts: Sequence[Fact]) -> list[Conversation]:
    """Ask some questions after two turns about other subjects, which were answered with their facts."""
    rng, by_id, chats = random.Random(0), {fact.id: fact for fact in facts}, []
    asked = [(probe.prompt, by_id[str(probe.id)]) for probe in probes if probe.chat and len(probe.answers) == 1]
    for question, fact in rng.sample(asked, min(len(asked), _CHATS)):
        others = [pair for pair in asked if pair[1].subject != fact.subject]
        if len(others) < 2:
            continue
        earlier = rng.sample(others, 2)
        messages = [turn for text, other in earlier for turn in (("user", text), ("assistant", stated(other)))]
        chats.append(Conversation("third turn", (*messages, ("user", question)), (re.escape(fact.answer),)))
    return chats


def _shares(probes: Sequence[Probe], replies: Sequence[Reply], facts: Sequence[Fact]) -> dict[str, float | None]:
    sizes = Counter(fact.subject for fact in facts)
    crowd = {fact.id: sizes[fact.subject] for fact in facts}
    single = [(probe, reply) for probe, reply in zip(probes, replies, strict=True) if len(probe.answers) == 1]
    return {
        "completions": _mean([reply.exact for probe, reply in single if not probe.chat]),
        "chat": _mean([reply.exact for probe, reply in single if probe.chat]),
        "whole sentences": _mean([_is_sentence(probe, reply) for probe, reply in single if probe.chat]),
        "few facts a subject": _mean([reply.exact for probe, reply in single if crowd[str(probe.id)] <= _FEW]),
        "many facts a subject": _mean([reply.exact for probe, reply in single if crowd[str(probe.id)] >= _MANY]),
        "two facts": _mean([r.exact for probe, r in zip(probes, replies, strict=True) if len(probe.answers) > 1]),
    }


def _is_sentence(probe: Probe, reply: Reply) -> bool:
    """Whether the model ended it by itself, with a full stop, and it has two words or more beside the answer."""
    text = reply.text.strip()
    beside = len(re.findall(r"\w+", text)) - sum(
        len(re.findall(r"\w+", text[a:b])) for a, b in find_phrase(probe.answers[0], text)
    )
    return reply.stopped and text.endswith((".", "!", '."')) and beside >= 2


def _mean(outcomes: Sequence[bool]) -> float | None:
    return round(fmean(outcomes), 3) if outcomes else None
