"""How each command's result reads."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from engraft.cli.display import say, say_json, say_table
from engraft.cli.scoring import say_scores
from engraft.facts.fact import counted

if TYPE_CHECKING:
    from engraft import Baked, Changes, Demo, Difference, Fact, Revised, Written

_DEMO_QUESTIONS = 4


def say_facts(facts: Sequence[Fact], as_json: bool) -> None:
    if as_json:
        say_json(list(map(vars, facts)))
    else:
        say_table(("id", "subject", "about", "answer"), [(f.id, f.subject, _about(f), _answer(f)) for f in facts])


def _about(fact: Fact) -> str:
    return fact.source or "" if fact.is_passage else fact.cue


def _answer(fact: Fact) -> str:
    return _one_line(fact.answer) if fact.is_passage else fact.answer


def _one_line(text: str) -> str:
    return " / ".join(text.splitlines())


def say_saved_facts(facts: Sequence[Fact], path: Path) -> None:
    say(f"Saved {counted(facts)} to {path}. Read them before you write them: a writer makes mistakes.")


def say_written(written: Written, as_json: bool = False) -> None:
    if as_json:
        say_json(vars(written) | {"facts": len(written.facts), "weak": [fact.id for fact in written.weak]})
        return
    how = ", as notes" * (written.method == "notes")
    say(f"Wrote {counted(written.facts)} to {written.path} ({written.path.stat().st_size / 1000:.0f} KB){how}.")
    _say_weak(written)


def _say_weak(result: Written | Revised) -> None:
    if result.weak:
        say("These got a wrong reply to a wording that they were not trained on:")
    for fact in result.weak:
        say(f"  {fact.id}  {fact.subject}, {fact.cue}: {fact.answer}\n      {result.causes[fact.id]}")


def _changes_json(changes: Changes) -> dict[str, Any]:
    return {
        "added": list(map(vars, changes.added)),
        "changed": [{"old": vars(old), "new": vars(new)} for old, new in changes.changed],
        "deleted": list(map(vars, changes.deleted)),
        "unchanged": len(changes.kept),
    }


def _say_changes(changes: Changes) -> None:
    def corrected(old: Fact, new: Fact) -> str:
        return f"{_answer(new)} (reworded)" if old.answer == new.answer else f"{_answer(old)} -> {_answer(new)}"

    rows = [("added", fact, _answer(fact)) for fact in changes.added]
    rows += [("changed", new, corrected(old, new)) for old, new in changes.changed]
    rows += [("deleted", fact, _answer(fact)) for fact in changes.deleted]
    say_table(("",) * 5, [(what, fact.id, fact.subject, _about(fact), answer) for what, fact, answer in rows])
    counts = (len(changes.added), len(changes.changed), len(changes.deleted), len(changes.kept))
    say("{} added, {} changed, {} deleted, {} unchanged.".format(*counts))


def say_revised(revised: Revised, as_json: bool, *, dry_run: bool = False) -> None:
    if as_json:
        ids = {"trained": [fact.id for fact in revised.trained], "weak": [fact.id for fact in revised.weak]}
        say_json({"path": revised.path, "facts": len(revised.facts), **_changes_json(revised.changes), **ids})
        return
    _say_changes(revised.changes)
    trained = counted(revised.trained)
    if dry_run:
        say(f"This would train {trained}." if revised.trained else "This would train nothing.")
    else:
        say(f"Trained {trained}. " * bool(revised.trained) + f"{revised.path} holds {counted(revised.facts)}.")
    _say_weak(revised)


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


def say_trace(tokens: Sequence[dict[str, Any]]) -> None:
    notes = [note for token in tokens for note in token["notes"]]
    if sum(token["entries"] for token in tokens) > len(notes):
        rows = [(repr(token["text"]), token["entries"] or "", ", ".join(token["facts"])) for token in tokens]
        say_table(("token", "entries", "facts"), rows)
    elif not notes:
        say("This text opens no note, and reads no key or row.")
    if notes:
        say("This text opens these notes, the most needed first:")
        say_table(("",), [(f"  {_one_line(note)}",) for note in notes])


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
    say("The miniature knows only its own few sentences, so it fails most conversations with or without the overlay.")
    files = [shlex.quote(str(path)) for path in (demo.model, demo.written.path)]
    command = shlex.quote(program if Path(program).name == "engraft" else "engraft")
    say("\nTo serve it (the first run builds the server):")
    say(f"  {command} serve --model {files[0]} --overlay {files[1]}")
    say(f"which runs:\n  llama-server -m {files[0]} --engram-overlay {files[1]}")
