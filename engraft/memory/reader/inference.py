"""Runs a reader: from a question and the recalled items to the words that answer it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from engraft.loading.session import Session
from engraft.memory.embedder import Embedder
from engraft.memory.lexicon import Lexicon
from engraft.memory.reader.candidates import Candidate, candidates
from engraft.memory.reader.features import Wording, pairs
from engraft.memory.reader.file import Reader
from engraft.memory.reader.pointer import Pointer
from engraft.memory.store import Item
from engraft.runtime.context import Context
from engraft.runtime.scheduler import Scheduler

_ABSTAINS_FROM = 0.6  # the probability of no answer


@dataclass(frozen=True)
class Reading:
    """A reader's answer. With no `text` it abstains. `prompt_tokens` counts the question's tokens."""

    text: str | None
    confidence: float | None
    sources: tuple[Item, ...] = ()
    personal: bool = True
    prompt_tokens: int = 0


def pointer_scheduler(session: Session) -> Scheduler:
    """Open the back ends for a pointer's graph. They come with a context, which never decodes."""
    context = session.enter_context(Context(session.model, threads=session.resources.threads, captures_only=True))
    return session.enter_context(Scheduler(context))


class LoadedReader:
    """A reader on an open model. It closes with the session."""

    def __init__(self, reader: Reader, session: Session, embedder: Embedder | None) -> None:
        lexicon, self._tokenise = Lexicon(session.model, session.info), session.model.tokenise
        self._pointer = Pointer(reader.pointer, pointer_scheduler(session))
        self._wording = Wording(lexicon, reader.mean, reader.axes, embedder, reader.meaning_width)

    def read(self, text: str, items: Sequence[Item]) -> Reading:
        """Answer a question word for word from the items."""
        question, *worded = self._wording.worded([text, *(item.text for item in items)])
        pointing = self._pointer.point(pairs(question, worded))
        answers, prompt_tokens = [one for one in candidates(pointing, worded) if one.places], len(self._tokenise(text))
        if pointing.none >= _ABSTAINS_FROM:
            return Reading(None, pointing.none, (), pointing.personal > 0.5, prompt_tokens)
        latest = _latest(answers[0], items, pointing.spans.sum((1, 2)))
        sources = (items[item] for item, _ in latest.places)
        return Reading(latest.text, latest.weight, tuple(dict.fromkeys(sources)), True, prompt_tokens)

    def value(self, text: str) -> tuple[int, int]:
        """Where the part of a note lies that a question would ask for. That comes after its subject, and any "is"."""
        nothing, note = self._wording.worded(["", text])
        after = next((i for i, word in enumerate(note.words[:-1]) if word in ("is", "are", "was", "were", ":")), 0) + 1
        spans = self._pointer.point(pairs(nothing, [note])).spans[0, : len(note.words), : len(note.words)]
        spans[:after] = 0
        first, last = divmod(int(spans.argmax()), len(spans))
        return note.spans[first][0], note.spans[last][1]


def _latest(best: Candidate, items: Sequence[Item], weights: np.ndarray) -> Candidate:
    """Return the answer as the newest of the items that differ in it alone gives it.

    The pointer must give that item some weight: "My car is broken" does not correct "My car is red".
    """
    number, start = best.places[0]
    before, after = items[number].text[:start], items[number].text[start + len(best.text) :]
    alike = [
        i
        for i, item in enumerate(items)
        if weights[i] > weights[number] / 100
        and item.text.startswith(before)
        and item.text.endswith(after)
        and 0 < len(item.text[start : len(item.text) - len(after)].split()) <= len(best.text.split()) + 1
    ]
    newest = max(alike, key=lambda i: (items[i].added, items[i].id), default=number)
    text = items[newest].text[start : len(items[newest].text) - len(after)]
    return best if newest == number else Candidate(text, best.weight, ((newest, start),))
