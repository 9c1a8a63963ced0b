"""The n-grams of the recalled items that may be the reply."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from engraft.memory.reader.features import Worded
from engraft.memory.reader.pointer import Pointing

NO_ANSWER = "I don't know."

_LOOKED_AT, _MOST = 24, 3
_LEAST_WEIGHT = 0.03


@dataclass(frozen=True)
class Candidate:
    """A possible reply, and its `places` as (item, first character). One with no place is the abstention."""

    text: str
    weight: float
    places: tuple[tuple[int, int], ...] = ()


def candidates(pointing: Pointing, items: Sequence[Worded]) -> list[Candidate]:
    """List the likely replies, the heaviest first. An n-gram that several items hold has their weights together."""
    weights, places = defaultdict[str, float](float), defaultdict(list)
    for place in np.argsort(-pointing.spans, axis=None, kind="stable")[:_LOOKED_AT]:
        item, first, last = map(int, np.unravel_index(place, pointing.spans.shape))
        if (weight := float(pointing.spans[item, first, last])) > 0:
            start, end = items[item].spans[first][0], items[item].spans[last][1]
            text = items[item].text[start:end]
            if weight > weights[text] / 20:
                places[text].append((item, start))
            weights[text] += weight
    found = [Candidate(text, weight, tuple(places[text])) for text, weight in weights.items()]
    best, *others = sorted(found, key=lambda candidate: -candidate.weight)
    kept = [best, *(other for other in others[: _MOST - 1] if other.weight > _LEAST_WEIGHT)]
    # What is spread over other spans still speaks for there being an answer.
    scale = (1 - pointing.none) / sum(candidate.weight for candidate in kept)
    kept = [Candidate(candidate.text, candidate.weight * scale, candidate.places) for candidate in kept]
    return sorted([*kept, Candidate(NO_ANSWER, pointing.none)], key=lambda candidate: -candidate.weight)
