"""Adding to a memory store, listing it, and forgetting."""

import re
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from engraft.errors import InputError
from engraft.files import PathLike, Paths, listed
from engraft.formats.passages import Passage, cut_text, read_passages
from engraft.memory.embedder import DEFAULT_EMBEDDER, Embedder, embedder_name, open_embedder
from engraft.memory.recall import fill_meanings
from engraft.memory.store import Item, Store
from engraft.memory.words import one_line, tidy
from engraft.methods.notes import note_of
from engraft.overlay.format import load_overlay
from engraft.progress import Progress, silent


@dataclass(frozen=True)
class Added:
    """The `items` that were added, of which the store lacked `new`. It now holds `total`."""

    items: tuple[Item, ...]
    new: int
    total: int


def add_memories(
    store: PathLike,
    files: Paths = (),
    *,
    texts: str | Sequence[str] = (),
    embedder: PathLike | None = None,
    threads: int | None = None,
    progress: Progress = silent,
) -> Added:
    """Add the notes of files or folders, and `texts`, to a store, which is made if need be. All go in, or none.

    `embedder` is a GGUF, a checkpoint's folder, hf:owner/repo or "none". A store keeps its first.
    Raises InputError for a bad file, no notes, or another embedder.
    """
    notes = [note for path in listed(files) for note in read_passages(Path(path), progress)]
    notes += [
        Passage(piece) for text in ([texts] if isinstance(texts, str) else texts) for piece in cut_text(tidy(text))
    ]
    if not notes:
        raise InputError("There is nothing to add. Give a file or a folder of notes, or a note with --text.")
    with ExitStack() as stack:
        given = None if embedder is None else open_embedder(embedder, threads, progress, stack)
        opened = stack.enter_context(Store(Path(store), create=True))
        if (own := opened.setting("embedder", embedder_name(embedder))) != embedder_name(embedder or own):
            raise InputError(f"{store} has the embedder {own}. Leave --embedder out, or start another store.")
        meaning = _checked(opened, given) if given else store_embedder(opened, threads, progress, stack)
        items, new = opened.add(notes)
        if meaning:
            fill_meanings(opened, meaning, progress=progress)
        return Added(tuple(items), new, opened.count())


def list_memories(store: PathLike, *, containing: str = "", moved: bool = False) -> list[Item]:
    """Return the items `containing` a text, in any case, by id, and with `moved` those in the store's overlay too.

    Raises InputError if the file is no store.
    """
    with Store(Path(store)) as opened:
        every = {item.id: item for item in (*(_moved(opened).values() if moved else ()), *opened.items())}
    wanted = one_line(containing).casefold()
    return [item for _, item in sorted(every.items()) if wanted in one_line(item.text).casefold()]


def forget_memories(store: PathLike, items: int | str | Sequence[int | str]) -> list[Item]:
    """Erase items, by id or whole text, from the file's bytes and the store's own overlay, and return them.

    Raises InputError if one is in neither.
    """
    every = list_memories(store, moved=True)
    known = {item.text: item for item in every} | {str(item.id): item for item in every}
    names = [tidy(str(name)) for name in ([items] if isinstance(items, int | str) else items)]
    if unknown := [name for name in names if name not in known]:
        raise InputError(
            f"{store} has no item {', '.join(map(repr, unknown))}, so nothing was forgotten. "
            "`engraft memory list` shows the ids."
        )
    with Store(Path(store)) as opened:
        erase_items(opened, gone := list(dict.fromkeys(known[name] for name in names)))
    return gone


def erase_items(store: Store, items: Sequence[Item]) -> None:
    """Erase items from a store and from its own overlay, where one may also stand under an earlier id."""
    ids, texts = {item.id for item in items}, {item.text for item in items}
    if facts := [id for id, item in _moved(store).items() if item.id in ids or item.text in texts]:
        from engraft.api.overlays import remove_facts  # which is slow to import

        remove_facts(str(store.overlay), facts)
    store.forget(list(ids))


def _moved(store: Store) -> dict[str, Item]:
    """The items in the store's own overlay, by the ids that `consolidate` gave their facts."""
    if not ((path := store.overlay) and path.exists()):
        return {}
    found = ((fact, re.match(r"item-(\d{1,15})\b", fact.id)) for fact in load_overlay(path).facts)
    return {fact.id: Item(int(id[1]), note_of(fact).text, str(path), "") for fact, id in found if id}


def store_embedder(store: Store, threads: int | None, progress: Progress, stack: ExitStack) -> Embedder | None:
    embedder = open_embedder(store.setting("embedder") or DEFAULT_EMBEDDER, threads, progress, stack)
    return embedder and _checked(store, embedder)


def _checked(store: Store, embedder: Embedder) -> Embedder:
    if store.setting("embedder label", embedder.label) != embedder.label:
        raise InputError(
            f"{store.setting('embedder')} is no longer the embedder that {store.path} was made with. Put that one "
            "back, or add the output of `engraft memory list --json` to a new store."
        )
    return embedder
