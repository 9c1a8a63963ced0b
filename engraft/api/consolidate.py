"""From a memory store to an overlay."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from engraft.api.write import Written, write
from engraft.augment.extraction import add_passage_facts
from engraft.augment.requests import Writer
from engraft.augment.writers import open_writer
from engraft.errors import InputError
from engraft.facts.fact import Fact
from engraft.files import PathLike, require_writable
from engraft.formats.facts import FactList, require_new_facts_file, save_facts
from engraft.formats.passages import Passage
from engraft.llama.info import read_model_info
from engraft.llama.model import Model
from engraft.llama.notes import Notes
from engraft.llama.resolve import resolve_model
from engraft.memory.store import Item, Store, oldest_first
from engraft.methods.notes import NOTES
from engraft.overlay.format import require_replaceable
from engraft.progress import Progress, silent


@dataclass(frozen=True)
class Consolidated:
    """The overlay of a store. `skipped` are the items in which a writer found no fact, or an outdated one.

    `moved` are those that were erased from the store, and `kept` those that were to be moved, but are still needed.
    """

    written: Written
    skipped: tuple[Item, ...]
    moved: tuple[Item, ...] = ()
    kept: tuple[Item, ...] = ()


def consolidate(
    store: PathLike,
    model: PathLike,
    output: PathLike = "out.ovl",
    *,
    facts: PathLike | None = None,
    writer: PathLike | None = None,
    move: bool = False,
    seed: int = 0,
    threads: int | None = None,
    force: bool = False,
    progress: Progress = silent,
) -> Consolidated:
    """Write a store's items into an overlay. The store stays as it is, unless the items are to `move`.

    They become notes, in their own words. On a model with a table a `writer` finds their facts, which are grafted,
    unless there is none or the items are to move. `facts` is a file to keep either in.
    With `move` the store takes the overlay as its own, and an item is erased once its words open it there.
    A store's own overlay is added to, and never replaced.
    Raises InputError if the store is empty, and whatever `write` raises.
    """
    with Store(Path(store)) as opened:
        items, own = oldest_first(opened.items()), opened.overlay
    onto = own if own and own.exists() and own == Path(output).resolve() else None
    if move and own and own.exists() and not onto:
        raise InputError(f"Earlier items of {store} were moved to {own}. Add to that, with -o {own}.")
    if not items:
        raise InputError(f"{store} holds no items. Add some with `engraft memory add`.")
    require_writable(Path(output))
    require_replaceable(Path(output), force or onto is not None)
    if facts is not None:
        require_new_facts_file(Path(facts), force)
    info = read_model_info(resolve_model(model, progress))
    if info.table and not (move or onto) and (finder := open_writer(writer, threads, progress, model=info.path)):
        method, found = "graft", _extracted(items, finder, progress)
    else:
        method, writer = NOTES, None
        found = [Fact(f"item-{item.id}", Path(store).name, item.text, statement=item.text) for item in items]
    if facts is not None:
        save_facts(found, Path(facts))
    written = write(
        found, model, output, method=method, onto=onto, writer=writer, seed=seed, threads=threads, force=force,
        progress=progress,
    )  # fmt: skip
    if move:
        moved = _move(items, Path(store), info.path, written.path)
        return Consolidated(written, (), moved, tuple(sorted(set(items) - set(moved), key=lambda item: item.id)))
    used = {fact.source for fact in found}
    return Consolidated(written, tuple(item for item in items if method != NOTES and f"item {item.id}" not in used))


def _extracted(items: Sequence[Item], writer: Writer, progress: Progress) -> list[Fact]:
    """The newest item is read first, since of two answers to one question the first stays."""
    passages = [Passage(item.text, (), f"item {item.id}") for item in reversed(items)]
    add_passage_facts(found := FactList(), passages, writer, progress)
    if not found.facts:
        raise InputError("The writer found no fact in the items. Name a larger one, or write notes with --writer none.")
    return found.facts[::-1]


def _move(items: Sequence[Item], store: Path, model: Path, overlay: Path) -> tuple[Item, ...]:
    with Model(model, trainable=True) as mapped:
        notes = Notes(mapped.pointer, [overlay])
        ready = {item for item in items if any(item.text in note.text for note in notes.opened([("user", item.text)]))}
    with Store(store) as opened:
        opened.overlay = overlay
        # One that was added again meanwhile is newer than what was written.
        moved = tuple(item for item in opened.items() if item in ready)
        opened.forget([item.id for item in moved])
    return moved
