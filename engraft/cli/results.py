"""How each command's result reads."""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

from engraft.cli.display import say, say_table

if TYPE_CHECKING:
    from engraft import Demo, Evaluation, Fact, Written

_DEMO_QUESTIONS = 4


def cue(fact: Fact) -> str:
    return fact.relation or fact.question or fact.prompt or fact.statement or fact.sentences[0]


def say_written(written: Written) -> None:
    size = written.path.stat().st_size / 1000
    say(f"Wrote {len(written.facts)} fact{'s' * (len(written.facts) != 1)} to {written.path} ({size:.0f} KB).")
    if written.weak:
        say('These failed most of their held-out sentences. Give each more wordings, under "sentences":')
        say_table(("", "", "", ""), [(f"  {f.id}", f.subject, cue(f), f.answer) for f in written.weak])


def say_evaluation(evaluation: Evaluation) -> None:
    names = {
        "exact": f"Exact answers, of {evaluation.probes} probes",
        "completion_exact": "  in completions",
        "chat_exact": "  in chat",
        "first_token": "First token ranks first",
        "stops": "Chat replies that stop",
    }
    rows = [
        (label, f"{getattr(evaluation, f'base_{name}'):.2f}", f"{getattr(evaluation, name):.2f}")
        for name, label in names.items()
        if getattr(evaluation, name) is not None
    ]
    say_table(
        ("", "base", "overlay"), [*rows, ("KL on neutral text, nats a token", "", f"{evaluation.neutral_kl:.5f}")]
    )


def say_description(description: dict[str, Any]) -> None:
    def reads(value: Any) -> str:
        if isinstance(value, dict):
            return "\n".join(f"{key.replace('_', ' ')}: {reads(item)}" for key, item in value.items() if item != "")
        if isinstance(value, list):
            return ", ".join(map(reads, value))
        return f"{value:.3g}" if isinstance(value, float) else "none" if value is None else str(value)

    say_table(("", ""), [(key.replace("_", " "), reads(value)) for key, value in description.items()])


def say_demo(demo: Demo, program: str) -> None:
    chats = [result for result in demo.evaluation.results if result.probe.chat]
    shown = chats[:: max(len(chats) // _DEMO_QUESTIONS, 1)][:_DEMO_QUESTIONS]
    say("Before: the miniature model has never heard of these people, and guesses.")
    say_table(("", ""), [(f"  {result.probe.prompt}", result.base.text) for result in shown])
    say()
    say_written(demo.written)
    say("\nAfter: the same questions, which writing never saw.")
    say_table(("", ""), [(f"  {result.probe.prompt}", result.overlay.text) for result in shown])
    say()
    say_evaluation(demo.evaluation)
    files = [shlex.quote(str(path)) for path in (demo.model, demo.written.path)]
    command = shlex.quote(program if Path(program).name == "engraft" else "engraft")
    say("\nTo serve it (the first run builds the server):")
    say(f"  {command} serve --model {files[0]} --overlay {files[1]}")
    say(f"which runs:\n  llama-server -m {files[0]} --engram-overlay {files[1]}")
