"""Asks a memory about unseen profiles: with its reader, emptied, shuffled, unused, and by retrieval into the prompt."""

import argparse
import json
import random
import re
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, median

import engraft
from engraft.facts.fact import find_phrase
from engraft.measure.damage import NEUTRAL_TEXT
from engraft.memory.synthetic.grammar import Grammar
from engraft.memory.synthetic.profiles import invent_profile, is_reserved
from engraft.memory.written import InForce
from engraft.runtime.conversation import Sampling

WORDINGS = Path(__file__).with_name("profiles")
# Things for the grammar's open slots. Training fills those from the model's vocabulary.
WORDS = sorted(set(re.findall(r"\b[a-z]{5,}\b", NEUTRAL_TEXT.read_text(encoding="utf-8"))))


@dataclass(frozen=True)
class Asked:
    kind: str
    question: str
    answer: str | None


@dataclass(frozen=True)
class TestProfile:
    notes: list[str]
    asked: list[Asked]


def seen_profile(wordings: str, number: int, *, plain: bool) -> TestProfile:
    """In the grammar's own wordings, with reserved names and values."""
    profile = invent_profile(WORDS, random.Random(f"{wordings} {number}"), 60, reserved=True, plain=plain)
    kind, asked = "seen" if plain else "seen, noisy", []
    for question in (question for question in profile.questions if question.text and question.personal):
        answer = None if question.note is None else profile.notes[question.note][question.start : question.end]
        asked.append(Asked(kind if answer else f"{kind}, unanswerable", question.text, answer))
    return TestProfile(profile.notes, asked)


def new_profile(wordings: str, number: int) -> TestProfile:
    """In wordings that the grammar lacks. A quarter of the notes are left out, and still asked for."""
    grammar, profile = Grammar(WORDS, random.Random(f"{wordings} {number}")), TestProfile([], [])

    def value(kind: str) -> str:
        drawn = (grammar.draw(kind) for _ in range(10_000))
        return next(value for value in drawn if is_reserved(value))

    name = value("name")
    for row, line in enumerate((WORDINGS / f"{wordings}.txt").read_text(encoding="utf-8").splitlines()):
        kind, note, question, *others = line.replace("{n}", name).split(" | ")
        if (row + number) % 4 == 0:
            profile.asked.append(Asked("new, unanswerable", question, None))
            continue
        answer = value(kind)
        profile.notes.append(note.replace("{v}", answer))
        profile.asked.extend([Asked("new", question, answer), *(Asked("foreign", text, answer) for text in others)])
    return profile


def is_right(asked: Asked, reply: str | None, *, whole: bool = False) -> bool:
    """A reply must hold the value. With `whole` it may hold nothing else."""
    if asked.answer is None or reply is None:
        return asked.answer == reply
    return reply.casefold() == asked.answer.casefold() if whole else bool(find_phrase(asked.answer, reply))


def refill(store: Path, notes: Sequence[str]) -> None:
    engraft.forget_memories(store, [item.id for item in engraft.list_memories(store)])
    if notes:
        engraft.add_memories(store, texts=notes)


def conditions(reader: engraft.Memory, prompt: engraft.Memory) -> dict[str, Callable[[str], engraft.Answer]]:
    def unaided(question: str) -> engraft.Answer:
        turn = prompt._generated([{"role": "user", "content": question}], (), Sampling(32), InForce())
        return engraft.Answer("".join(turn.pieces), prompt_tokens=turn.prompt_tokens)

    asks = dict.fromkeys(("reader", "shuffled", "emptied"), reader.ask)
    return asks | {"prompt": prompt.ask, "no memory": unaided}


def trials(
    profiles: Sequence[TestProfile], wanted: Sequence[str], store: Path, every: int
) -> Iterator[tuple[str, Asked]]:
    """Fills the store for each. A shuffled memory is another profile's, in the same kind of wordings."""
    for number, profile in enumerate(profiles):
        stocks = {"shuffled": profiles[number ^ 1].notes, "emptied": []}
        held = None
        for condition in wanted:
            if (notes := stocks.get(condition, profile.notes)) is not held:
                refill(store, held := notes)
            slow = condition in ("prompt", "no memory", "shuffled")
            yield from ((condition, asked) for asked in profile.asked[:: every if slow else 1])


def measure(given: argparse.Namespace, store: Path) -> dict[str, object]:
    profiles = [seen_profile(given.wordings, n, plain=n < given.seen) for n in range(given.seen + 2)]
    profiles += [new_profile(given.wordings, number) for number in range(4)]
    results = defaultdict(list)
    engraft.add_memories(store, texts="Nothing yet.")
    with (
        engraft.Memory(store, given.model, reader=given.reader) as reader,
        engraft.Memory(store, given.model, mode="prompt") as prompt,
    ):
        asks = conditions(reader, prompt)
        for condition, asked in trials(profiles, given.conditions.split(","), store, given.every):
            started = time.perf_counter()
            answer = asks[condition](asked.question)
            results[f"{condition}: {asked.kind}"].append((asked, answer, time.perf_counter() - started))
            if given.show and not is_right(asked, answer.answer):
                print(condition, asked, repr(answer.answer), answer.confidence, [item.text for item in answer.sources])
    return {
        name: {
            "questions": len(own),
            "right": round(fmean(is_right(asked, answer.answer) for asked, answer, _ in own), 3),
            "whole": round(fmean(is_right(asked, answer.answer, whole=True) for asked, answer, _ in own), 3),
            "abstains": round(fmean(answer.answer is None for _, answer, _ in own), 3),
            "prompt_tokens": round(fmean(answer.prompt_tokens for _, answer, _ in own)),
            "median_ms": round(1000 * median(seconds for _, _, seconds in own)),
        }
        for name, own in sorted(results.items())
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--reader", type=Path)
    parser.add_argument("--wordings", choices=("test", "tuning"), default="test", help="settings are chosen on tuning")
    parser.add_argument("--seen", type=int, default=6, help="profiles in the grammar's wordings; an even number")
    parser.add_argument("--conditions", default="reader,prompt,no memory,shuffled,emptied")
    parser.add_argument("--every", type=int, default=1, help="ask the slow conditions only every so many questions")
    parser.add_argument("--show", action="store_true", help="print the wrong answers")
    with tempfile.TemporaryDirectory() as folder:
        for line in measure(parser.parse_args(), Path(folder) / "store").items():
            print(json.dumps(dict([line])))
