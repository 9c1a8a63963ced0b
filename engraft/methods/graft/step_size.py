"""Measures how large a change to a site must be for this model to notice it."""

import numpy as np
from scipy.special import softmax

from engraft.augment.templates import MENTIONS
from engraft.autodiff.gradient import Differentiator
from engraft.llama.batch import Line

_NAMES = ("Orla Venn", "Kasimir Adeyemi", "Fernhill")
_HALVINGS = 6
_OCTAVES = -4.0, 12.0  # that are searched, around the size of what the site holds


def noticed_sizes(differentiator: Differentiator) -> dict[str, float]:
    """Return, by site, the size of random numbers at a name's last token that changes half of what is predicted there.

    That is a total variation of a half. A table that the model leans on gets there at about the size of its rows, and
    a faint one far beyond it. The names are always the same, so that the result is the model's alone.
    """
    model = differentiator.model
    texts = [text.partition("{")[0] + name for text in MENTIONS for name in _NAMES]
    starts = [(*model.start_tokens, *model.tokenise(text)) for text in texts]
    _, batch = next(differentiator.batches([Line(start, (len(start) - 1,)) for start in starts]))
    places, rows = [cells[-1] for cells in batch.cells], np.concatenate(batch.rows)
    base = differentiator.forward(batch, {})
    before = softmax(base.logits[rows], 1)

    def search(site: str) -> float:
        noise = np.zeros_like(stream := base.streams[site])
        noise[places] = np.random.default_rng(0).standard_normal((len(places), stream.shape[1]))
        own, (low, high) = float(np.median(np.abs(stream[places]).mean(1))) or 1.0, _OCTAVES
        for _ in range(_HALVINGS):
            middle = (low + high) / 2
            after = softmax(differentiator.forward(batch, {site: noise * own * 2**middle}).logits[rows], 1)
            low, high = (middle, high) if np.minimum(before, after).sum(1).mean() > 0.5 else (low, middle)
        return float(own * 2 ** ((low + high) / 2))

    return {site: search(site) for site in differentiator.sites}
