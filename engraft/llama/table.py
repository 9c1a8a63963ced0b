"""A model's own n-gram table, and which of its rows a text reads."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True)
class Table:
    """The addressing of `qwen4exp` and `deepseek41`.

    Each layer that reads the table has its own multipliers and heads: `heads_per_length` for each length of n-gram
    from 2 up. Before the start of a text every token reads as `pad_token`. Where that is `qwen4exp`'s end token, it
    `cuts` the window too. With a `token_map`, tokens are mapped before they are hashed.
    """

    multipliers: tuple[tuple[int, ...], ...]
    head_sizes: tuple[int, ...]
    head_offsets: tuple[int, ...]
    heads_per_length: int
    row_width: int
    pad_token: int
    cuts: bool
    token_map: np.ndarray | None = field(default=None, compare=False, repr=False)

    @property
    def heads(self) -> int:
        """Of all layers together."""
        return len(self.head_sizes)

    @property
    def row_count(self) -> int:
        return max(offset + size for offset, size in zip(self.head_offsets, self.head_sizes, strict=True))

    @property
    def longest_ngram(self) -> int:
        return len(self.multipliers[0])

    @property
    def head_lengths(self) -> np.ndarray:
        """The length of the n-gram that each head hashes."""
        return np.tile(np.repeat(np.arange(2, self.longest_ngram + 1), self.heads_per_length), len(self.multipliers))

    def rows_of(self, ngram: Sequence[int]) -> list[int]:
        """The rows that the heads of its length read for an n-gram."""
        return list(self.rows(ngram)[-1, self.head_lengths == len(ngram)].tolist())

    def rows(self, tokens: Sequence[int]) -> np.ndarray:
        """[tokens, heads]."""
        before = self.longest_ngram - 1
        padded = np.array([*[self.pad_token] * before, *tokens])
        windows = np.stack([padded[before - back : len(padded) - back] for back in range(before + 1)], axis=1)
        if self.cuts:
            windows[:, 1:][np.logical_or.accumulate(windows[:, 1:] == self.pad_token, axis=1)] = self.pad_token
        ids = (windows if self.token_map is None else self.token_map[windows]).astype(np.uint64)
        mixed = np.bitwise_xor.accumulate(ids[:, None] * np.array(self.multipliers, np.uint64), axis=2)[:, :, 1:]
        by_head = np.repeat(mixed, self.heads_per_length, axis=2).reshape(len(tokens), self.heads)
        return (by_head % np.array(self.head_sizes, np.uint64)).astype(np.int64) + np.array(self.head_offsets)
