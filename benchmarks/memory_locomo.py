"""Asks LoCoMo's questions of a store, and with the nearest notes in the prompt. The notes are its observations.

The data is data/locomo10.zip of github.com/snap-research/locomo (Maharana et al., 2024).
"""

import argparse
import json
import random
import re
import tempfile
import zipfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import engraft
from benchmarks.memory import abstains, arguments, asking

# The other two ask for dates, which the observations lack, and for knowledge from outside the conversation.
KINDS = {4: "single-hop", 1: "multi-hop", 5: "adversarial"}


def conversations(archive: Path) -> list[dict[str, Any]]:
    with zipfile.ZipFile(archive) as opened:
        return [json.loads(opened.read(name)) for name in sorted(opened.namelist()) if name.endswith(".json")]


def observations(conversation: dict[str, Any]) -> list[str]:
    sessions = [value for key, value in conversation.items() if key.endswith("_observation")]
    return [text for session in sessions for own in session.values() for text, *_ in own]


def marks(reply: str, answer: str | None) -> dict[str, float]:
    """F1 and recall of the answer's words. Where there is no answer, abstaining gets full marks."""
    if answer is None:
        return {"abstains": abstains(reply)}
    said, wanted = (Counter(re.findall(r"\b(?!(?:an?|the)\b)\w+", text.lower())) for text in (reply, answer))
    shared = (said & wanted).total()
    return {"f1": 2 * shared / (said.total() + wanted.total()), "recall": shared / wanted.total()}


def trials(given: argparse.Namespace, folder: Path) -> Iterator[tuple[str, str, dict[str, float]]]:
    """Yield each reply's kind, side and marks. The sides that paste notes have the eight nearest."""
    for number in given.conversations:
        conversation = conversations(given.archive)[number]
        engraft.add_memories(store := folder / str(number), texts=observations(conversation))
        usable = [one for one in conversation["qa"] if one["category"] in KINDS]
        asked = random.Random(number).sample(usable, min(given.questions, len(usable)))
        for side in given.sides:
            with asking(side, store, given, lambda memory, text: [item.text for item in memory.recall(text)]) as ask:
                for one, reply in zip(asked, ask([one["question"] for one in asked]), strict=True):
                    kind, answer = KINDS[one["category"]], None if one["category"] == 5 else str(one["answer"])
                    if given.replies:
                        print(json.dumps([side, kind, one["question"], answer, reply]), file=given.replies, flush=True)
                    yield kind, side, marks(reply, answer)


def summary(own: list[dict[str, float]], prompt: list[dict[str, float]]) -> dict[str, Any]:
    """Each mark's mean, its lead over the prompt's, and the half-width of that lead's 95% interval."""
    made: dict[str, Any] = {"questions": len(own)}
    for key in own[0]:
        leads = [ours[key] - theirs[key] for ours, theirs in zip(own, prompt, strict=False)]
        lead = [fmean(leads), 1.96 * stdev(leads) / len(leads) ** 0.5] if leads[1:] else []
        made[key] = [round(value, 3) for value in (fmean(one[key] for one in own), *lead)]
    return made


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("archive", type=Path)
    parser.add_argument("--conversations", type=int, nargs="+", default=range(8), help="8 and 9 are for tuning")
    parser.add_argument("--questions", type=int, default=20, help="drawn from each conversation")
    found = defaultdict[tuple[str, str], list[dict[str, float]]](list)
    with tempfile.TemporaryDirectory() as temporary:
        for kind, side, marked in trials(parser.parse_args(), Path(temporary)):
            found[kind, side].append(marked)
    for (kind, side), own in sorted(found.items()):
        print(json.dumps({"kind": kind, "side": side} | summary(own, found.get((kind, "prompt"), []))))
