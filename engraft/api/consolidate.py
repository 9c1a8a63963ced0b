"""From a memory store to an overlay."""

import re
import tempfile
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from engraft.api.memory_chat import Memory
from engraft.api.memory_moving import move_items
from engraft.api.write import Written, write
from engraft.augment.passages import Passage, extraction_request, supported_facts
from engraft.augment.writers import ask, require_writer
from engraft.errors import InputError
from engraft.facts.fact import find_phrase
from engraft.files import PathLike, require_writable
from engraft.formats.saving import require_new_facts_file, save_records
from engraft.memory.store import Item, Store
from engraft.memory.subjects import subject_before
from engraft.overlay.format import require_replaceable
from engraft.progress import Progress, silent

_REPLY_TOKENS = 128

Record = dict[str, str]


@dataclass(frozen=True)
class Consolidated:
    """The overlay of a store. `skipped` are the items that gave no fact, or whose fact a later item corrects.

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
    reader: PathLike | None = None,
    writer: PathLike | None = None,
    move: bool = False,
    seed: int = 0,
    threads: int | None = None,
    force: bool = False,
    progress: Progress = silent,
) -> Consolidated:
    """Write a store's items into an overlay. The store stays as it is, unless the items are to `move`.

    With `move` the store takes the overlay as its own, and an item is erased once the overlay answers in its place.
    A store's own overlay is added to, and never replaced.
    The reader finds each item's answer, unless a `writer` is to extract its facts. `facts` is a file to keep them in.
    Raises InputError if no item gives a fact, and whatever `write` raises.
    """
    with Store(Path(store)) as opened:
        items, own = sorted(opened.items(), key=lambda item: (item.added, item.id)), opened.overlay
    onto = own if own and own.exists() and own == Path(output).resolve() else None
    if move and own and own.exists() and not onto:
        raise InputError(f"Earlier items of {store} were moved to {own}. Add to that, with -o {own}.")
    if not items:
        raise InputError(f"{store} holds no items. Add some with `engraft memory add`.")
    require_writable(Path(output))
    require_replaceable(Path(output), force or onto is not None)
    if facts is not None:
        require_new_facts_file(Path(facts), force)
    if writer is None:
        with Memory(store, model, reader=reader, threads=threads, progress=progress) as memory:
            if memory.mode != "reader":
                raise InputError("Without a reader, a model must find the facts in the items. Give one with --writer.")
            found = [(item, record) for item in items for record in _pointed_at(item, memory.answer_span(item.text))]
    else:
        found = _extracted(items, writer, threads, progress)
    latest = {_topic(record): (item, record) for item, record in found}
    if not latest:
        raise InputError(f"No item of {store} names a subject and then says something of it. Try a --writer.")
    with ExitStack() as stack:
        file = Path(facts or Path(stack.enter_context(tempfile.TemporaryDirectory())) / "facts.jsonl")
        save_records([record for _, record in latest.values()], file)
        written = write(file, model, output, onto=onto, seed=seed, threads=threads, force=force, progress=progress)
    used = {item for item, _ in latest.values()}
    skipped = tuple(item for item in items if item not in used)
    if not move:
        return Consolidated(written, skipped)
    # An item that corrects another must stay, or the other would answer again.
    topics, counts = Counter(_topic(record) for _, record in found), Counter(item for item, _ in found)
    alone = {record["id"]: item for item, record in found if topics[_topic(record)] == counts[item] == 1}
    moved = move_items(Path(store), model, written.path, alone, reader=reader, threads=threads, progress=progress)
    return Consolidated(written, skipped, moved, tuple(item for item in items if item in used and item not in moved))


def _pointed_at(item: Item, value: tuple[int, int]) -> list[Record]:
    lead, answer = item.text[: value[0]].strip(), item.text[slice(*value)]
    subject = subject_before(lead)
    if (
        not subject
        or not re.search(r"\w", answer)
        or find_phrase(answer, subject)
        or not find_phrase(answer, item.text)
    ):
        return []
    return [{"id": f"item-{item.id}", "subject": subject, "answer": answer, "statement": item.text}]


def _extracted(
    items: list[Item], writer: PathLike, threads: int | None, progress: Progress
) -> list[tuple[Item, Record]]:
    passages = [Passage(item.text, 1) for item in items]
    requests = [extraction_request(passage) for passage in passages]
    replies = ask(require_writer(writer, threads, progress), requests, _REPLY_TOKENS, "Reading", progress)
    return [
        (item, {"id": f"item-{item.id}-{number}", **record})
        for item, passage, reply in zip(items, passages, replies, strict=True)
        for number, record in enumerate(supported_facts(reply, passage), 1)
    ]


def _topic(record: Record) -> tuple[str, ...]:
    cue = record.get("relation") or record["statement"].replace(record["answer"], " ")
    return record["subject"].casefold(), *re.findall(r"\w+", cue.casefold())
