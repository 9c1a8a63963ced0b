"""`engraft memory`"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import engraft
from engraft.cli import results
from engraft.cli.display import say, say_json, say_table, with_progress
from engraft.cli.options import WRITER_HELP, AsJson, Force, Model, Output, Threads, group

if TYPE_CHECKING:
    from engraft import Item

app = group("Add a note and ask about it at once, with no training.")

Store = Annotated[Path, typer.Argument(help="The store, one SQLite file.", readable=False)]
Mode = Annotated[str, typer.Option(help="reader, or prompt for the model to read the notes without one.")]
Reader = Annotated[Path | None, typer.Option(help="By default, the one that was trained for the model, if it helps.")]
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
    by_text = containing.strip() or everything
    matching = engraft.list_memories(store, containing=containing, moved=True) if by_text else []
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
    """Answer a question from the store, and show the items that the model read."""
    with with_progress(engraft.Memory, store, model, mode=mode, reader=reader, threads=threads) as memory:
        answer = memory.ask(question)
    if as_json:
        say_json(answer.as_dict())
        return
    say("That is not in the notes." if answer.answer is None else answer.answer)
    _say_items(answer.sources)
    if answer.answer and answer.basis == "overlay":
        say("  (from the overlay)")


@app.command()
def train(
    model: Model,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="By default, the cache.")] = None,
    text: Annotated[list[Path] | None, typer.Option(help="Prose to mix in among the notes. May be repeated.")] = None,
    profiles: Annotated[int | None, typer.Option(min=1, help="How many sets of notes to invent.")] = None,
    seed: int = 0,
    threads: Threads = None,
    force: Force = False,
) -> None:
    """Train a model's reader, once. The model itself stays as it is."""
    options: dict[str, Any] = {"texts": text or (), "profiles": profiles, "seed": seed, "force": force}
    trained = with_progress(engraft.train_reader, model, output, threads=threads, **options)
    rows = [("with the reader", trained.scores), ("without", trained.base)]
    say_table(
        (
            "Right replies on held-out topics",
            "Gives the answer",
            "With none, takes no other note's",
            "General knowledge",
        ),
        [(name, *(f"{share:.0%}" for share in vars(scores).values())) for name, scores in rows],
    )
    use = "It is on by default." if trained.helps and output is None else f"Use it with --reader {trained.path}."
    say(f"Saved {trained.path}. {use if trained.helps else 'It did not help, so it stays off.'}")


@app.command()
def consolidate(
    store: Store,
    model: Model,
    output: Output = Path("out.ovl"),
    facts: Annotated[Path | None, typer.Option(help="A file to keep the facts in, to edit and sync.")] = None,
    writer: Annotated[str | None, typer.Option(help=f"{WRITER_HELP} For a table, it finds the items' facts.")] = None,
    move: Annotated[bool, typer.Option("--move", help="Erase the items that the overlay then holds.")] = False,
    seed: int = 0,
    threads: Threads = None,
    force: Force = False,
) -> None:
    """Write the store's items into a lasting overlay."""
    options: dict[str, Any] = {"facts": facts, "writer": writer, "move": move, "seed": seed, "force": force}
    done = with_progress(engraft.consolidate, store, model, output, threads=threads, **options)
    results.say_written(done.written)
    if move:
        say(f"Moved {_items(len(done.moved))}. {output} is now in force wherever {store} is used; keep them together.")
        _say_items(done.moved)
    if done.kept:
        say("These stay in the store too, since their words do not open them in the overlay:")
        _say_items(done.kept)
    if done.skipped:
        say("These were left out, as outdated or since the writer found no fact. With --writer none, all become notes:")
        _say_items(done.skipped)


def _say_items(items: Sequence[Item]) -> None:
    say_table(("", "", ""), [(f"  [{item.id}]", item.text, item.source) for item in items])


def _items(count: int) -> str:
    return f"{count:,} item{'s' * (count != 1)}"
