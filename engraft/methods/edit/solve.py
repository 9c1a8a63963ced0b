"""The edit method's joint solve: the changes to the entries that best give every example the change it wants."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

_LENGTH_WEIGHTS = {1: 16, 2: 8, 3: 2}  # and 1 for longer n-grams


def penalty(length: int, percentile: float) -> float:
    """An entry's ridge penalty. It is higher for short and common n-grams, which other text reads too."""
    return 0.01 + 0.05 * (_LENGTH_WEIGHTS.get(length, 1) + 9 * percentile)


def solve(
    active: Sequence[Sequence[int]], repeats: np.ndarray, wanted: Iterable[np.ndarray], penalties: np.ndarray
) -> Iterator[np.ndarray]:
    """Yield U [entries, width] in (AᵀA + Λ) U = Aᵀ D, for each D [rows, width] in `wanted`: one site at a time.

    Each distinct row of A is given once: `active` lists its entries, and `repeats` says how often it stands in A.
    `penalties` is Λ's diagonal.
    """
    import scipy.sparse.linalg  # it is slow to import

    starts = np.cumsum([0, *map(len, active)])
    columns = [entry for entries in active for entry in entries]
    a = scipy.sparse.csr_array((np.ones(len(columns)), columns, starts), shape=(len(active), len(penalties)))
    weighted = a.T @ scipy.sparse.diags_array(repeats.astype(float))
    factors = scipy.sparse.linalg.splu((weighted @ a + scipy.sparse.diags_array(penalties)).tocsc())
    return (factors.solve(weighted @ d) for d in wanted)
