"""What a gate sees of each prompt: the base model's streams, and the tokens nearby.

Values are added above the sites that gates read, so these streams are also those of the model with the overlay.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from engraft.augment.prompts import Intent, Prompt
from engraft.autodiff.gradient import Differentiator
from engraft.methods.gated.cache import cache_file, cached
from engraft.methods.gated.scopes import Scopes
from engraft.overlay.scope import Scanner
from engraft.progress import Progress, Update, silent
from engraft.runtime.batch import Line
from engraft.runtime.model import Model

_BEFORE_A_VALUE = 4  # tokens of a stem that are recorded as places where no value belongs


@dataclass(frozen=True)
class Moment:
    """A place at which gates are asked: the token `at` of a prompt's `tokens`. `intent` is what is wanted there."""

    prompt: Prompt
    intent: Intent
    tokens: tuple[int, ...]
    at: int
    cues: tuple[int, ...]

    @property
    def in_chat(self) -> bool:
        return self.intent not in (Intent.VALUE, Intent.MENTION)


class Recorder:
    def __init__(self, scopes: Scopes) -> None:
        self._scopes = scopes
        self._scanner = cache(lambda *names: Scanner([scopes.marks, scopes.of_subject(names)], scopes.piece))

    def tokens(self, prompt: Prompt) -> tuple[int, ...]:
        prompter = self._scopes.prompter
        if not prompt.messages:
            return tuple(prompter.tokens(prompt.text))
        return (*prompter.conversation(prompt.messages), *self._scopes.after("So\n", prompt.text))

    def moments(self, prompts: Sequence[Prompt], aliases: Sequence[str] = ()) -> list[Moment]:
        """Return a chat's last token, a stem's last few, and all those of other text at which its subject is near."""
        moments = []
        for prompt in prompts:
            tokens, names = (
                self.tokens(prompt),
                [prompt.name] if prompt.name and prompt.intent != Intent.REVERSE else [],
            )
            count = {Intent.MENTION: len(self._scopes.model.tokenise(prompt.text)), Intent.VALUE: _BEFORE_A_VALUE + 1}
            start = max(len(tokens) - count.get(prompt.intent, 1), 0)
            for at, view in enumerate(self._scanner(*names, *aliases).views(tokens, start), start):
                if (is_last := at == len(tokens) - 1) or view.subjects:
                    moments.append(Moment(prompt, prompt.intent if is_last else Intent.MENTION, tokens, at, view.cues))
        return moments


def record(moments: Sequence[Moment], differentiator: Differentiator, progress: Progress = silent) -> np.ndarray:
    """Return [moments, sites, width]: the streams, each scaled to length one."""
    rows: dict[tuple[int, ...], list[int]] = {}
    for row, moment in enumerate(moments):
        rows.setdefault(moment.tokens, []).append(row)
    texts, found = sorted(rows), dict[int, np.ndarray]()  # neighbours then share their starts
    for members, batch in differentiator.batches([Line(text, (len(text) - 1,)) for text in texts]):
        progress(Update("Getting to know the model (once)", len(found), len(moments)))
        streams = differentiator.streams(batch)
        stacked = np.stack([streams[site] for site in differentiator.sites], 1)
        stacked /= np.maximum(np.linalg.norm(stacked, axis=2, keepdims=True), 1e-20)
        for member, cells in zip(members, batch.cells, strict=True):
            found |= {row: stacked[cells[moments[row].at]].astype(np.float16) for row in rows[texts[member]]}
    return np.stack([found[row] for row in range(len(moments))])


def record_once(moments: Sequence[Moment], differentiator: Differentiator, progress: Progress) -> np.ndarray:
    """Return what `record` does, from the cache if this model has met these moments before."""
    path = _file(moments, differentiator.model, differentiator.sites)
    return cached(path, lambda: {"streams": record(moments, differentiator, progress)})["streams"]


def is_recorded(moments: Sequence[Moment], model: Model, sites: tuple[str, ...]) -> bool:
    return _file(moments, model, sites).exists()


def _file(moments: Sequence[Moment], model: Model, sites: tuple[str, ...]) -> Path:
    return cache_file("streams", (model.fingerprint(), sites, [(moment.tokens, moment.at) for moment in moments]))
