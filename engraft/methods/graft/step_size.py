"""Measures how large a change to a site must be for this model to notice it."""

from collections.abc import Sequence

import numpy as np
from scipy.special import log_softmax

from engraft.autodiff.gradient import Differentiator
from engraft.runtime.batch import Line
from engraft.training.examples import Example

_EXAMPLES, _HALVINGS = 8, 6
_OCTAVES = -4.0, 14.0  # that are searched, around the size of what the site holds


def noticed_sizes(examples: Sequence[Example], differentiator: Differentiator) -> dict[str, float]:
    """Return, by site, the size of random numbers at the subjects' names that does half of what any size can.

    What they do is the KL divergence on the words that follow. A table that the model leans on reaches that point at
    about the size of its rows, and a faint one far beyond it.
    """
    named = [example for example in examples if example.mentions]
    named = named[:: -(-len(named) // _EXAMPLES)]
    lines = [Line(e.tokens, tuple(range(e.mentions[0].tokens[-1], len(e.tokens)))) for e in named]
    members, batch = next(differentiator.batches(lines))
    places = np.concatenate([cells[named[m].mentions[0].tokens] for m, cells in zip(members, batch.cells, strict=True)])
    rows, base = np.concatenate(batch.rows), differentiator.forward(batch, {})
    before = log_softmax(base.logits[rows], 1)

    def search(site: str) -> float:
        noise = np.zeros_like(stream := base.streams[site])
        noise[places] = np.random.default_rng(0).standard_normal((len(places), stream.shape[1]))
        own = float(np.median(np.abs(stream[places]).mean(1))) or 1.0

        def divergence(octave: float) -> float:
            after = log_softmax(differentiator.forward(batch, {site: noise * own * 2**octave}).logits[rows], 1)
            return float(np.sum(np.exp(before) * (before - after)))

        (low, high), most = _OCTAVES, divergence(_OCTAVES[1])
        for _ in range(_HALVINGS):
            middle = (low + high) / 2
            low, high = (middle, high) if divergence(middle) < most / 2 else (low, middle)
        return float(own * 2 ** ((low + high) / 2))

    return {site: search(site) for site in differentiator.sites}
