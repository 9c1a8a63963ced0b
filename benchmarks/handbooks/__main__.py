"""python -m benchmarks.handbooks notes|facts DOCUMENT QUESTIONS [DOCUMENT QUESTIONS ...] --model M [--json FILE]

A line of QUESTIONS has a `question`, the regular expressions that its answer must hold (`need`), and either words of
the `passage` that answers it (for `notes`) or what it is `about` (for `facts`). All are model-written.

`notes` writes each document as notes, and asks each question of the base model, of the overlay, and of the base model
with the right passage in its system prompt or before the question. `facts` has the model find a document's facts.
"""

import argparse
import json
import re
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import engraft
from engraft.formats.passages import read_passages
from engraft.llama.server import Server, llama_server

REPLY_TOKENS = 56


def holds(patterns: list[str], text: str) -> bool:
    return all(re.search(pattern, text, re.IGNORECASE | re.DOTALL) for pattern in patterns)


def ask(server: Server, question: str, system: str = "", **fields: Any) -> tuple[str, list[str]]:
    """Return the reply, and the notes that were read."""
    messages = [{"role": "system", "content": system}] * bool(system) + [{"role": "user", "content": question}]
    body = {"messages": messages, "max_tokens": REPLY_TOKENS, "temperature": 0}
    reply = server.post("/v1/chat/completions", body | fields)
    return reply["choices"][0]["message"]["content"], [note["text"] for note in reply.get("engram_notes", ())]


def notes(document: Path, wanted: list[Any], model: Path) -> list[dict[str, Any]]:
    passages, rows = [passage.in_context for passage in read_passages(document)], []
    with tempfile.TemporaryDirectory() as scratch:
        overlay = engraft.write(document, model, Path(scratch) / "notes.ovl", method="notes").path
        with (
            llama_server(model, [overlay], arguments=["-c", "8192", "-np", "4"]) as server,
            ThreadPoolExecutor(4) as pool,
        ):
            for one in wanted:
                question, right = one["question"], next(text for text in passages if one["passage"] in text)
                system = f"You are a helpful assistant.\n\nFacts you know:\n{right}"
                asked = {
                    "base": pool.submit(ask, server, question, engram_overlays=[]),
                    "notes": pool.submit(ask, server, question),
                    "pasted as system prompt": pool.submit(ask, server, question, system, engram_overlays=[]),
                    "pasted before the question": pool.submit(
                        ask, server, f"{right}\n\n{question}", engram_overlays=[]
                    ),
                }
                replies, opened = {arm: one.result()[0] for arm, one in asked.items()}, asked["notes"].result()[1]
                scores = {arm: holds(one["need"], said) for arm, said in replies.items()}
                is_open = any(one["passage"] in note for note in opened)
                rows.append({"question": question, **scores, "right note open": is_open, "notes open": len(opened)})
                print(json.dumps(rows[-1] | {"replies": replies, "opened": opened}, ensure_ascii=False), flush=True)
    return rows


def facts(document: Path, wanted: list[Any], model: Path) -> list[dict[str, Any]]:
    """A listed fact is found if an answer holds its value, and the rest of that fact says what it is the value of."""
    started, found = time.perf_counter(), engraft.read_facts(document, writer=model)
    for fact in found:
        print(fact.subject, fact.cue, fact.answer, sep=" | ")
    print(f"{len(found)} facts in {time.perf_counter() - started:.0f} s")

    def gives(fact: engraft.Fact, one: Any) -> bool:
        rest = " ".join((fact.subject, fact.cue, fact.statement or "")).replace(fact.answer, " ")
        return holds(one["need"], fact.answer) and holds([one["about"]], rest)

    return [{"question": one["question"], "found": any(gives(fact, one) for fact in found)} for one in wanted]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=("notes", "facts"))
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--model", type=Path, required=True)
    parser.add_argument("--json", type=Path, help="Where to save each question's result.")
    options, results = parser.parse_args(), {}
    for document, questions in zip(options.files[::2], options.files[1::2], strict=True):
        wanted = [json.loads(line) for line in questions.read_text(encoding="utf-8").splitlines()]
        rows = results[questions.stem] = (notes if options.part == "notes" else facts)(document, wanted, options.model)
        print(questions.stem, len(rows), {key: sum(row[key] for row in rows) for key in list(rows[0])[1:]})
    if options.json:
        options.json.write_text(json.dumps(results, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
