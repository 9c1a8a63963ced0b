"""Times answers in running servers, the reader's and retrieval's by turns, and recall among 100,000 items.

The large store's filler has random vectors for meanings, which take as long to search as real ones.
"""

import argparse
import json
import random
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import fmean, median
from typing import Any

import numpy as np

import engraft
from benchmarks.memory import WORDS, new_profile
from engraft.memory.notes import Note
from engraft.memory.store import Store
from engraft.memory.synthetic.profiles import invent_profile
from tests.commands import server

_WIDTH = 384


def timed(action: Callable[..., Any], *arguments: object) -> tuple[float, Any]:
    started = time.perf_counter()
    result = action(*arguments)
    return 1000 * (time.perf_counter() - started), result


def served(store: Path, model: str, reader: list[str], questions: list[str]) -> dict[str, Any]:
    command = [sys.executable, "-m", "engraft", "serve", "--memory", store, "--model", model]
    with server(*command, *reader) as reading, server(*command, "--mode", "prompt") as prompting:
        runs = []
        for question in questions:
            body = {"messages": [{"role": "user", "content": question}], "max_tokens": 64}
            runs.append([timed(post, "/v1/chat/completions", body) for post in (reading, prompting)])
    found: dict[str, Any] = {"times_faster": round(median(slow[0] / fast[0] for fast, slow in runs), 2)}
    for mode, own in zip(("reader", "prompt"), zip(*runs, strict=True), strict=True):
        tokens = {key: round(fmean(reply["usage"][key] for _, reply in own)) for key in own[0][1]["usage"]}
        found[mode] = {"median_ms": round(median(ms for ms, _ in own)), **tokens}
    return found


def crowded(store: Path, model: str, reader: Path | None, questions: list[str], items: int) -> dict[str, Any]:
    rng = random.Random(0)
    with Store(store) as opened:
        while opened.count() < items:
            opened.add(Note(text) for _ in range(20) for text in invent_profile(WORDS, rng, 50).notes)
        ids = opened.without_meaning()
        opened.set_meanings(ids, list(np.random.default_rng(0).standard_normal((len(ids), _WIDTH), np.float32)))
        count = opened.count()
    with engraft.Memory(store, model, reader=reader) as memory:
        recalls = [timed(memory.recall, question)[0] for question in questions[::2]]
        answers = [timed(memory.ask, question)[0] for question in questions[1::2]]
    return {
        "items": count,
        "megabytes": round(store.stat().st_size / 1e6),
        "recall_ms": round(median(recalls)),
        "answer_with_recall_ms": round(median(answers)),
        "forget_ms": round(timed(engraft.forget_memories, store, 1)[0]),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--reader", type=Path)
    parser.add_argument("--items", type=int, default=100_000)
    given, profile = parser.parse_args(), new_profile("test", 0)
    asked = [one.question for one in profile.asked if one.kind == "new"][:40]
    with tempfile.TemporaryDirectory() as folder:
        engraft.add_memories(path := Path(folder) / "store", texts=profile.notes)
        print(json.dumps(served(path, given.model, [f"--reader={given.reader}"] * bool(given.reader), asked)))
        print(json.dumps(crowded(path, given.model, given.reader, asked, given.items)))
