"""How often general text holds an n-gram, as the model itself reckons. It needs no corpus."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

import numpy as np
from scipy.special import softmax

from engraft.augment.bank import relations, wordings
from engraft.autodiff.gradient import Differentiator
from engraft.overlay.overlay import Key
from engraft.runtime.batch import Line


def frequencies(ngrams: Collection[Key], differentiator: Differentiator) -> dict[Key, float]:
    """Return each one's share of all n-grams: how common its first token is, times the chances of the others."""
    if not ngrams:
        return {}
    model = differentiator.model
    stems = [stem for relation in relations().values() for stem in relation.stems[:1]]
    texts = [model.start_tokens + model.tokenise(text.format(s="It")) for text in (*wordings()["mentions"], *stems)]
    lines = [Line(tuple(text), tuple(range(len(text)))) for text in texts]
    common = np.zeros(model.vocabulary_size)
    for _, chances in _chances(lines, differentiator):
        common += chances.sum(0) / sum(map(len, texts))

    # A text's first token is read in a way of its own, so each n-gram follows a word that says nothing.
    start, following = (*model.start_tokens, *model.tokenise("And")), defaultdict[Key, set[int]](set)
    for ngram in ngrams:
        for end in range(1, len(ngram)):
            following[ngram[:end]].add(ngram[end])
    befores, found = sorted(following), dict[Key, float]()
    lines = [Line(start + before, (len(start + before) - 1,)) for before in befores]
    for number, (chances,) in _chances(lines, differentiator):
        found |= {(*befores[number], token): float(chances[token]) for token in following[befores[number]]}
    return {
        ngram: float(common[ngram[0]] * np.prod([found[ngram[: end + 1]] for end in range(1, len(ngram))]))
        for ngram in ngrams
    }


def _chances(lines: Sequence[Line], differentiator: Differentiator) -> Iterator[tuple[int, np.ndarray]]:
    """Each line's number, with the probabilities [outputs, vocabulary] of the next tokens."""
    for members, batch in differentiator.batches(lines):
        logits = differentiator.forward(batch, {}).logits
        yield from ((member, softmax(logits[rows], 1)) for member, rows in zip(members, batch.rows, strict=True))
