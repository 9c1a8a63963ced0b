"""Sampling, for the benchmarks that have a model write freely."""

import numpy as np

from engraft.llama.generate import Choose


def top_k(k: int, rng: np.random.Generator) -> Choose:
    """Return a sampler among the k likeliest tokens, by their probabilities."""

    def choose(logits: np.ndarray) -> np.ndarray:
        likeliest = np.argpartition(logits, -k, axis=1)[:, -k:]
        noisy = np.take_along_axis(logits, likeliest, 1) + rng.gumbel(size=likeliest.shape)
        return np.asarray(likeliest[np.arange(len(logits)), noisy.argmax(1)])

    return choose
