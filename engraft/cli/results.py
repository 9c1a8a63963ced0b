"""How each command's result reads."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from engraft.cli.display import say, say_json, say_table

if TYPE_CHECKING:
    from engraft import Baked, Changes, Demo, Difference, Fact, Revised, Written

_DEMO_QUESTIONS = 4
_MOST_LISTED = 10
_NEUTRAL = "KL on neutral text, nats a token"


def _facts(count: int) -> str:
    return f"{count} fact{'s' * (count != 1)}"


def say_facts(facts: Sequence[Fact], as_json: bool) -> None:
    if as_json:
        say_json(list(map(vars, facts)))
    else:
        say_table(("id", "subject", "about", "answer"), [(f.id, f.subject, f.cue, f.answer) for f in facts])


def say_saved_facts(facts: Sequence[Fact], path: Path) -> None:
    say(f"Saved {_facts(len(facts))} to {path}. Read them before you write them: a writer makes mistakes.")


def say_written(written: Written) -> None:
    say(f"Wrote {_facts(len(written.facts))} to {written.path} ({written.path.stat().st_size / 1000:.0f} KB).")
    if written.weak:
        say("These failed most of their held-out sentences:")
    for fact in written.weak:
        say(f"  {fact.id}  {fact.subject}, {fact.cue}: {fact.answer}\n      {written.causes[fact.id]}")


def _say_weak(weak: Sequence[Fact]) -> None:
    if weak:
        say('These failed most of their held-out sentences. Give each more wordings, under "sentences":')
        say_table(("", "", "", ""), [(f"  {f.id}", f.subject, f.cue, f.answer) for f in weak])


def _changes_json(changes: Changes) -> dict[str, Any]:
    return {
        "added": list(map(vars, changes.added)),
        "changed": [{"old": vars(old), "new": vars(new)} for old, new in changes.changed],
        "deleted": list(map(vars, changes.deleted)),
        "unchanged": len(changes.kept),
    }


def _say_changes(changes: Changes) -> None:
    def corrected(old: Fact, new: Fact) -> str:
        return f"{new.answer} (reworded)" if old.answer == new.answer else f"{old.answer} -> {new.answer}"

    rows = [("added", fact, fact.answer) for fact in changes.added]
    rows += [("changed", new, corrected(old, new)) for old, new in changes.changed]
    rows += [("deleted", fact, fact.answer) for fact in changes.deleted]
    say_table(("",) * 5, [(what, fact.id, fact.subject, fact.cue, answer) for what, fact, answer in rows])
    counts = (len(changes.added), len(changes.changed), len(changes.deleted), len(changes.kept))
    say("{} added, {} changed, {} deleted, {} unchanged.".format(*counts))


def say_revised(revised: Revised, as_json: bool, *, dry_run: bool = False) -> None:
    if as_json:
        ids = {"trained": [fact.id for fact in revised.trained], "weak": [fact.id for fact in revised.weak]}
        say_json({"path": revised.path, "facts": len(revised.facts), **_changes_json(revised.changes), **ids})
        return
    _say_changes(revised.changes)
    trained = _facts(len(revised.trained))
    say(f"This would train {trained}." if dry_run else f"Trained {trained}. {revised.path} holds {len(revised.facts)}.")
    _say_weak(revised.weak)


def say_difference(difference: Difference, as_json: bool) -> None:
    rest = {name: value for name, value in vars(difference).items() if name != "changes"}
    if as_json:
        say_json(_changes_json(difference.changes) | rest)
        return
    _say_changes(difference.changes)
    say("Entries: {entries_added} added, {entries_changed} changed, {entries_deleted} deleted.".format(**rest))
    if not difference.same_model:
        say("The two are for different models.")


def say_baked(baked: Baked) -> None:
    say(f"Baked {baked.rows} rows into {baked.path}.")
    say(f"Rounding them to {baked.table_type} made an error of {baked.rounding:.1%} of the change.")
    if baked.baked_exact is not None:
        say(f"Exact answers to its probes: {baked.overlay_exact:.2f} as an overlay, {baked.baked_exact:.2f} baked.")


def say_scores(scores: dict[str, Any]) -> None:
    names = {
        "exact": f"Exact answers, of {scores['probes']} probes",
        "completion_exact": "  in completions",
        "chat_exact": "  in chat",
        "several_exact": "  with several answers",
        "first_token": "First token ranks first",
        "stops": "Chat replies that stop",
        "leakage": "Near-miss names that get the answer",
    }
    rows = [
        (label, f"{scores[f'base_{name}']:.2f}", f"{scores[name]:.2f}")
        for name, label in names.items()
        if scores[name] is not None
    ]
    divergences = {"neutral_kl": _NEUTRAL, "subject_kl": "  after a subject is named in passing"}
    rows += [(label, "", f"{scores[name]:.5f}") for name, label in divergences.items() if scores[name] is not None]
    say_table(("", "base", "overlay"), rows)
    if weak := [(id, fact) for id, fact in scores["by_fact"].items() if fact["exact"] < 0.5]:
        say(f"\n{_facts(len(weak))} missed most probes{', among them' * (len(weak) > _MOST_LISTED)}:")
        listed = [(f"  {id}", f"{fact['exact']:.2f}", ", ".join(fact["siblings"])) for id, fact in weak[:_MOST_LISTED]]
        say_table(("  id", "exact", "gave the answer of"), listed)


def say_doctor(found: dict[str, Any]) -> None:
    kernels = "integer" if found["integer_kernels"] else "F32"
    say(f"The {found['backend']} engine is in {found['engine']}.")
    if found["backend"] == "cpu" != found["suitable_backend"]:
        say(f"This machine looks fit for {found['suitable_backend']}: run `engraft engine build --backend auto`.")
    say(f"The CPU has {found['threads']} threads, {kernels} kernels and {found['free_memory'] / 1e9:.1f} GB free.")
    rows = [
        (d["name"], d["kind"], d["description"], f"{d['free'] / 1e9:.1f}", f"{d['total'] / 1e9:.1f}")
        for d in found["devices"]
    ]
    say_table(("device", "kind", "description", "free GB", "total GB"), rows)
    if not (model := found["model"]):
        say("With --model, this also shows which ops of a write would fall back to the CPU.")
        return
    say(f"{model['gpu_layers']} of the {model['layers']} layers of {model['name']} go onto other devices than the CPU.")
    if model["gpu_layers"]:
        lacking = ", ".join(f"{op} ({count})" for op, count in sorted(model["ops_on_cpu"].items()))
        say(f"Ops of a training step that run on the CPU: {lacking or 'none'}.")


def say_trace(tokens: Sequence[dict[str, Any]]) -> None:
    rows = [(repr(token["text"]), token["entries"] or "", ", ".join(token["facts"])) for token in tokens]
    say_table(("token", "entries", "facts"), rows)


def say_intervals(scores: dict[str, Any]) -> None:
    def figure(name: str) -> str:
        return "{:.3f} ({:.3f} to {:.3f})".format(scores[name], *scores["intervals"][name])

    rows = [(name, figure(f"base_{name}"), figure(name), count) for name, count in scores["counts"].items()]
    say_table(
        ("with 95% intervals", "base", "overlay", "of"), [*rows, (_NEUTRAL, "", f"{scores['neutral_kl']:.5f}", "")]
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
    say_scores(demo.evaluation.as_dict())
    files = [shlex.quote(str(path)) for path in (demo.model, demo.written.path)]
    command = shlex.quote(program if Path(program).name == "engraft" else "engraft")
    say("\nTo serve it (the first run builds the server):")
    say(f"  {command} serve --model {files[0]} --overlay {files[1]}")
    say(f"which runs:\n  llama-server -m {files[0]} --engram-overlay {files[1]}")
