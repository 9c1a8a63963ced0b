"""Erases from a store the items that an overlay answers for."""

import re
from collections.abc import Mapping
from pathlib import Path

from engraft.api.memory_chat import Memory
from engraft.augment.statements import inverted, lowered
from engraft.facts.fact import Fact, find_phrase
from engraft.facts.sentences import sentences_of
from engraft.files import PathLike
from engraft.memory.store import Item, Store
from engraft.overlay.format import load_overlay
from engraft.progress import Progress, Update


class _Rehearsal(Memory):
    """A memory as it would be without the `hidden` items."""

    hidden: frozenset[int] = frozenset()

    def recall(self, question: str) -> list[Item]:
        return [item for item in super().recall(question) if item.id not in self.hidden]

    def knows(self, question: str, fact: Fact) -> bool:
        return bool(find_phrase(fact.answer, self.ask(question).answer or ""))


def move_items(
    store: Path,
    model: PathLike,
    overlay: Path,
    items: Mapping[str, Item],
    *,
    reader: PathLike | None,
    threads: int | None,
    progress: Progress,
) -> tuple[Item, ...]:
    """Put an overlay in force for a store, and then erase and return those `items` that are no longer needed.

    They go by their facts' ids. Without an item, its plain question must be answered, and so must each of the
    overlay's own questions that was answered with it.
    """
    loaded = load_overlay(overlay)
    plain = {fact: _plain_question(items[fact.id].text, fact) for fact in loaded.facts if fact.id in items}
    with Store(store) as opened:
        opened.overlay = overlay
    with _Rehearsal(store, model, reader=reader, threads=threads, progress=progress) as memory:
        asked = {
            fact: [
                question,
                *(p.prompt for p in loaded.probes if p.id == fact.id and p.chat and memory.knows(p.prompt, fact)),
            ]
            for fact, question in plain.items()
            if question
        }
        # An item that has to stay may be taken for the answer to another's question, so the rest are asked again.
        while memory.hidden != (wanted := frozenset(items[fact.id].id for fact in asked)):
            memory.hidden = wanted
            for done, (fact, questions) in enumerate(list(asked.items())):
                progress(Update("Asking without the items", done, len(wanted)))
                if not all(memory.knows(question, fact) for question in questions):
                    del asked[fact]
    with Store(store) as opened:
        # One that was added again meanwhile is newer than what was written.
        moved = tuple(item for item in opened.items(memory.hidden) if item in items.values())
        opened.forget([item.id for item in moved])
    return moved


def _plain_question(note: str, fact: Fact) -> str | None:
    """Ask for the end of a note. There is no question if the note may say more than the fact does."""
    lead = note.rstrip(".").removesuffix(answer := fact.answer.rstrip(".")).strip()
    if not note.rstrip(".").endswith(answer) or sentences_of(note)[1:] or re.search(r"[,;(]| and | but ", lead):
        return None
    if described := re.fullmatch(r"(.+) (is|are|was|were)", lead):
        return f"What {described[2]} {lowered(described[1])}?"
    turned = inverted(lowered(lead), fact.subject)
    return turned and f"What {turned}?"
