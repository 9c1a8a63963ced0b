"""What the pointer sees of a question and the items that were recalled for it.

Each item is set beside the question, as a *pair*. A word of a pair has the model's embedding of its tokens, the
embedder's vector, and counts: which of its n-grams stand on the other side, and how many of the items hold it.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from engraft.memory.embedder import Embedder
from engraft.memory.lexicon import Lexicon, unit
from engraft.memory.ranking import Centred
from engraft.memory.words import folded, word_spans

AXES = 128  # of the model's embeddings
COUNTS = 48  # the features that come before the two vectors
LONGEST_QUESTION, LONGEST_ITEM = 48, 80  # words

_SHAPES = 9
_TELLING = [0, 1, 4, 5, 6]  # the kinds of likeness that are also given for a word's neighbours


@dataclass(frozen=True)
class Worded:
    """A text, with a row for each word in `shapes`, `embeddings` and `meanings`. `whole` is the text's meaning."""

    text: str
    spans: list[tuple[int, int]]
    words: list[str]
    shapes: np.ndarray
    embeddings: np.ndarray
    meanings: np.ndarray
    whole: np.ndarray


@dataclass(frozen=True)
class Pair:
    """The pointer's input [words, features]: the question's `asked` words, and then an item's."""

    features: np.ndarray
    asked: int


class Wording:
    """Turns texts into their words' vectors. Without an embedder, meanings are zeros of that `width`."""

    def __init__(
        self, lexicon: Lexicon, mean: np.ndarray, axes: np.ndarray, embedder: Embedder | None, width: int
    ) -> None:
        self._lexicon, self._mean, self._axes, self._embedder, self._width = lexicon, mean, axes, embedder, width
        self._embedding = lru_cache(1 << 16)(self._embed)

    def worded(self, texts: Sequence[str]) -> list[Worded]:
        meanings = list(self._embedder.meanings(texts)) if self._embedder else [None] * len(texts)
        made = []
        for text, meaning in zip(texts, meanings, strict=True):
            spans = word_spans(text)[:LONGEST_ITEM]
            words = [text[start:end] for start, end in spans]
            embeddings = np.array([self._embedding(word) for word in words], np.float16).reshape(-1, AXES)
            vectors = (meaning.words if meaning else np.zeros((len(words), self._width)))[: len(words)]
            whole = meaning.whole if meaning else np.zeros(self._width, np.float32)
            shapes = _shapes(text, spans)
            made.append(Worded(text, spans, [*map(folded, words)], shapes, embeddings, vectors.astype("f2"), whole))
        return made

    def _embed(self, word: str) -> np.ndarray:
        tokens = self._lexicon.model.tokenise(f" {word}" if word[0].isalnum() else word) or [0]
        return unit(unit(self._lexicon.embeddings(tokens) - self._mean).sum(0) @ self._axes)


def _shapes(text: str, spans: Sequence[tuple[int, int]]) -> np.ndarray:
    rows = [
        (
            not (word := text[start:end])[0].isalnum(),
            word[0].isupper(),
            word.isupper(),
            any(map(str.isdigit, word)),
            word.isdigit(),
            len(word) > 2 and not word.isalnum(),
            start == 0,
            end == len(text),
            start > 0 and text[start - 1] != " ",
        )
        for start, end in spans
    ]
    return np.array(rows, bool).reshape(-1, _SHAPES)


def pairs(question: Worded, items: Sequence[Worded], shown: Sequence[int] = (), *, meant: bool = True) -> list[Pair]:
    """Pair the question with each item, or with those `shown`. Unless `meant`, the embedder is left out."""
    asked = question.words[:LONGEST_QUESTION]
    holding = Counter(word for item in items for word in set(item.words))
    own, others = [v[: len(asked)] for v in _vectors(question, meant)], [_vectors(item, meant) for item in items]
    likeness = [_likeness(asked, own, item.words, vectors) for item, vectors in zip(items, others, strict=True)]
    best = np.max([table.max(2, initial=0) for table in likeness], 0)  # for each word of the question, in any item
    wholes, has_meaning = np.array([item.whole for item in items]), bool(meant and items[0].whole.any())
    closeness = np.array([wholes @ question.whole, Centred(wholes).cosines(question.whole)]) * has_meaning
    made = []
    for number in shown or range(len(items)):
        item, table, close = items[number], likeness[number], closeness[:, number]
        of_question, of_item = table.max(2, initial=0), table.max(1, initial=0)
        of_pair = *close, *(2 * (close - closeness.max(1))), has_meaning, 1
        sides = (
            _side(asked, question.shapes, of_question, best - of_question, holding, (1, *of_pair), own),
            _side(item.words, item.shapes, of_item, 0 * of_item, holding, (0, *of_pair), others[number]),
        )
        made.append(Pair(np.vstack(sides), len(asked)))
    return made


def _vectors(text: Worded, meant: bool) -> list[np.ndarray]:
    """The embeddings, the meanings, and what each word means apart from the whole text."""
    meanings = text.meanings.astype(np.float32) * meant
    apart = unit(meanings - np.outer(meanings @ text.whole, text.whole))
    return [text.embeddings.astype(np.float32), meanings, apart]


def _likeness(
    asked: Sequence[str], own: Sequence[np.ndarray], words: Sequence[str], other: Sequence[np.ndarray]
) -> np.ndarray:
    """[7, question's words, item's words]: the same word, stem, bigram or trigram; the three cosines."""
    first, second = np.array(asked, str), np.array(words, str)
    same, stem = first[:, None] == second, first.astype("U4")[:, None] == second.astype("U4")
    around = np.zeros((len(asked) + 2, len(words) + 2), bool)
    around[1:-1, 1:-1] = same
    before, after = around[:-2, :-2], around[2:, 2:]
    cosines = [ours @ theirs.T for ours, theirs in zip(own, other, strict=True)]
    return np.array([same, stem, same & (before | after), same & before & after, *cosines], np.float32)


def _side(
    words: Sequence[str],
    shapes: np.ndarray,
    matches: np.ndarray,
    shortfall: np.ndarray,
    holding: Counter[str],
    of_pair: tuple[float, ...],
    vectors: Sequence[np.ndarray],
) -> np.ndarray:
    held = np.array([holding[word] for word in words])
    rarity, around = 1 / np.maximum(held, 1), np.zeros((len(_TELLING), len(words) + 2))
    around[:, 1:-1] = matches[_TELLING]
    rows = (shapes[: len(words)].T, matches, shortfall[_TELLING], around[:, :-2], around[:, 2:])
    counts = np.vstack([*rows, held == 0, rarity, rarity * matches[0], np.outer(of_pair, np.ones(len(words)))])
    return np.hstack([counts.T, np.zeros((len(words), COUNTS - len(counts))), vectors[0], vectors[2]], dtype=np.float32)
