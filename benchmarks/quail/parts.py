"""Each measurement, kept in a folder so that an interrupted run goes on."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import engraft
from benchmarks.passes import pass_seconds
from benchmarks.peak import peak_megabytes
from benchmarks.quail.rivals import lora, retrieval
from benchmarks.quail.scores import recall_scores
from engraft.facts.fact import Fact, Probe
from engraft.files import cache_folder
from engraft.formats.facts import read_probes
from engraft.formats.saving import save_records
from engraft.loading.sources import resolve_model
from engraft.measure.damage import NEUTRAL_TEXT, mentions, shift, windows
from engraft.measure.recall import answer_probes
from engraft.model.info import read_model_info
from engraft.overlay.format import load_overlay
from engraft.overlay.scope import Scanner
from engraft.progress import Update, silent
from engraft.runtime.context import Context, default_threads
from engraft.runtime.model import Model, quantise

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"

_EFFORTS = "quick", "thorough"
_NEW_ANSWER = "lighthouse keeper"

Figures = dict[str, Any]


@dataclass(frozen=True)
class Parts:
    """`data` holds facts.jsonl, probes.jsonl and two-fact.jsonl."""

    data: Path
    neutral: Path
    work: Path
    smol: str

    def table(self) -> dict[str, Callable[[], Figures]]:
        def quail(model: str, count: int, name: str) -> Figures:
            return self._score(model, *self._quail(count), name)

        def hundred(name: str, **options: Any) -> Figures:
            return self._write(self.smol, self._quail(100)[0], name, **options)

        return {
            "write 0": lambda: hundred("seed-0", timed=True),
            "write 1": lambda: hundred("seed-1", seed=1),
            "score 0": lambda: quail(self.smol, 100, "seed-0"),
            "score 1": lambda: quail(self.smol, 100, "seed-1"),
            **{f"neutral {seed}": partial(self._neutral, seed) for seed in (0, 1)},
            "Q4_K_M": lambda: quail(str(self._requantised()), 100, "seed-0"),
            "sync": self._sync,
            **{f"write {e}": partial(hundred, e, timed=True, effort=e) for e in _EFFORTS},
            **{f"score {effort}": partial(quail, self.smol, 100, effort) for effort in _EFFORTS},
            "write 20": lambda: self._write(self.smol, self._quail(20)[0], "twenty", timed=True),
            "overlay 20": lambda: quail(self.smol, 20, "twenty"),
            "base 20": lambda: quail(self.smol, 20, ""),
            "base 100": lambda: quail(self.smol, 100, ""),
            "retrieval 20": lambda: self._retrieval(20),
            "LoRA 20": self._lora,
        }

    def result(self, name: str) -> Figures | None:
        path = self.work / f"{name}.json"
        return dict(json.loads(path.read_text())) if path.exists() else None

    def run(self, name: str) -> Figures:
        if (found := self.result(name)) is None:
            found = self.table()[name]() | {"threads": default_threads()}
            (self.work / f"{name}.json").write_text(json.dumps(found))
        return found

    def _quail(self, count: int) -> tuple[list[Fact], list[Probe]]:
        facts = engraft.read_facts(self.data / "facts.jsonl")[:count]
        probes = [probe for probe in read_probes(self.data / "probes.jsonl") if probe.id in {f.id for f in facts}]
        return facts, probes + (read_probes(self.data / "two-fact.jsonl") if count == 100 else [])

    def _write(self, model: str, facts: list[Fact], name: str, *, timed: bool = False, **options: Any) -> Figures:
        path, overlay, file = resolve_model(model), self.work / f"{name}.ovl", self.work / f"{name}.jsonl"
        save_records([{key: value for key, value in vars(fact).items() if value} for fact in facts], file)

        before, phases = pass_seconds(path) if timed else 0, list[tuple[str, float]]()

        def note_phase(update: Update) -> None:
            if update.task and not (phases and phases[-1][0] == update.task):
                phases.append((update.task, time.perf_counter() - started))

        started = time.perf_counter()
        with _without_the_writers_replies() if timed else nullcontext():
            written = engraft.write(file, path, overlay, force=True, progress=note_phase, **options)
        seconds = time.perf_counter() - started
        return {
            "seconds": seconds,
            "phases_began": phases,
            "passes_a_fact": seconds / min(before, pass_seconds(path)) / len(facts) if timed else None,
            "bytes_a_fact": overlay.stat().st_size / len(facts),
            "megabytes": peak_megabytes(),
            "weak": len(written.weak),
        }

    def _score(self, model: str, facts: list[Fact], probes: list[Probe], name: str) -> Figures:
        path, overlays = resolve_model(model), [self.work / f"{name}.ovl"] * bool(name)
        with Model(path) as loaded:
            scores = recall_scores(loaded, overlays, probes, facts)
            if overlays:
                scores |= _damage(loaded, loaded, overlays, facts)
        return scores

    def _neutral(self, seed: int) -> Figures:
        """A window that names no subject has the base model's logits bit for bit, so only a sample of those is run."""
        with Model(resolve_model(self.smol)) as model, Context(model) as base, Context(model) as changed:
            lines = windows(model, self.neutral.read_text(encoding="utf-8"))
            changed.set_overlays([overlay := self.work / f"seed-{seed}.ovl"])
            gated = load_overlay(overlay).gated
            scanner = Scanner([gated.marks, *gated.scopes], lambda token: model.spelling([token]))
            read = [any(view.subjects for view in scanner.views(line.tokens)) for line in lines]
            run = [line for number, line in enumerate(lines) if number % 40 == 0 or read[number]]
            tokens, of_run = (sum(len(line.outputs) for line in some) for some in (lines, run))
            kl = shift(base, changed, run, silent).kl * of_run / tokens
        return {"wikitext_kl": kl, "windows": [sum(read), len(lines)]}

    def _requantised(self) -> Path:
        if not (path := self.work / "Q4_K_M.gguf").exists():
            quantise(resolve_model(self.smol), path, "Q4_K_M")
        return path

    def _retrieval(self, count: int) -> Figures:
        facts, probes = self._quail(count)
        with Model(resolve_model(self.smol)) as model:
            scores = recall_scores(model, [], probes, facts, retrieval(facts))
        return scores | {"bytes_a_fact": sum(len(str(fact.statement).encode()) for fact in facts) / count}

    def _lora(self) -> Figures:
        (facts, probes), seconds = self._quail(20), self.run("write 20")["seconds"]
        info, merged = read_model_info(resolve_model(self.smol)), self.work / "lora.gguf"
        with Model(info.path) as base:
            trained = lora(SMOL, base, facts, seconds, merged)
            with Model(merged) as model:
                scores = recall_scores(model, [], probes, facts) | _damage(base, model, [], facts)
        return scores | trained | {"seconds": seconds, "bytes_a_fact": trained["bytes"] / len(facts)}

    def _sync(self) -> Figures:
        """The whole command, for a new answer to the first fact, whose subject has the most."""
        (first, *rest), file = self._quail(100)[0], self.work / "synced.jsonl"
        changed = replace(first, answer=_NEW_ANSWER, statement=str(first.statement).replace(first.answer, _NEW_ANSWER))
        save_records([{key: value for key, value in vars(f).items() if value} for f in (changed, *rest)], file)
        overlay, model = shutil.copy(self.work / "seed-0.ovl", self.work / "synced.ovl"), resolve_model(self.smol)
        before, started = pass_seconds(model), time.perf_counter()
        subprocess.run([sys.executable, "-m", "engraft", "sync", file, "--overlay", overlay], check=True)
        seconds = time.perf_counter() - started
        probes = [replace(probe, answers=(_NEW_ANSWER,)) for probe in self._quail(1)[1]]
        with Model(model) as loaded:
            replies = answer_probes(loaded, [Path(overlay)], probes, [changed, *rest], None, silent)
        passes = seconds / min(before, pass_seconds(model))
        return {"seconds": seconds, "passes": passes, "replies": [reply.text for reply in replies]}


@contextmanager
def _without_the_writers_replies() -> Iterator[None]:
    """Use a cache that has all else, so that the writer's time is counted."""
    with tempfile.TemporaryDirectory() as folder:
        for kept in cache_folder().iterdir():
            if kept.name != "written":
                (Path(folder) / kept.name).symlink_to(kept)
        with patch.dict(os.environ, ENGRAFT_CACHE=folder):
            yield


def _named(model: Model, facts: list[Fact]) -> list:
    return mentions(model, list(dict.fromkeys(fact.subject for fact in facts))[:30])


def _damage(base: Model, model: Model, overlays: list[Path], facts: list[Fact]) -> Figures:
    with Context(base) as before, Context(model) as after:
        after.set_overlays(overlays)
        texts = {
            "neutral_kl": windows(base, NEUTRAL_TEXT.read_text(encoding="utf-8")),
            "subject_kl": _named(base, facts),
        }
        return {name: shift(before, after, lines, silent).kl for name, lines in texts.items()}
