"""The overlays that are in force beside a store, and whether a question is theirs to answer."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from engraft.errors import InputError
from engraft.facts.fact import Fact, find_phrase
from engraft.loading.origin import check_overlay
from engraft.memory.phrases import mentions, telling
from engraft.memory.store import Item, Store
from engraft.overlay.format import load_overlay
from engraft.progress import Progress, Update
from engraft.runtime.model import Model


@dataclass(frozen=True)
class InForce:
    """Overlays as they were at one time. One that is `sealed` does not hold its facts' text."""

    paths: tuple[Path, ...] = ()
    facts: tuple[Fact, ...] = ()
    sealed: bool = False

    def named_in(self, text: str) -> list[Fact]:
        return [fact for fact in self.facts if any(find_phrase(name, text) for name in (fact.subject, *fact.aliases))]

    def outranks(self, question: str, items: Sequence[Item]) -> bool:
        """Whether a fact bears more on a question than each of these items does. In a tie the item wins."""
        asked = telling(question)

        def beats(fact: Fact, item: Item) -> bool:
            names = fact.subject, *fact.aliases
            wanted = asked - telling(" ".join(names))
            is_about = any(mentions(item.text, name) for name in names)
            return not is_about or len(wanted & telling(fact.cue)) > len(wanted & telling(item.text))

        named = self.named_in(question)
        return bool(named) and all(any(beats(fact, item) for fact in named) for item in items)


class WatchedOverlays:
    """The `given` overlays and the one that the store's items were moved to, read again whenever a file changes."""

    def __init__(self, given: Sequence[Path], store: Store, model: Model, progress: Progress) -> None:
        self._given, self._store, self._model, self._progress = given, store, model, progress
        self._stamps, self._in_force = list[object](), InForce()

    def current(self) -> InForce:
        """The same object for as long as nothing has changed. A file that cannot be used is left out, with a remark."""
        paths = {path.resolve(): path for path in (*self._given, self._store.overlay) if path}.values()
        if (stamps := list(map(_stamp, paths))) != self._stamps:
            loaded = {}
            for path in paths:
                try:
                    facts = load_overlay(path).facts
                    check_overlay(self._model, path, self._progress)
                    loaded[path] = facts
                except InputError as error:
                    self._progress(Update(None, note=f"{error} Until then, {path} is not in force."))
            every = tuple(fact for facts in loaded.values() for fact in facts)
            self._stamps, self._in_force = stamps, InForce(tuple(loaded), every, not all(loaded.values()))
        return self._in_force


def _stamp(path: Path) -> object:
    try:
        status = path.stat()
    except OSError:
        return path
    return path, status.st_ino, status.st_size, status.st_mtime_ns
