"""What the model itself knows of words: how common they are, and which are alike. It needs no corpus or word list."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

import numpy as np
from scipy.special import softmax

from engraft.augment.templates import ASIDES, MENTIONS
from engraft.autodiff.gradient import Differentiator
from engraft.llama.batch import Line
from engraft.llama.info import ModelInfo
from engraft.llama.stored import find_embeddings
from engraft.overlay.overlay import Key

_WORDS, _COMMON_WORDS, _SIMILAR = 16_000, 200, 10
_LETTER = re.compile(r"[^\W_]|\ufffd")  # a token may be part of a letter's bytes
_FUNCTION_WORD = 7e-4  # the share of general text from which a word says little of a fact


class Lexicon:
    """A token's share of general text is the mean of the model's predictions along a few sentences.

    Words are ranked by the mean of those predictions' fourth roots, so that one which fits a single sentence is not
    common. An n-gram's frequency goes by the larger of the two, since a digit is common just as such a word is.
    """

    def __init__(self, differentiator: Differentiator, info: ModelInfo) -> None:
        self._differentiator, self._model = differentiator, (model := differentiator.model)
        texts = [model.start_tokens + model.tokenise(text.format(subject="it")) for text in (*MENTIONS, *ASIDES)]
        lines = [Line(tuple(text), tuple(range(len(text)))) for text in texts]
        sums = sum(np.stack([chances.sum(0), (chances**0.25).sum(0)]) for _, chances in self._chances(lines))
        means = np.asarray(sums, float) ** [[1], [4]]
        means /= means.sum(1, keepdims=True)
        self._shares, shares = means.max(0), means[1]

        self.commonest_tokens: list[int] = np.argsort(-shares)[: 3 * _WORDS].tolist()
        spelt = ((token, model.text([token])) for token in self.commonest_tokens)
        whole = [(token, text[1:]) for token, text in spelt if text[:1] == " " and text[1:].isalpha()]
        self.names = [word for _, word in whole if word.istitle()][:_COMMON_WORDS]
        self._words = dict([pair for pair in whole if not pair[1][0].isupper()][:_WORDS])
        common = list(self._words)[:_COMMON_WORDS]
        self.common_words = {self._words[token]: float(shares[token]) for token in common}

        self._vectors = _whitened(find_embeddings(info).values(list(self._words)))
        self._numbers = {word: number for number, word in enumerate(self._words.values())}
        self._similar = dict[str, list[str]]()

    def meaning(self, word: str) -> float:
        """Return 1 for a content word, and for a function word the less, the commoner it is."""
        return _FUNCTION_WORD / max(self.common_words.get(word.lower(), 0), _FUNCTION_WORD)

    def is_function_word(self, word: str) -> bool:
        return self.meaning(word) < 1

    def words(self, tokens: Sequence[int]) -> list[int | None]:
        """Return for each token the number of the content word that it is part of, if any."""
        texts, numbers = [""], list[int]()
        for piece in (self._model.text([token]) for token in tokens):
            if not (_LETTER.match(piece) and _LETTER.match(texts[-1][-1:])):
                texts.append("")
            texts[-1] += piece
            numbers.append(len(texts) - 1)
        bare = ["".join(_LETTER.findall(text)) for text in texts]
        content = [n for n, word in enumerate(bare) if len(word) > 1 and not self.is_function_word(word)]
        return [content.index(n) if n in content else None for n in numbers]

    def similar(self, word: str) -> list[str]:
        """Return the words whose embeddings are nearest, or none for a word of several tokens."""
        if word in self._numbers and word not in self._similar:
            words, likeness = list(self._words.values()), self._vectors @ self._vectors[self._numbers[word]]
            self._similar[word] = [words[number] for number in np.argsort(-likeness)[1 : _SIMILAR + 1]]
        return self._similar.get(word, [])

    def next_words(self, texts: Sequence[str], count: int, also: Sequence[str] = ()) -> list[dict[str, float]]:
        """Return the chances of the `count` likeliest words after each text, and of those of `also` that are tokens."""
        model, tokens, words = self._model, list(self._words), list(self._words.values())
        starts = [(*model.start_tokens, *model.tokenise(text)) for text in texts]
        wanted, found = [self._numbers[word] for word in also if word in self._numbers], {}
        for number, chances in self._chances([Line(start, (len(start) - 1,)) for start in starts]):
            own = chances[0, tokens]
            found[number] = {words[i]: float(own[i]) for i in (*np.argsort(-own)[:count], *wanted)}
        return [found[number] for number in range(len(texts))]

    def frequencies(self, ngrams: Collection[Key]) -> dict[Key, float]:
        """Return each one's share of all n-grams: that of its first token, times the chances of the others."""
        # A text's first token is read in a way of its own, so each n-gram follows the commonest token.
        start, by_start = (*self._model.start_tokens, self.commonest_tokens[0]), defaultdict[Key, list[Key]](list)
        found = {ngram: float(self._shares[ngram[0]]) for ngram in ngrams}
        longer = {ngram[:end]: ngram[:-1] for ngram in sorted(ngrams, key=len) for end in range(1, len(ngram))}
        for ngram in ngrams:
            if len(ngram) > 1:
                by_start[longer[ngram[:-1]]].append(ngram)
        lines = [Line(start + before, tuple(range(len(start), len(start + before)))) for before in by_start]
        groups = list(by_start.values())
        for number, chances in self._chances(lines):
            for ngram in groups[number]:
                found[ngram] *= float(chances[range(len(ngram) - 1), ngram[1:]].prod())
        return found

    def _chances(self, lines: Sequence[Line]) -> Iterator[tuple[int, np.ndarray]]:
        """Each line's number, with the probabilities [outputs, vocabulary] of the next tokens."""
        for members, batch in self._differentiator.batches(lines):
            logits = self._differentiator.forward(batch, {}).logits
            yield from ((member, softmax(logits[rows], 1)) for member, rows in zip(members, batch.rows, strict=True))


def _whitened(vectors: np.ndarray) -> np.ndarray:
    """Return unit vectors with about the same spread along every axis. Otherwise common words are near all others."""
    if len(vectors) < 2:
        return vectors
    vectors = vectors - vectors.mean(0)
    spread, axes = np.linalg.eigh(vectors.T @ vectors)
    vectors = vectors @ axes / np.sqrt(spread + 0.1 * spread.mean() + 1e-20)
    return np.asarray(vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-20))
