"""python -m benchmarks.handbooks extraction|chat [--handbooks NAME ...] [--writer W] [--model M] [--json FILE]

NAME.md is a handbook, and NAME.jsonl lists its facts: what each is `about`, what its answer must hold (`need`, all
regular expressions) and a `question`. Those of HELD_OUT are never for tuning. verdicts.json holds a model-labelled
verdict on each extracted fact: whether it is true to the text.
"""

import argparse
import json
import re
import tempfile
import time
from pathlib import Path
from typing import Any

import engraft
from engraft.runtime.chat import Prompter
from engraft.runtime.context import Context
from engraft.runtime.generate import generate
from engraft.runtime.model import Model

FOLDER = Path(__file__).parent
TUNING, HELD_OUT = ("clinic", "sailing", "studio"), ("pantry", "station")
REPLY_TOKENS = 64


def listed(name: str) -> list[dict[str, Any]]:
    return [json.loads(line) for line in (FOLDER / f"{name}.jsonl").read_text(encoding="utf-8").splitlines()]


def holds(patterns: list[str], text: str) -> bool:
    return all(re.search(pattern, text, re.IGNORECASE) for pattern in patterns)


def gives(fact: engraft.Fact, wanted: dict[str, Any]) -> bool:
    """Whether a fact's answer holds the value, and the rest of the fact says what it is the value of."""
    rest = " ".join(filter(None, (fact.subject, fact.question, fact.statement))).replace(fact.answer, " ")
    return holds(wanted["need"], fact.answer) and holds([wanted["about"]], rest)


def spelt(fact: engraft.Fact) -> str:
    return " | ".join((fact.subject, fact.question or "", fact.answer, fact.statement or ""))


def extraction(name: str, writer: str | None, threads: int | None) -> dict[str, Any]:
    """Recall against the list, and precision by the verdicts. A fact that has no verdict counts as false."""
    facts = engraft.read_facts(FOLDER / f"{name}.md", writer=writer, threads=threads)
    verdicts = json.loads((FOLDER / "verdicts.json").read_text(encoding="utf-8"))
    wanted, given = listed(name), list(map(spelt, facts))
    missed = [one["question"] for one in wanted if not any(gives(fact, one) for fact in facts)]
    return {
        "listed": len(wanted),
        "given": len(facts),
        "recall": round(1 - len(missed) / len(wanted), 3),
        "precision": round(sum(verdicts.get(text, False) for text in given) / len(given), 3),
        "with a question": sum(bool(fact.question) for fact in facts),
        "words in an answer": round(sum(len(fact.answer.split()) for fact in facts) / len(facts), 1),
        "missed": missed,
        "false": [text for text in given if verdicts.get(text) is False],
        "without a verdict": [text for text in given if text not in verdicts],
    }


def chat(name: str, model: Path, writer: str | None, overlay: Path, threads: int | None) -> dict[str, Any]:
    """The share of the listed questions that are answered in chat, before and after `engraft write NAME.md`."""
    wanted, result, started = listed(name), dict[str, Any](), time.perf_counter()
    if not overlay.exists():
        engraft.write(FOLDER / f"{name}.md", model, overlay, writer=writer, threads=threads)
        result["seconds to write"] = round(time.perf_counter() - started)
    result["kilobytes"] = overlay.stat().st_size // 1000
    with Model(model) as loaded, Context(loaded, cells=2048, sequences=16, threads=threads) as context:
        prompts = [Prompter(loaded).conversation([("user", one["question"])]) for one in wanted]
        for label, overlays in (("base", []), ("overlay", [overlay])):
            context.set_overlays(overlays)
            replies = [loaded.text(made.tokens) for made in generate(context, prompts, [REPLY_TOKENS] * len(prompts))]
            right = [holds(one["need"], reply) for one, reply in zip(wanted, replies, strict=True)]
            result[label] = round(sum(right) / len(right), 3)
    pairs = zip(wanted, replies, right, strict=True)
    return result | {"replies": [{"question": one["question"], "reply": said, "right": ok} for one, said, ok in pairs]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=("extraction", "chat"))
    parser.add_argument("--handbooks", nargs="+", default=HELD_OUT, choices=(*TUNING, *HELD_OUT))
    parser.add_argument("--writer", help='By default, the default writer. "none" is for rules alone.')
    parser.add_argument("--model", type=Path, help="The model that the chat part writes to.")
    parser.add_argument("--overlays", type=Path, help="A folder that keeps the overlays. One that is there is used.")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--json", type=Path, help="Where to save the whole result.")
    options, results = parser.parse_args(), {}
    if options.part == "chat" and not options.model:
        parser.error("the chat part needs --model")
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.handbooks:
            if options.part == "extraction":
                results[name] = extraction(name, options.writer, options.threads)
            else:
                overlay = Path(options.overlays or scratch) / f"{name}.ovl"
                results[name] = chat(name, options.model, options.writer, overlay, options.threads)
            print(name, {key: len(value) if isinstance(value, list) else value for key, value in results[name].items()})
    if options.json:
        options.json.write_text(json.dumps(results, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
