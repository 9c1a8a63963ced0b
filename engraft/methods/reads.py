"""Where a text reads entries."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np


@dataclass(frozen=True)
class Reads:
    """Entry `entries[i]` is added to part `parts[i]` of a site's vector, at the token `positions[i]`."""

    positions: np.ndarray
    parts: np.ndarray
    entries: np.ndarray


class Reader(Protocol):
    """Each entry fills one of the `parts` equal parts of every site."""

    parts: int

    def reads(self, tokens: Sequence[int]) -> Reads: ...
