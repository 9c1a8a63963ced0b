"""The editing literature's measures, as plain arithmetic. docs/benchmarks.md defines them."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from statistics import fmean, stdev

from benchmarks.suites.forcing import Forced
from engraft.facts.fact import find_phrase
from engraft.measure.evaluation import Z


def success(wanted: Forced, alternative: Forced | None = None) -> float:
    """Against an alternative, 1 for the lower mean token loss. Alone, the share of its tokens that rank first."""
    return fmean(wanted.firsts) if alternative is None else float(fmean(wanted.losses) < fmean(alternative.losses))


def mean_interval(values: Sequence[float]) -> tuple[float, float]:
    spread = Z * stdev(values) / math.sqrt(len(values)) if len(values) > 1 else 0
    return fmean(values) - spread, fmean(values) + spread


def fluency(text: str) -> float:
    """The entropy in bits of the text's 2-grams of words and punctuation, times 1/3, and of its 3-grams, times 2/3."""
    words = re.findall(r"\w+|\S", text)

    def entropy(length: int) -> float:
        counts = Counter(tuple(words[i : i + length]) for i in range(len(words) - length + 1))
        return sum(count / counts.total() * math.log2(counts.total() / count) for count in counts.values())

    return entropy(2) / 3 + 2 * entropy(3) / 3


def consistencies(texts: Sequence[str], references: Sequence[str]) -> list[float]:
    """The TF-IDF cosine of each text to its reference. A word's IDF is 1 + ln((1 + n) / (1 + references with it))."""
    bags = [[Counter(re.findall(r"\w+", text.casefold())) for text in side] for side in (texts, references)]
    holding = Counter(word for bag in bags[1] for word in bag)

    def weighted(bag: Counter[str]) -> dict[str, float]:
        weights = {word: n * (1 + math.log((1 + len(references)) / (1 + holding[word]))) for word, n in bag.items()}
        norm = math.hypot(*weights.values())
        return {word: weight / norm for word, weight in weights.items()}

    pairs = ((weighted(text), weighted(reference)) for text, reference in zip(*bags, strict=True))
    return [sum(weight * reference.get(word, 0) for word, weight in text.items()) for text, reference in pairs]


def answered(replies: Sequence[str], answers: Sequence[str], *, reasoning: bool) -> bool:
    """Whether any phrasing's reply starts with a name of the answer: at once, or after its first "Answer:"."""
    finals = [reply.partition("\nQuestion:")[0].partition("Answer:")[2] if reasoning else reply for reply in replies]
    return any((0, len(name)) in find_phrase(name, final.strip()) for final in finals for name in answers)
