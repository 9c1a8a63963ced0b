"""One chat at a time, which keeps what it has computed for as long as the next prompt starts alike."""

import codecs
from collections.abc import Generator, Sequence
from dataclasses import dataclass

import numpy as np

from engraft.errors import InputError
from engraft.runtime.batch import common_length
from engraft.runtime.context import Context
from engraft.runtime.generate import decode, greedy


@dataclass(frozen=True)
class Sampling:
    """How a reply is drawn. A `temperature` of 0 is greedy."""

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

        def sample(logits: np.ndarray) -> np.ndarray:
            return greedy(logits + sampling.temperature * rng.gumbel(size=logits.shape))

        limit, choose = min(sampling.max_tokens, room), sample if sampling.temperature else greedy
        for _, token in decode(self._context, [prompt], [limit], choose, len(self._tokens)):
            self._tokens, waiting = self._tokens + waiting, [token]
            if model.ends_text(token):
                return True
            yield decoder.decode(model.spelling([token]))
        return False
