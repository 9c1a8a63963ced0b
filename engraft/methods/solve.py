"""The edit method's joint solve: the changes to the entries that best give every expression the change it wants."""

from collections.abc import Sequence

import numpy as np

_LENGTH_WEIGHTS = {1: 16, 2: 8, 3: 2}  # and 1 for longer n-grams
_COLUMNS_AT_ONCE = 256


def penalty(length: int, percentile: float) -> float:
    """Short n-grams and common ones are read by other text too, so they take less of a change."""
    return 0.01 + 0.05 * (_LENGTH_WEIGHTS.get(length, 1) + 9 * percentile)


def solve(
    active: Sequence[Sequence[int]], repeats: np.ndarray, wanted: np.ndarray, penalties: np.ndarray
) -> np.ndarray:
    """U [entries, width] in (AᵀA + Λ) U = Aᵀ D.

    Each distinct row of A is given once: `active` lists its entries, `repeats` says how often it stands in A, and
    `wanted` [rows, width] is its row of D. `penalties` is Λ's diagonal.
    """
    import scipy.sparse.linalg  # it is slow to import

    starts = np.cumsum([0, *map(len, active)])
    columns = [entry for entries in active for entry in entries]
    a = scipy.sparse.csr_array((np.ones(len(columns)), columns, starts), shape=(len(active), len(penalties)))
    weighted = a.T @ scipy.sparse.diags_array(repeats.astype(float))
    factors = scipy.sparse.linalg.splu((weighted @ a + scipy.sparse.diags_array(penalties)).tocsc())
    changes = np.empty((len(penalties), wanted.shape[1]), np.float32)
    for start in range(0, wanted.shape[1], _COLUMNS_AT_ONCE):
        part = slice(start, start + _COLUMNS_AT_ONCE)
        changes[:, part] = factors.solve(weighted @ wanted[:, part])
    return changes
