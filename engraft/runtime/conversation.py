"""One chat at a time, which keeps what it has computed for as long as the next prompt starts alike."""

import codecs
from collections.abc import Generator, Sequence
from dataclasses import dataclass

import numpy as np

from engraft.errors import InputError
from engraft.runtime.batch import Batch, common_length
from engraft.runtime.context import Context


@dataclass(frozen=True)
class Sampling:
    """A `temperature` of 0 is greedy."""

    max_tokens: int = 256
    temperature: float = 0.0
    seed: int | None = None


class Conversation:
    def __init__(self, context: Context) -> None:
        self._context, self._tokens = context, list[int]()

    def reply(self, prompt: Sequence[int], sampling: Sampling) -> Generator[str, None, bool]:
        """A piece of text, which may be empty, for each token. Returns whether the model ended the reply."""
        model, room = self._context.model, self._context.cells - len(prompt)
        if room < 1:
            raise InputError(
                f"The chat has {len(prompt):,} tokens, and there is room for {self._context.cells:,}. Start a new one."
            )
        del self._tokens[self._context.rewind(common_length(self._tokens, prompt[:-1])) :]
        rng, waiting = np.random.default_rng(sampling.seed), list(prompt[len(self._tokens) :])
        decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        for _ in range(min(sampling.max_tokens, room)):
            batch = Batch([], [], [], [len(waiting) - 1])
            for position, token in enumerate(waiting, len(self._tokens)):
                batch.append(token, position, 0)
            (logits,) = self._context.decode(batch)
            self._tokens += waiting
            if sampling.temperature:
                logits = logits + sampling.temperature * rng.gumbel(size=len(logits))
            waiting = [int(logits.argmax())]
            if model.ends_text(waiting[0]):
                return True
            yield decoder.decode(model.spelling(waiting))
        return False
