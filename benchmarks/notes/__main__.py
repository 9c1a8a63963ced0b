"""Scores one model on a set of facts: alone, with the facts in its prompt, as notes, and as notes among 10,000.

Replies are kept in the work folder by their rendered prompt, so an interrupted run goes on, and a prompt that two
columns share is answered once.
"""

import argparse
import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import engraft
from benchmarks.notes.crowd import crowd
from benchmarks.notes.tables import table
from engraft.api.evaluate import pasting_for, scoring_server
from engraft.formats.conversations import Conversation, read_conversations
from engraft.formats.facts import read_probes
from engraft.llama.info import read_model_info
from engraft.llama.server import Server
from engraft.measure.asking import NO_OVERLAY, Column
from engraft.measure.subjects import Subjects
from engraft.session import Resources

SETS, CROWD, REPLY_TOKENS, ROOM = Path(__file__).parent, 10_000, 32, 1536

_TEXT = {"type": "object", "properties": {"answer": {"type": "string"}}, "required": ["answer"]}
_CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
_WEATHER = {"name": "get_weather", "description": "The weather in a city", "parameters": _CITY}
# The conversations of these kinds are held with these fields in the request.
OPTIONS: dict[str, dict[str, Any]] = {
    "use": {"max_tokens": 80},
    "prose": {"max_tokens": 64},
    "tools": {"tools": [{"type": "function", "function": _WEATHER}]},
    "schema": {"response_format": {"type": "json_schema", "json_schema": {"schema": _TEXT}}},
}
THINKING = {"chat_template_kwargs": {"enable_thinking": True}, "max_tokens": 512}


@dataclass(frozen=True)
class _Remembering(Server):
    folder: Path

    def post(self, route: str, body: Any) -> Any:
        if route != "/v1/chat/completions":
            return super().post(route, body)
        asked = [super().post("/apply-template", body), body["max_tokens"], body.get("response_format")]
        kept = self.folder / hashlib.sha256(json.dumps(asked).encode()).hexdigest()[:24]
        if not kept.exists():
            kept.write_text(json.dumps(super().post(route, body)))
        return json.loads(kept.read_text())


def _hold(column: Column, conversations: Sequence[Conversation]) -> list[dict[str, Any]]:
    held = []
    for mode in (None, *OPTIONS):
        own = [one for one in conversations if mode == (one.kind if one.kind in OPTIONS else None)]
        options = {"max_tokens": REPLY_TOKENS, **OPTIONS.get(mode or "", {}), **column.options}
        verdicts = replace(column, options=options).conversations(own)
        held += [
            {"kind": one.kind, "asked": one.messages[-1][1], "good": verdict.good, "text": verdict.text}
            for one, verdict in zip(own, verdicts, strict=True)
        ]
    return held


def score(given: argparse.Namespace) -> dict[str, list[dict[str, Any]]]:
    """Return each column's replies, with their verdicts."""
    folder, work = SETS / given.set, given.work / given.model.stem
    work.mkdir(parents=True, exist_ok=True)
    facts = engraft.read_facts(folder / "facts.jsonl")
    conversations = read_conversations(folder / "conversations.jsonl")[: given.first : given.every]
    completions = folder / "completions.jsonl"
    probes = read_probes(completions)[:: given.every] if completions.exists() and not given.first else []
    overlays = [work / f"{given.set}-{size}.ovl" for size in ("alone", "crowded")]
    for path, written in zip(overlays, (facts, crowd(facts, CROWD)), strict=True):
        if not path.exists():
            engraft.write(written, given.model, path, method="notes")

    resources = Resources(threads=given.threads)
    with scoring_server(read_model_info(given.model), overlays, resources, room=ROOM) as started:
        server, subjects = _Remembering(**vars(started), folder=work), Subjects(facts)
        extra = THINKING if given.thinking else {}
        columns = {
            "base": Column(server, subjects, {**extra, **NO_OVERLAY}),
            "prompt": Column(server, subjects, {**extra, **NO_OVERLAY}, pasting_for(server, subjects)),
            "notes": Column(server, subjects, {**extra, "engram_overlays": [{"id": 0}]}),
            "crowded": Column(server, subjects, {**extra, "engram_overlays": [{"id": 1}]}),
        }
        return {
            name: _hold(columns[name], conversations)
            + [
                {"kind": "completion", "asked": probe.prompt, "good": reply.exact, "text": reply.text}
                for probe, reply in zip(probes, columns[name].probes(probes), strict=True)
            ]
            for name in given.columns or columns
        }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.notes", description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("set", choices=("tuning", "test"))
    parser.add_argument("work", type=Path)
    parser.add_argument("--first", type=int, help="hold only so many conversations")
    parser.add_argument("--every", type=int, default=1, help="hold only one in so many")
    parser.add_argument("--columns", nargs="+", choices=("base", "prompt", "notes", "crowded"))
    parser.add_argument("--thinking", action="store_true", help="let the model think before each reply")
    parser.add_argument("--save", type=Path, help="a file for every reply, as JSON")
    parser.add_argument("--threads", type=int)
    arguments = parser.parse_args()
    replies = score(arguments)
    print(table(replies))
    if arguments.save:
        arguments.save.write_text(json.dumps(replies, ensure_ascii=False) + "\n", encoding="utf-8")
