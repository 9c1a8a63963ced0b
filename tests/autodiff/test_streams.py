"""Runs that cover only a part of the model."""

import numpy as np

from engraft.autodiff.gradient import Differentiator
from engraft.llama.batch import Line


def test_the_streams_alone_give_what_a_whole_run_does(miniature):
    with Differentiator(miniature, "qwen4exp", ["table"], threads=1) as differentiator:
        ((_, batch),) = differentiator.batches([Line(tuple(range(5, 17)), (10, 11))])
        deltas = {"table": np.random.default_rng(0).standard_normal((len(batch.tokens), 128))}
        whole, streams = differentiator.forward(batch, deltas), differentiator.streams(batch)
        np.testing.assert_array_equal(streams["table"], whole.streams["table"])
