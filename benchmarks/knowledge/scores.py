"""The figures of one row. What the engine gave is kept on disk, and is judged anew at each run."""

import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any, TypeVar

import numpy as np

from engraft.facts.fact import Probe
from engraft.files import replacing
from engraft.formats.conversations import Conversation, read_conversations
from engraft.formats.facts import read_facts, read_probes
from engraft.loading.session import Session
from engraft.measure.behaviour import judge_conversations, replies
from engraft.measure.damage import mentions, shift
from engraft.measure.judge import is_exact
from engraft.measure.metrics import fluency
from engraft.measure.pasting import notes_for, with_facts_pasted
from engraft.measure.recall import answer_probes, continuations
from engraft.measure.subjects import Subjects
from engraft.progress import Update, silent
from engraft.runtime.chat import Prompter
from engraft.runtime.context import Context
from engraft.runtime.generate import top_k

SETS = Path(__file__).parent
BASE, PROMPT, OVERLAY = "No overlay", "Facts in the prompt", "Overlay"

Item = TypeVar("Item")
Figures = dict[str, Any]

_PROBE_FILES = ("everyday", "completions", "two-fact")
_OPENINGS = ("Let me tell you about {}. ", "There is a lot to say about {}. To begin with,", "An article on {}\n\n")
_FREE_TOKENS, _SAMPLED_FROM = 100, 5
_SAVED_EVERY = 48  # replies


class Run:
    """One open model on the set in `folder`. The files whose names start with `cache` hold its replies."""

    def __init__(self, session: Session, folder: Path, cache: Path, *, brief: bool = False) -> None:
        self._brief = brief
        self._model, self._cache = session.model, cache
        self._threads, self._progress = session.resources.threads, session.resources.progress
        self._can_share = not (self._model.is_recurrent or session.info.architecture.startswith("deepseek4"))
        self._facts = read_facts(folder / "facts.jsonl")
        self._subjects = Subjects(self._facts)
        self._conversations = read_conversations(folder / "conversations.jsonl")
        files = {name: folder / f"{name}.jsonl" for name in _PROBE_FILES}
        self._probes = {name: read_probes(file) for name, file in files.items() if file.exists()}

    def score(self, overlay: Path | None = None, *, paste: bool = False) -> Figures:
        """Return the figures and replies of the base model, of an overlay, or with the facts in the prompt."""
        on, pasted = [overlay] if overlay else [], self._subjects if paste else Subjects([])
        texts = self._replies(on, self._conversations, pasted)
        behaviour = judge_conversations(self._conversations, texts, self._facts)
        figures: Figures = {
            "behaviour": behaviour.by_kind,
            "mean": behaviour.mean,
            "unwritten_answered": behaviour.unwritten_answered,
        }
        judged = {"conversations": [(verdict.good, verdict.text) for verdict in behaviour.verdicts]}
        if self._brief:
            return figures | {"replies": judged}
        for name, probes in self._probes.items():
            judged[name] = self._answers(on, probes, pasted)
            figures[name] = fmean(exact for exact, _ in judged[name])
        if not paste:
            openings = [opening.format(name).rstrip(" ") for name in self._subjects.facts for opening in _OPENINGS]
            written = self._kept("Writing freely", on, openings, lambda some: self._free_texts(on, some))
            figures["fluency"] = fmean(map(fluency, written))
        if overlay:
            names = [list(self._subjects.facts)]
            (figures["subject_kl"],) = self._kept("Measuring damage", on, names, lambda _: [self._subject_kl(on)])
            figures["bytes_a_fact"] = overlay.stat().st_size / len(self._facts)
        return figures | {"replies": judged}

    def _replies(self, on: list[Path], conversations: Sequence[Conversation], pasted: Subjects) -> list[str]:
        shown = [Conversation(one.kind, with_facts_pasted(one.messages, pasted)) for one in conversations]
        # Pasted facts are most of a prompt, so prompts with the same ones go together and share them.
        share = self._can_share and bool(pasted.facts)
        ordered = sorted(shown, key=lambda one: one.messages) if share else shown
        talk = partial(replies, self._model, on, share=share, threads=self._threads)
        texts = dict(zip(ordered, self._kept("Talking", on, ordered, talk), strict=True))
        return [texts[one] for one in shown]

    def _answers(self, on: list[Path], probes: Sequence[Probe], pasted: Subjects) -> list[tuple[bool, str]]:
        """A file's probes are all chat, or all completions."""

        def complete(some: Sequence[Probe]) -> list[str]:
            return [reply.text for reply in answer_probes(self._model, on, some, (), self._threads, silent)]

        if probes[0].chat:
            texts = self._replies(on, [Conversation("probe", (("user", p.prompt),)) for p in probes], pasted)
        else:
            shown = [replace(p, prompt=f"{notes_for([p.prompt], pasted)}\n\n{p.prompt}".lstrip()) for p in probes]
            texts = self._kept("Asking", on, shown, complete)
        return [(is_exact(probe, text, self._facts), text) for probe, text in zip(probes, texts, strict=True)]

    def _free_texts(self, on: list[Path], openings: Sequence[str]) -> list[str]:
        prompts = [Prompter(self._model).tokens(opening) for opening in openings]
        choose = top_k(_SAMPLED_FROM, np.random.default_rng(0))
        made = continuations(self._model, on, prompts, [_FREE_TOKENS] * len(prompts), self._threads, choose)
        return [opening + self._model.text(more.tokens) for opening, more in zip(openings, made, strict=True)]

    def _subject_kl(self, on: list[Path]) -> float:
        with (
            Context(self._model, threads=self._threads) as base,
            Context(self._model, threads=self._threads) as changed,
        ):
            changed.set_overlays(on)
            return shift(base, changed, mentions(self._model, list(self._subjects.facts)), silent).kl

    def _kept(
        self, stage: str, on: list[Path], items: Sequence[Item], compute: Callable[[Sequence[Item]], list[Any]]
    ) -> list[Any]:
        """A value for each item, computed only if this model and overlay have not been given that item before."""
        owner = _digest(repr(self._model.fingerprint()).encode() + b"".join(path.read_bytes() for path in on))
        path = self._cache.with_name(f"{self._cache.name}-{owner}.json")
        kept = json.loads(path.read_text()) if path.exists() else {}
        keyed = [(_digest(repr((stage, item)).encode()), item) for item in items]
        missing = [(key, item) for key, item in keyed if key not in kept]
        for start in range(0, len(missing), _SAVED_EVERY):
            self._progress(Update(stage, start, len(missing)))
            keys, some = zip(*missing[start : start + _SAVED_EVERY], strict=True)
            kept.update(zip(keys, compute(some), strict=True))
            with replacing(path) as temporary:
                temporary.write_text(json.dumps(kept))
        return [kept[key] for key, _ in keyed]


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]
