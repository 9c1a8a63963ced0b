"""Scores follow-ups, yes or no, two notes and lists: with the reader, without its rules, and in the prompt."""

import argparse
import json
import random
import re
import tempfile
import time
import tomllib
from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median

import engraft
from benchmarks.memory import WORDINGS, WORDS
from engraft.facts.fact import find_phrase
from engraft.memory.prompts import question_with_notes
from engraft.memory.reader.candidates import NO_ANSWER
from engraft.memory.synthetic.grammar import Grammar
from engraft.memory.synthetic.profiles import is_reserved
from engraft.memory.written import InForce
from engraft.runtime.conversation import Sampling

Messages = list[dict[str, str]]
Marks = dict[str, list[tuple[bool, float]]]

_TOKENS = 48


@dataclass(frozen=True)
class Profile:
    notes: list[str]
    chats: list[tuple[str, list[str]]]  # each with its kind
    values: Collection[str]


def profile(wordings: str, number: int) -> Profile:
    """Its values all differ. As far as a kind has enough, they are ones that the reader's training never draws."""
    grammar, values = Grammar(WORDS, random.Random(f"chats {wordings} {number}")), dict[str, str]()
    given = tomllib.loads((WORDINGS / f"chats-{wordings}.toml").read_text(encoding="utf-8"))

    def value(slot: re.Match[str]) -> str:
        if slot[1] not in values:
            drawn = [one for _ in range(300) if (one := grammar.draw(slot[1].split()[0])) not in values.values()]
            values[slot[1]] = max(drawn, key=is_reserved)
        return values[slot[1]]

    def filled(texts: list[str]) -> list[str]:
        return [re.sub(r"\{(.+?)\}", value, text) for text in texts]

    chats = [(kind, filled(chat)) for kind, own in given["chats"].items() for chat in own]
    return Profile(filled(given["notes"]), chats, values.values())


def is_right(reply: str, wanted: str, values: Collection[str]) -> bool:
    """The first yes or no counts. A list must hold all of its values and no other."""
    if wanted in ("yes", "no"):
        return re.findall(r"\b(?:yes|no)\b", reply.lower())[:1] == [wanted]
    parts = (wanted or NO_ANSWER.rstrip(".")).split(" & ")
    others = [value for value in values if parts[1:] and not find_phrase(value, wanted)]
    return all(find_phrase(part, reply) for part in parts) and not any(find_phrase(other, reply) for other in others)


def replied(memory: engraft.Memory, messages: Messages) -> str:
    return "".join(memory.stream(messages, max_tokens=_TOKENS).pieces)


def unruled(memory: engraft.Memory, messages: Messages) -> str:
    """One reading of the last message."""
    assert memory._reader
    return memory._reader.read(question := messages[-1]["content"], memory.recall(question)).text or NO_ANSWER


def retrieved(memory: engraft.Memory, kind: str, messages: Messages) -> str:
    """Recall by all of the user's messages, and show the model the whole chat. It is told where yes or no is wanted."""
    items = memory.recall(" ".join(message["content"] for message in messages[::2]))
    question = messages[-1]["content"] + " Answer yes or no." * (kind == "yes or no")
    asked = [*messages[:-1], {"role": "user", "content": question_with_notes(question, items)}]
    return "".join(memory._generated(asked, (), Sampling(_TOKENS), InForce()).pieces)


def measure(given: argparse.Namespace, store: Path, number: int, marks: Marks) -> None:
    """Every condition gets the same chat so far, with the reader's real replies."""
    own = profile(given.wordings, number)
    engraft.add_memories(store, texts=own.notes)
    with engraft.Memory(store, given.model) as reader, engraft.Memory(store, given.model, mode="prompt") as prompt:
        for kind, (*earlier, last, wanted) in own.chats:
            conditions: dict[str, Callable[[Messages], str]] = {
                "reader": partial(replied, reader),
                "no rules": partial(unruled, reader),
                "prompt": partial(retrieved, prompt, kind),
            }
            messages: Messages = []
            for text in earlier:
                messages.append({"role": "user", "content": text})
                messages.append({"role": "assistant", "content": replied(reader, messages)})
            for name in given.conditions.split(","):
                if name == "prompt" and number >= given.prompted:
                    continue
                started = time.perf_counter()
                reply = conditions[name]([*messages, {"role": "user", "content": last}])
                mark = is_right(reply, wanted, own.values), time.perf_counter() - started
                marks[f"{name}: {kind if wanted else 'unanswerable'}"].append(mark)
                if given.show and not mark[0]:
                    print(name, [message["content"] for message in messages], last, repr(reply), repr(wanted))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--wordings", choices=("test", "tuning"), default="test", help="rules are worked out on tuning")
    parser.add_argument("--conditions", default="reader,no rules,prompt")
    parser.add_argument("--profiles", type=int, default=3, help="draws of the values")
    parser.add_argument("--prompted", type=int, default=3, help="how many of those the slow prompt gets")
    parser.add_argument("--show", action="store_true", help="print the wrong replies")
    arguments = parser.parse_args()
    found: Marks = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        for index in range(arguments.profiles):
            measure(arguments, Path(folder) / str(index), index, found)
    for title, marked in sorted(found.items()):
        rights, seconds = zip(*marked, strict=True)
        print(json.dumps({title: {"right": sum(rights), "of": len(rights), "median_ms": round(1e3 * median(seconds))}}))
