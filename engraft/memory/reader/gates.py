"""How the counts enter the model: as its own embeddings of the counted tokens, through gates, at one site."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from engraft.autodiff.gradient import Differentiator
from engraft.autodiff.loss import Targets
from engraft.memory.lexicon import Lexicon, unit
from engraft.memory.reader.candidates import Candidate, next_tokens
from engraft.memory.reader.pointer import Weights
from engraft.model.info import TABLE_SITE, ModelInfo, layer_site
from engraft.runtime.batch import Batch, Line, common_length
from engraft.runtime.chat import Prompter

_RANK = 32


def gate_site(info: ModelInfo) -> str:
    return TABLE_SITE if info.table else layer_site(max(min(info.layers * 3 // 4, info.layers - 2), 0))


def random_gates(width: int, site_width: int, rng: np.random.Generator) -> Weights:
    """Start the weights: `direct` scales the embedding, `down` and `up` map it at low rank, `gate` opens both."""
    return {
        "direct": np.ones((1, min(width, site_width)), np.float32),
        "down": rng.standard_normal((_RANK, width), np.float32) / width**0.5,
        "up": np.zeros((site_width, _RANK), np.float32),
        "gate": np.zeros((1, 3), np.float32),
    }


@dataclass(frozen=True)
class Reply:
    """A question and one reply to it. For each of the reply's tokens there is its share of the counts, the counted
    tokens' mean embedding, and what the gate goes by."""

    line: Line
    tokens: np.ndarray
    shares: np.ndarray
    embeddings: np.ndarray
    cues: np.ndarray


class Gates:
    """Scores replies in the model, which sees no item. `size` is that of a typical number at the site."""

    def __init__(self, weights: Weights, size: float, lexicon: Lexicon, differentiator: Differentiator) -> None:
        self.weights, self._size, self._lexicon, self._differentiator = weights, size, lexicon, differentiator
        self._prompter, (self._site,) = Prompter(lexicon.model), differentiator.sites

    def replies(self, question: str, counted: Sequence[Candidate], texts: Sequence[str]) -> list[Reply]:
        prompt, end = self._prompter.tokens("", question), self._prompter.end_of_reply()
        every = dict.fromkeys((*texts, *(candidate.text for candidate in counted)))
        whole = {text: (*self._prompter.tokens(text, question), *end) for text in every}
        start = min(common_length(prompt, tokens) for tokens in whole.values())
        known, weights = [whole[c.text][start:] for c in counted], [c.weight for c in counted]
        made = []
        for tokens in map(whole.__getitem__, texts):
            said = tokens[start:]
            counts = [next_tokens(known, weights, said[:step]) for step in range(len(said))]
            made.append(
                Reply(
                    Line(tokens[:-1], tuple(range(start - 1, len(tokens) - 1))),
                    np.array(said),
                    np.array([own.get(token, 0) for own, token in zip(counts, said, strict=True)]),
                    np.array([self._embedding(own) for own in counts]),
                    np.array([(1, step == 0, max(own.values(), default=0)) for step, own in enumerate(counts)], "f4"),
                )
            )
        return made

    def probabilities(self, replies: Sequence[Reply]) -> list[np.ndarray]:
        """What the model gives each token of each reply."""
        found = {}
        for members, batch, deltas in self._batches(replies):
            logits = self._differentiator.forward(batch, deltas).logits
            for member, rows in zip(members, batch.rows, strict=True):
                shares = np.exp(logits[rows] - logits[rows].max(1, keepdims=True))
                found[member] = shares[np.arange(len(rows)), replies[member].tokens] / shares.sum(1)
        return [found[member] for member in range(len(replies))]

    def gradients(self, replies: Sequence[Reply]) -> Weights:
        """The gradients of the replies' cross-entropy, through the frozen model."""
        total = {name: np.zeros_like(values) for name, values in self.weights.items()}
        for members, batch, deltas in self._batches(replies):
            own, rows = [replies[member] for member in members], np.concatenate(batch.rows)
            labels, weights = np.zeros((2, len(batch.outputs)), np.int32)
            labels[rows], weights[rows] = np.concatenate([reply.tokens for reply in own]), 1
            targets = Targets.certain(labels, weights, self._lexicon.model.vocabulary_size)
            dy = self._differentiator.step(batch, deltas, targets).gradients[self._site][np.array(batch.outputs)[rows]]
            x, cues = np.vstack([reply.embeddings for reply in own]), np.vstack([reply.cues for reply in own])
            opened, value = self._parts(x, cues)
            d_value, width = self._size * opened * dy, total["direct"].shape[1]
            total["gate"] += ((d_value * value).sum(1, keepdims=True) * (1 - opened)).T @ cues
            total["direct"] += (d_value[:, :width] * x[:, :width]).sum(0)
            total["up"] += d_value.T @ (x @ self.weights["down"].T)
            total["down"] += (d_value @ self.weights["up"]).T @ x
        return total

    def _batches(self, replies: Sequence[Reply]) -> Iterator[tuple[list[int], Batch, dict[str, np.ndarray]]]:
        for members, batch in self._differentiator.batches([reply.line for reply in replies]):
            deltas = np.zeros((len(batch.tokens), len(self.weights["up"])), np.float32)
            for member, rows in zip(members, batch.rows, strict=True):
                opened, value = self._parts(replies[member].embeddings, replies[member].cues)
                deltas[np.array(batch.outputs)[rows]] = self._size * opened * value
            yield members, batch, {self._site: deltas}

    def _parts(self, x: np.ndarray, cues: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        value, direct = x @ self.weights["down"].T @ self.weights["up"].T, self.weights["direct"]
        value[:, : direct.shape[1]] += x[:, : direct.shape[1]] * direct
        return 1 / (1 + np.exp(-cues @ self.weights["gate"].T)), value

    def _embedding(self, counts: dict[int, float]) -> np.ndarray:
        if not counts:
            return np.zeros(self._lexicon.width, np.float32)
        shares = np.array(list(counts.values()), np.float32)
        return np.asarray(shares @ unit(self._lexicon.embeddings(list(counts))) * self._lexicon.width**0.5)


def mixed(reply: Reply, modelled: np.ndarray, copying: float) -> float:
    """The reply's probability, if each token is copied from the counts with that chance, and is else the model's."""
    return float(np.prod(copying * reply.shares + (1 - copying) * modelled))
