"""A model's own n-gram table, and which of its rows a text reads."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Table:
    """The addressing of `qwen4exp`. Each length of n-gram from 2 up has `heads_per_length` heads, in that order."""

    multipliers: tuple[int, ...]
    head_sizes: tuple[int, ...]
    head_offsets: tuple[int, ...]
    heads_per_length: int
    end_token: int
    row_width: int

    @property
    def heads(self) -> int:
        return len(self.head_sizes)

    @property
    def longest_ngram(self) -> int:
        return len(self.multipliers)

    @property
    def head_lengths(self) -> np.ndarray:
        """The length of the n-gram that each head hashes."""
        return np.repeat(np.arange(2, self.longest_ngram + 1), self.heads_per_length)

    def rows(self, tokens: Sequence[int]) -> np.ndarray:
        """[tokens, heads]. Before the text's start, and from an end token back, every token reads as the end token."""
        shifted = np.asarray(tokens, np.uint64)
        mixed = shifted * np.uint64(self.multipliers[0])
        cut = np.zeros(len(tokens), bool)
        hashes = []
        for multiplier in self.multipliers[1:]:
            shifted = np.concatenate([np.array([self.end_token], np.uint64), shifted])[:-1]
            cut |= shifted == self.end_token
            mixed = mixed ^ np.where(cut, np.uint64(self.end_token), shifted) * np.uint64(multiplier)
            hashes.append(mixed)
        by_head = np.repeat(np.stack(hashes, axis=1), self.heads_per_length, axis=1)
        return (by_head % np.array(self.head_sizes, np.uint64)).astype(np.int64) + np.array(self.head_offsets)
