"""What each entry is for, by the place in a text at which it is read."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

import numpy as np

from engraft.training.entries import Entries
from engraft.training.examples import Example

NO_GROUP = -1


@dataclass(frozen=True)
class Roles:
    """`named` is a mask of the entries that lie in a name. Those in one of the `groups` do a like job."""

    named: np.ndarray
    groups: np.ndarray


def entry_groups(examples: Iterable[Example], entries: Entries, free: Collection[int]) -> np.ndarray:
    """Return each entry's group: free entries share one if they fill one part of a site, at one kind of place."""
    groups = np.full(entries.count, NO_GROUP)
    for example in examples:
        reads, names = entries.reads(example.tokens), [mention.tokens for mention in example.mentions]
        places = (
            [name.stop - 1 for name in names],
            [position for name in names for position in name],
            [name.stop for name in names],
            [example.answer.stop],
        )
        for kind, positions in enumerate(places):
            new = np.isin(reads.positions, positions) & (groups[reads.entries] == NO_GROUP)
            groups[reads.entries[new]] = kind * entries.parts + reads.parts[new]
    return np.where(np.isin(np.arange(entries.count), list(free)), groups, NO_GROUP)
