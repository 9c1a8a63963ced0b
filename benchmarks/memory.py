"""Scores a store on jotted notes: with its reader and without, beside the base model and all notes in the prompt."""

import argparse
import json
import re
import tempfile
import tomllib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import engraft
from engraft.formats.conversations import message_records

SIDES = ("reader", "store", "prompt", "instructed", "base")

_REPLY_TOKENS, _AT_ONCE = 48, 4
_ORDER = "Answer from the notes. If they do not say, reply: I don't know."
_ABSTAINS = re.compile(
    r"not in the notes|(n't|not) (know|have|say|mention|specif|provide|includ)|unable to"
    r"|no (information|mention|record)",
    re.I,
)


def abstains(reply: str) -> bool:
    """Only the first sentence counts, so that an invented answer is not excused by what follows it."""
    return bool(_ABSTAINS.search(reply.partition(". ")[0]))


@contextmanager
def asking(
    side: str, store: Path, given: argparse.Namespace, pasted: Callable[[engraft.Memory, str], Sequence[str]]
) -> Iterator[Callable[[Sequence[str]], list[str]]]:
    """Yield a function from questions to one side's replies.

    The notes that `pasted` chooses are the system prompt's, as in `eval`, on the side "prompt". On "instructed"
    they stand before the question, with an order to abstain where they do not answer it.
    """
    mode = "reader" if side == "reader" else "prompt"
    with engraft.Memory(store, given.model, mode=mode, reader=given.reader, context=1024) as memory:
        assert memory.mode == mode, "this model has no reader"
        memory.parallel = _AT_ONCE

        def reply(question: str) -> str:
            messages: Sequence[tuple[str, str]] = [("user", question)]
            if side == "prompt":
                notes = "\n".join(pasted(memory, question))
                messages = [("system", f"You are a helpful assistant.\n\nFacts you know:\n{notes}"), *messages]
            elif side == "instructed":
                notes = "".join(f"- {note}\n" for note in pasted(memory, question))
                messages = [("user", f"Notes:\n{notes}\n{_ORDER}\n{question}")]
            request: Any = {"messages": message_records(messages), "max_tokens": _REPLY_TOKENS}
            if side in ("reader", "store"):
                request = memory.prepare(request, obey=False).request
            return str(memory.server.post("/v1/chat/completions", request)["choices"][0]["message"]["content"])

        with ThreadPoolExecutor(_AT_ONCE) as pool:
            yield lambda questions: list(pool.map(reply, questions))


def arguments(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("model")
    parser.add_argument("--reader", help="by default, the model's own")
    parser.add_argument("--sides", nargs="+", choices=SIDES, default=SIDES)
    parser.add_argument("--replies", type=argparse.FileType("a"), help="a file to add each reply to, as a JSON line")
    return parser


def is_right(kind: str, reply: str, wanted: str = "", unwanted: str = "") -> bool:
    if kind == "unanswerable":
        return abstains(reply)
    return bool(re.search(wanted, reply, re.I)) and not (unwanted and re.search(unwanted, reply, re.I))


def score(side: str, given: argparse.Namespace, folder: Path) -> dict[str, str]:
    marks = defaultdict[str, list[bool]](list)
    stores = tomllib.loads((Path(__file__).with_name("memory_notes") / f"{given.set}.toml").read_text())["stores"]
    for number, own in enumerate(stores):
        if not (store := folder / str(number)).exists():
            engraft.add_memories(store, texts=own["notes"])
        cases: list[Any] = [("unanswerable", question) for question in own["unanswerable"]]
        cases += [(kind, *case) for kind in ("answerable", "general") for case in own[kind]]
        with asking(side, store, given, lambda *_: own["notes"]) as ask:  # noqa: B023
            for (kind, question, *patterns), reply in zip(cases, ask([case[1] for case in cases]), strict=True):
                marks[kind].append(right := is_right(kind, reply, *patterns))
                if given.replies:
                    print(json.dumps([side, kind, right, question, reply]), file=given.replies, flush=True)
    return {kind: f"{sum(own)} of {len(own)}" for kind, own in sorted(marks.items())}


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--set", choices=("test", "tuning"), default="test")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        for side in given.sides:
            print(json.dumps({side: score(side, given, Path(temporary))}), flush=True)
