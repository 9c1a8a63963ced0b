"""Runs a reader: from a question and the recalled items to the words that answer it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from engraft.loading.session import Session
from engraft.memory.embedder import Embedder
from engraft.memory.lexicon import Lexicon
from engraft.memory.reader.candidates import Candidate, candidates
from engraft.memory.reader.features import LONGEST_QUESTION, Wording, pairs
from engraft.memory.reader.file import Reader
from engraft.memory.reader.gates import Gates, mixed
from engraft.memory.reader.pointer import Pointer
from engraft.memory.store import Item

LONGEST_LINE = 2048  # tokens of a question with its reply

_ABSTAINS_FROM = 0.6  # the probability of no answer


@dataclass(frozen=True)
class Reading:
    """A reader's answer. With no `text` it abstains. `prompt_tokens` is 0 if the model was not run."""

    text: str | None
    confidence: float | None
    sources: tuple[Item, ...] = ()
    personal: bool = True
    prompt_tokens: int = 0


class LoadedReader:
    """A reader on an open model. It closes with the session."""

    def __init__(self, reader: Reader, session: Session, embedder: Embedder | None) -> None:
        differentiator = session.enter_context(session.differentiator([reader.site], LONGEST_LINE))
        lexicon, self._copying = Lexicon(session.model, session.info), reader.copying
        self._pointer = Pointer(reader.pointer, session.enter_context(differentiator.scheduler()))
        self._gates = Gates(reader.gates, reader.size, lexicon, differentiator)
        self._wording = Wording(lexicon, reader.mean, reader.axes, embedder, reader.meaning_width)

    def read(self, text: str, items: Sequence[Item], *, alone: bool = False) -> Reading:
        """Answer a question word for word from the items. With `alone` the pointer chooses without the model."""
        question, *worded = self._wording.worded([text, *(item.text for item in items)])
        pointing = self._pointer.point(pairs(question, worded))
        counted, prompt_tokens = candidates(pointing, worded), 0
        weights = [candidate.weight for candidate in counted]
        if not alone:
            asked = question.text[: question.spans[:LONGEST_QUESTION][-1][1]][:300]
            replies = self._gates.replies(asked, counted, [c.text for c in counted if c.weight > 0.02])
            found = zip(replies, self._gates.probabilities(replies), strict=True)
            weights = [mixed(reply, modelled, self._copying) for reply, modelled in found]
            prompt_tokens = replies[0].line.outputs[0] + 1
        shares = {candidate: weight / (sum(weights) or 1) for candidate, weight in zip(counted, weights, strict=False)}
        answers = [candidate for candidate in shares if candidate.places]
        if (none := 1 - sum(map(shares.__getitem__, answers))) >= _ABSTAINS_FROM:
            return Reading(None, none, (), pointing.personal > 0.5, prompt_tokens)
        best = max(answers, key=shares.__getitem__)
        latest = _latest(best, items, pointing.spans.sum((1, 2)))
        sources = (items[item] for item, _ in latest.places)
        return Reading(latest.text, shares[best], tuple(dict.fromkeys(sources)), True, prompt_tokens)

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
