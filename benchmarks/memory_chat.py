"""Scores follow-ups: with the reader, in the prompt, and each of those without the rules that reword them."""

import argparse
import json
import random
import re
import tempfile
import tomllib
from collections import defaultdict
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import engraft
from benchmarks.memory import WORDINGS, WORDS
from engraft.facts.fact import find_phrase
from engraft.memory.prompts import question_with_notes
from engraft.memory.synthetic.grammar import Grammar
from engraft.memory.synthetic.profiles import is_reserved
from engraft.memory.written import InForce
from engraft.runtime.conversation import Sampling

Messages = list[dict[str, str]]

_TOKENS = 32


def profile(number: int) -> tuple[list[str], list[list[str]]]:
    """The notes and the chats, with values that the reader's training never draws."""
    grammar = Grammar(WORDS, random.Random(f"follow-ups {number}"))
    given = tomllib.loads((WORDINGS / "followups.toml").read_text(encoding="utf-8"))

    @cache
    def value(slot: str) -> str:
        return next(filter(is_reserved, (grammar.draw(slot.split()[0]) for _ in range(10_000))))

    def filled(texts: list[str]) -> list[str]:
        return [re.sub(r"\{(.+?)\}", lambda slot: value(slot[1]), text) for text in texts]

    return filled(given["notes"]), list(map(filled, given["chats"]))


def reworded(memory: engraft.Memory, messages: Messages) -> str:
    return "".join(memory.stream(messages, max_tokens=_TOKENS).pieces)


def retrieved(memory: engraft.Memory, messages: Messages) -> str:
    """Plain retrieval: recall by all of the user's messages, and show the model the whole chat."""
    items = memory.recall(" ".join(message["content"] for message in messages[::2]))
    asked = {"role": "user", "content": question_with_notes(messages[-1]["content"], items)}
    return "".join(memory._generated([*messages[:-1], asked], (), Sampling(_TOKENS), InForce()).pieces)


def measure(given: argparse.Namespace, store: Path, number: int, marks: dict[str, list[bool]]) -> None:
    """Every condition gets the same chat so far, with the reader's real replies."""
    notes, chats = profile(number)
    engraft.add_memories(store, texts=notes)
    with (
        engraft.Memory(store, given.model, threads=given.threads) as reader,
        engraft.Memory(store, given.model, mode="prompt", threads=given.threads) as prompt,
    ):
        conditions: dict[str, Callable[[Messages], str]] = {
            "reader": partial(reworded, reader),
            "reader, last message alone": lambda messages: reworded(reader, messages[-1:]),
            "prompt": partial(reworded, prompt),
            "prompt, plain retrieval": partial(retrieved, prompt),
        }
        for *earlier, last, answer in chats:
            messages: Messages = []
            for text in earlier:
                messages.append({"role": "user", "content": text})
                messages.append({"role": "assistant", "content": reworded(reader, messages)})
            for name, ask in conditions.items():
                reply = ask([*messages, {"role": "user", "content": last}])
                is_right = bool(find_phrase(answer or "I don't know", reply))
                marks[name + ", unanswerable" * (not answer)].append(is_right)
                if given.show and not is_right:
                    print(name, [message["content"] for message in messages], last, repr(reply), repr(answer))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--profiles", type=int, default=2)
    parser.add_argument("--threads", type=int)
    parser.add_argument("--show", action="store_true", help="print the wrong replies")
    arguments, found = parser.parse_args(), defaultdict[str, list[bool]](list)
    with tempfile.TemporaryDirectory() as folder:
        for index in range(arguments.profiles):
            measure(arguments, Path(folder) / str(index), index, found)
    print(json.dumps({name: {"right": sum(own), "of": len(own)} for name, own in sorted(found.items())}))
