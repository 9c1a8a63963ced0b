"""How often n-grams of tokens occur in general text."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import safetensors.numpy

from engraft.errors import InputError
from engraft.files import cache_folder, make_folder, replacing

LONGEST = 4
CAPACITY = 4_000_000  # n-grams; beyond that the rarest are dropped

_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True, eq=False)
class Counts:
    """The `counts` of n-grams, by their ascending `hashes`. With no text counted, every n-gram is unseen."""

    hashes: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint64))
    counts: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    tokens: int = 0

    def of(self, ngram: Sequence[int]) -> int:
        """An n-gram's count. One that is too long to be counted has that of its rarest part."""
        if not len(self.hashes):
            return 0
        wanted = _hashes(np.array(ngram), min(len(ngram), LONGEST))
        places = np.minimum(np.searchsorted(self.hashes, wanted), len(self.hashes) - 1)
        return int(np.where(self.hashes[places] == wanted, self.counts[places], 0).min())

    def percentile(self, ngram: Sequence[int]) -> float:
        """The share of the counted n-grams that are no more common than this one. 0 if it is unseen."""
        return float(np.searchsorted(self._ascending, self.of(ngram), "right")) / max(len(self.counts), 1)

    @cached_property
    def _ascending(self) -> np.ndarray:
        return np.sort(self.counts)


def count(texts: Iterable[Sequence[int]], capacity: int = CAPACITY) -> Counts:
    """Count the texts' n-grams, keeping at most `capacity`. The count of one that was once dropped is too low."""
    total, tokens = Counts(), 0
    waiting: list[np.ndarray] = []
    for text in texts:
        waiting += [_hashes(np.array(text), length) for length in range(1, min(LONGEST, len(text)) + 1)]
        tokens += len(text)
        if LONGEST * (tokens - total.tokens) > capacity // 2:
            total, waiting = _added(total, waiting, tokens, capacity), []
    return _added(total, waiting, tokens, capacity)


def counts_file(tokenizer: int) -> Path:
    """Where the cache keeps the counts for the tokenizer with this hash."""
    return cache_folder() / "frequency" / f"{tokenizer:016x}.safetensors"


def save_counts(counts: Counts, path: Path) -> None:
    make_folder(path.parent)
    with replacing(path) as temporary:
        arrays = {"hashes": counts.hashes, "counts": counts.counts, "tokens": np.array([counts.tokens])}
        temporary.write_bytes(safetensors.numpy.save(arrays))


def load_counts(path: Path) -> Counts:
    if not path.exists():
        return Counts()
    try:
        arrays = safetensors.numpy.load_file(path)
        return Counts(arrays["hashes"], arrays["counts"], int(arrays["tokens"][0]))
    except (safetensors.SafetensorError, KeyError):
        raise InputError(f"{path} is damaged. Remove it, or run `engraft frequency` again.") from None


def _hashes(tokens: np.ndarray, length: int) -> np.ndarray:
    hashes = np.zeros(len(tokens) - length + 1, np.uint64)
    for start in range(length):
        hashes = (hashes ^ (tokens[start : start + len(hashes)] + 1).astype(np.uint64)) * _MULTIPLIER
        hashes ^= hashes >> np.uint64(32)
    return hashes


def _added(total: Counts, new: list[np.ndarray], tokens: int, capacity: int) -> Counts:
    hashes, places = np.unique(np.concatenate([total.hashes, *new]), return_inverse=True)
    counts = np.bincount(places[len(total.hashes) :], minlength=len(hashes))
    counts[places[: len(total.hashes)]] += total.counts
    kept = np.sort(np.argpartition(-counts, capacity)[:capacity]) if len(counts) > capacity else slice(None)
    return Counts(hashes[kept], counts[kept], tokens)
