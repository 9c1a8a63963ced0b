"""`engraft memory`, and `chat` and `serve` with --memory."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import engraft
from engraft.cli import results
from engraft.cli.display import plain, questions, remark, say, say_json, say_table, with_progress
from engraft.cli.options import WRITER_HELP, AsJson, Force, Model, Output, Threads, group

if TYPE_CHECKING:
    from engraft import Item, Memory

app = group("Add a note and ask about it at once, with no training.")

Store = Annotated[Path, typer.Argument(help="The store, one SQLite file.", readable=False)]
Mode = Annotated[str, typer.Option(help="reader, or prompt to put the recalled items into the prompt.")]
Reader = Annotated[Path | None, typer.Option(help="By default, the one that was trained or is shipped for the model.")]
Embedder = Annotated[str | None, typer.Option(help="A GGUF, a checkpoint, hf:owner/repo, or none.")]


@app.command()
def add(
    store: Store,
    files: Annotated[
        list[Path] | None, typer.Argument(help="Lines, JSONL, Markdown or folders; - for stdin.", readable=False)
    ] = None,
    text: Annotated[list[str] | None, typer.Option(help="A note. May be repeated.")] = None,
    embedder: Embedder = None,
    threads: Threads = None,
    as_json: AsJson = False,
) -> None:
    """Add notes to a store, which is made if need be."""
    paths = [Path("/dev/stdin") if str(file) == "-" else file for file in files or ()]
    added = with_progress(engraft.add_memories, store, paths, texts=text or (), embedder=embedder, threads=threads)
    if as_json:
        say_json({"items": list(map(vars, added.items)), "new": added.new, "total": added.total})
        return
    known = len(added.items) - added.new
    say(f"Added {_items(added.new)}{f'; {known:,} there already' * bool(known)}. {store} holds {added.total:,}.")


@app.command("list")
def list_(
    store: Store,
    containing: Annotated[str, typer.Option(help="Only items with this text.")] = "",
    as_json: AsJson = False,
) -> None:
    """Show the items, with their ids."""
    items = engraft.list_memories(store, containing=containing)
    if as_json:
        say_json(list(map(vars, items)))
    else:
        _say_items(items)


@app.command()
def forget(
    store: Store,
    items: Annotated[list[str] | None, typer.Argument(help="Each an id, or an item's whole text.")] = None,
    containing: Annotated[str, typer.Option(help="Also every item with this text.")] = "",
    everything: Annotated[bool, typer.Option("--all", help="Every item.")] = False,
    as_json: AsJson = False,
) -> None:
    """Erase items from the store, its indexes and its file's bytes."""
    if not (items or containing.strip() or everything):
        raise engraft.InputError("Say what to forget: ids, --containing TEXT or --all.")
    matching = engraft.list_memories(store, containing=containing) if containing.strip() or everything else []
    gone = engraft.forget_memories(store, [*(items or ()), *(item.id for item in matching)])
    if as_json:
        say_json(list(map(vars, gone)))
        return
    say(f"Forgot {_items(len(gone))}.")
    _say_items(gone)


@app.command()
def ask(
    store: Store,
    question: str,
    model: Model,
    mode: Mode = "reader",
    reader: Reader = None,
    threads: Threads = None,
    as_json: AsJson = False,
) -> None:
    """Answer a question from the store, and show the items that the answer came from."""
    with with_progress(engraft.Memory, store, model, mode=mode, reader=reader, threads=threads) as memory:
        answer = memory.ask(question)
    if as_json:
        say_json(answer.as_dict())
        return
    say("I don't know." if answer.answer is None else answer.answer)
    _say_items(answer.sources)
    if answer.answer and answer.basis == "overlay":
        say("  (from the overlay)")


@app.command()
def train(
    model: Model,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="By default, the cache.")] = None,
    text: Annotated[list[Path] | None, typer.Option(help="Notes or prose to train on too. May be repeated.")] = None,
    lives: Annotated[int | None, typer.Option("--profiles", "--lives", min=1, help="How many to invent.")] = None,
    embedder: Embedder = None,
    seed: int = 0,
    threads: Threads = None,
    force: Force = False,
) -> None:
    """Train a model's reader, once. The model itself stays as it is."""
    trained = with_progress(
        engraft.train_reader,
        model,
        output,
        texts=text or (),
        lives=lives,
        embedder=embedder,
        seed=seed,
        threads=threads,
        force=force,
    )
    say(f"Saved the reader as {trained.path}. On new notes in its own wordings, {trained.success:.0%} were right.")


@app.command()
def consolidate(
    store: Store,
    model: Model,
    output: Output = Path("out.ovl"),
    facts: Annotated[Path | None, typer.Option(help="A file to keep the facts in, to edit and sync.")] = None,
    reader: Reader = None,
    writer: Annotated[str | None, typer.Option(help=f"{WRITER_HELP} It finds the facts in the items.")] = None,
    move: Annotated[bool, typer.Option("--move", help="Erase the items that the overlay then answers for.")] = False,
    seed: int = 0,
    threads: Threads = None,
    force: Force = False,
) -> None:
    """Write the store's items into a lasting overlay."""
    done = with_progress(
        engraft.consolidate,
        store,
        model,
        output,
        facts=facts,
        reader=reader,
        writer=writer,
        move=move,
        seed=seed,
        threads=threads,
        force=force,
    )
    results.say_written(done.written)
    if move:
        say(f"Moved {_items(len(done.moved))}. {output} is now in force wherever {store} is used; keep them together.")
        _say_items(done.moved)
    if done.kept:
        say("These stay in the store too, since they say more than one fact, correct an item, or failed a question:")
        _say_items(done.kept)
    if done.skipped:
        say("These were left out, since they name no subject before their answer, or a later item corrects them:")
        _say_items(done.skipped)


def converse(memory: Memory) -> None:
    """Each line of input is a message. The sources of a reply go to stderr."""
    history: list[dict[str, str]] = []
    for question in questions():
        history.append({"role": "user", "content": question})
        answer = memory.chat(history, streamed=lambda piece: print(plain(piece), end="", flush=True))  # noqa: T201
        say()
        sys.stdout.flush()
        for item in answer.sources:
            remark(f"  [{item.id}] {item.text}")
        if answer.basis == "overlay":
            remark("  (from the overlay)")
        history.append({"role": "assistant", "content": answer.answer or ""})


def _say_items(items: Sequence[Item]) -> None:
    say_table(("", "", ""), [(f"  [{item.id}]", item.text, item.source) for item in items])


def _items(count: int) -> str:
    return f"{count:,} item{'s' * (count != 1)}"
