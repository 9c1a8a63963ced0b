"""How far an overlay moves the model on text that has nothing to do with its facts."""

from pathlib import Path

import numpy as np

from engraft.progress import Progress, Update
from engraft.runtime.batch import Line, pack_shared
from engraft.runtime.context import Context

NEUTRAL_TEXT = Path(__file__).with_name("neutral.txt")
WINDOW = 256  # tokens read at a time, each window from an empty memory


def mean_divergence(base: Context, changed: Context, text: str, progress: Progress) -> float:
    """KL(base ‖ changed) over the whole vocabulary, in nats a token."""
    start, tokens = base.model.start_tokens, base.model.tokenise(text)
    total = 0.0
    for first in range(0, len(tokens), WINDOW):
        progress(Update("Reading neutral text", first, len(tokens)))
        window = (*start, *tokens[first : first + WINDOW])
        batch = pack_shared([Line(window, tuple(range(len(start), len(window))))])
        base.clear()
        changed.clear()
        for before, after in zip(base.decode(batch), changed.decode(batch), strict=True):
            if not np.array_equal(before, after):
                p, q = _log_probabilities(before), _log_probabilities(after)
                total += float(np.exp(p) @ (p - q))
    return total / len(tokens)


def _log_probabilities(logits: np.ndarray) -> np.ndarray:
    shifted = logits.astype(np.float64) - logits.max()
    return np.asarray(shifted - np.log(np.exp(shifted).sum()))
