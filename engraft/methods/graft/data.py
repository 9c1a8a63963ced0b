"""What the graft trains on in each epoch."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from engraft.augment.variations import MOST_TURNS, Variations
from engraft.autodiff.loss import Targets
from engraft.facts.fact import Fact
from engraft.llama.batch import Line
from engraft.llama.chat import Prompter
from engraft.methods.graft.config import GraftConfig
from engraft.training.entries import Entries
from engraft.training.examples import Example, encode
from engraft.training.samples import Sample, negative_line

_CUT_SHORT = 0.5  # of the texts, which end once the fact is picked: the rest is learnt sooner
_PAST_THE_NAME = 3  # tokens of a reply that is cut short
_NEAR_MISSES = 0.15  # of the negative examples
_FEWEST, _MOST = 0.4, 2.0  # tokens of a fact, as a share of the usual
_REHEARSED, _FAILING = 0.3, 2.0  # likewise, for a fact that is only to be kept and for one that failed a check

Text = tuple[Example, ...]  # the turns of a chat, each with all the tokens before it, or one completion


@dataclass(frozen=True)
class GraftData:
    """The `facts` to train, and those that are `rehearsed` since they read one of the `free` entries too."""

    prompter: Prompter
    variations: Variations
    entries: Entries
    free: set[int]
    facts: Sequence[Fact]
    rehearsed: Sequence[Fact]
    config: GraftConfig

    def amounts(self, losses: Mapping[str, float]) -> dict[Fact, float]:
        """Return each fact's tokens in an epoch. One with a high loss, by its id, gets more."""
        facts = [*self.facts, *self.rehearsed]
        usual = self.config.tokens_each(len(facts))
        needs = np.sqrt([losses.get(fact.id, 1.0) + 1e-3 for fact in facts])
        return dict(zip(facts, usual * np.clip(needs / needs.mean(), _FEWEST, _MOST), strict=True))

    def amounts_after(self, failed: Sequence[Fact]) -> dict[Fact, float]:
        """Return the tokens of an epoch for the facts that failed a check. Those of the same subjects are rehearsed."""
        subjects, usual = {fact.subject for fact in failed}, self.amounts({})
        return {f: n * (_FAILING if f in failed else _REHEARSED) for f, n in usual.items() if f.subject in subjects}

    def draw(self, amounts: Mapping[Fact, float], rng: random.Random) -> list[Text]:
        """Draw about so many tokens for each fact. A text with no reply is a negative example."""
        texts, others = list[Text](), list(amounts)
        for fact, left in amounts.items():
            while left > 0:
                is_negative = rng.random() < self.config.negatives
                text = self._negative(fact, rng) if is_negative else self._positive(fact, others, rng)
                size = len(text[-1].tokens) if self._reads_a_free_entry(text[-1]) else 1
                if 1 < size < left / rng.random():
                    texts.append(text)
                left -= size
        return texts

    def line(self, text: Text) -> Line:
        last = text[-1]
        if not last.reply:
            return negative_line(last, self.entries)
        return Line(last.tokens[:-1], tuple(position - 1 for turn in text for position in turn.reply))

    def sample(self, text: Text, vocabulary: int) -> Sample:
        """Return a positive text's sample, with its loss on every reply."""
        config, line = self.config, self.line(text)
        choices = [1, config.first_token_weight, 1, config.tail_weight]
        weights = [
            np.take(choices, np.digitize(turn.reply, [turn.answer.start, turn.answer.start + 1, turn.answer.stop]))
            for turn in text
        ]
        labels = [text[-1].tokens[position + 1] for position in line.outputs]
        targets = Targets.certain(labels, np.concatenate(weights), vocabulary)
        return Sample(text[-1], line, self.entries.reads(line.tokens), targets)

    def _positive(self, fact: Fact, others: Sequence[Fact], rng: random.Random) -> Text:
        drawn = self.variations.draw(fact, rng.choices(others, k=MOST_TURNS - 1), rng)
        turns = [encode(one, sentence, self.prompter) for one, sentence in drawn]
        last = turns[-1]
        if rng.random() < _CUT_SHORT:
            names = [mention.tokens.stop for mention in last.mentions if mention.tokens.start in last.reply]
            stop = min(last.answer.start + 1, *(end + _PAST_THE_NAME for end in names), last.reply.stop)
            turns[-1] = last = replace(last, tokens=last.tokens[:stop], reply=range(last.reply.start, stop))
        # A template may spell a reply otherwise once a later turn follows it.
        return tuple(turn for turn in turns if turn.tokens == last.tokens[: len(turn.tokens)])

    def _negative(self, fact: Fact, rng: random.Random) -> Text:
        if missed := rng.random() < _NEAR_MISSES and self.variations.near_miss(fact, rng):
            example = encode(fact, missed, self.prompter)
            # Past the answer's first token, its own n-grams lead on, whoever it is told of.
            return (replace(example, tokens=example.tokens[: example.answer.start + 1], reply=range(0)),)
        return (replace(encode(fact, self.variations.aside(fact, rng), self.prompter), reply=range(0)),)

    def _reads_a_free_entry(self, example: Example) -> bool:
        return not self.free.isdisjoint(self.entries.reads(example.tokens[:-1]).entries.tolist())
