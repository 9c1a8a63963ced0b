"""Measures how large a change to a site must be for this model to notice it."""

from collections.abc import Sequence

import numpy as np
from scipy.special import softmax

from engraft.autodiff.gradient import Differentiator
from engraft.llama.batch import Line
from engraft.training.examples import Example

_NAMES, _HALVINGS = 12, 6
_OCTAVES = -4.0, 12.0  # that are searched, around the size of what the site holds


def noticed_sizes(examples: Sequence[Example], differentiator: Differentiator) -> dict[str, float]:
    """Return, by site, the size of random numbers at a name's last token that changes half of what is predicted there.

    That is a total variation of a half. A table that the model leans on gets there at about the size of its rows, and
    a faint one far beyond it.
    """
    names = list(dict.fromkeys(e.tokens[: e.mentions[0].tokens.stop] for e in examples if e.mentions))
    names = sorted(names, key=len)[: -(-len(names) // 2)]
    lines = [Line(name, (len(name) - 1,)) for name in names[:: -(-len(names) // _NAMES)]]
    _, batch = next(differentiator.batches(lines * (_NAMES // len(lines))))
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
