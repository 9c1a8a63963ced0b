"""Asks LoCoMo's questions with the reader and by retrieval into the prompt. The notes are its observations.

The data is data/locomo10.zip of github.com/snap-research/locomo (Maharana et al., 2024).
"""

import argparse
import json
import random
import re
import tempfile
import time
import zipfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean, median, stdev
from typing import Any

import engraft

# The other two ask for dates, which the observations lack, and for knowledge from outside the conversation.
KINDS = {4: "single-hop", 1: "multi-hop", 5: "adversarial"}


def conversations(archive: Path) -> list[dict[str, Any]]:
    with zipfile.ZipFile(archive) as opened:
        return [json.loads(opened.read(name)) for name in sorted(opened.namelist()) if name.endswith(".json")]


def observations(conversation: dict[str, Any]) -> list[str]:
    sessions = [value for key, value in conversation.items() if key.endswith("_observation")]
    return [text for session in sessions for own in session.values() for text, *_ in own]


def marks(reply: str | None, answer: str | None) -> dict[str, float]:
    """F1 and recall of the answer's words. Where there is no answer, abstaining gets full marks."""
    if answer is None:
        return {"abstains": reply is None}
    said, wanted = (Counter(re.findall(r"\b(?!(?:an?|the)\b)\w+", text.lower())) for text in (reply or "", answer))
    shared = (said & wanted).total()
    f1, recall = 2 * shared / (said.total() + wanted.total()), shared / wanted.total()
    return {"f1": f1, "recall": recall, "abstains": reply is None}


def trials(given: argparse.Namespace, folder: Path) -> Iterator[tuple[str, dict[str, dict[str, float]]]]:
    """The two modes get each question by turns. Each has an embedder of its own, so they share no cached vector."""
    for number, conversation in enumerate(conversations(given.archive)[: given.conversations]):
        engraft.add_memories(store := folder / str(number), texts=observations(conversation))
        usable = [one for one in conversation["qa"] if one["category"] in KINDS]
        with engraft.Memory(store, given.model) as reader, engraft.Memory(store, given.model, mode="prompt") as prompt:
            for one in random.Random(number).sample(usable, min(given.questions, len(usable))):
                answer, found = None if one["category"] == 5 else str(one["answer"]), {}
                for memory in (prompt, reader):
                    started = time.perf_counter()
                    reply = memory.ask(one["question"]).answer
                    found[str(memory.mode)] = marks(reply, answer) | {"ms": 1000 * (time.perf_counter() - started)}
                    if given.show:
                        print(memory.mode, one["question"], repr(reply), repr(answer))
                yield KINDS[one["category"]], found


def summary(pairs: list[dict[str, dict[str, float]]]) -> dict[str, Any]:
    """`lead` is the reader's over the prompt, with the half-width of its 95% interval."""
    keys = [key for key in pairs[0]["reader"] if key != "ms"]
    made: dict[str, Any] = {
        mode: {key: round(fmean(pair[mode][key] for pair in pairs), 3) for key in keys}
        | {"median_ms": round(median(pair[mode]["ms"] for pair in pairs))}
        for mode in ("reader", "prompt")
    }
    leads = [pair["reader"][keys[0]] - pair["prompt"][keys[0]] for pair in pairs]
    spread = 1.96 * stdev(leads) / len(leads) ** 0.5 if leads[1:] else 1
    faster = median(pair["prompt"]["ms"] / pair["reader"]["ms"] for pair in pairs)
    return {
        "questions": len(pairs),
        **made,
        "lead": [round(fmean(leads), 3), round(spread, 3)],
        "faster": round(faster, 1),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("archive", type=Path)
    parser.add_argument("--conversations", type=int, default=10)
    parser.add_argument("--questions", type=int, default=20, help="drawn from each conversation")
    parser.add_argument("--show", action="store_true", help="print the replies")
    by_kind = defaultdict(list)
    with tempfile.TemporaryDirectory() as temporary:
        for kind, pair in trials(parser.parse_args(), Path(temporary)):
            by_kind[kind].append(pair)
    for kind, own in sorted(by_kind.items()):
        print(json.dumps({kind: summary(own)}))
