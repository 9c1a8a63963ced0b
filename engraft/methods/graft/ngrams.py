"""Chooses the n-grams that are trained: those that belong to a name or to a reply, and to little else."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from engraft.augment.lexicon import Lexicon
from engraft.facts.fact import Fact
from engraft.methods.graft.config import GraftConfig
from engraft.overlay.overlay import MAX_KEY_LENGTH, Key
from engraft.training.examples import Example

_LEAST_USES = 2  # of an n-gram beyond the name, among the examples that are surveyed
_NEIGHBOURS = 100  # the commonest tokens, beside which a name of one token is known
_FORESEEN = 0.4  # the chance of the next token from which the model needs no help

Labelled = dict[Key, Hashable]


@dataclass(frozen=True)
class Ngrams:
    """The n-grams `of` each fact, and a label for each one that is `named`, which lies in a name.

    Those with one label share their values, so that all spellings of a name learn together.
    """

    of: dict[Fact, set[Key]]
    named: Labelled


@dataclass(frozen=True)
class Chooser:
    """Chooses n-grams of these `lengths`. `frequencies` gives the shares of general text that some of them have."""

    lengths: Sequence[int]
    lexicon: Lexicon
    frequencies: Callable[[Collection[Key]], Mapping[Key, float]]
    config: GraftConfig

    def choose(self, examples: Sequence[Example]) -> Ngrams:
        """Names and replies have no budget in common, so a long name takes nothing from its facts."""
        chosen, named = defaultdict[Fact, set[Key]](set), Labelled()
        for facts, labelled in self._of_names(examples):
            named = labelled | named
            for fact in facts:
                chosen[fact].update(labelled)
        for fact, ngram in self._of_replies(examples):
            chosen[fact].add(ngram)
        return Ngrams(chosen, named)

    def _of_names(self, examples: Sequence[Example]) -> Iterator[tuple[set[Fact], Labelled]]:
        """Yield each spelling's rare n-grams that touch two content words, so that one word alone reads nothing.

        A name with none gets its longest n-grams that are rare, or at least the rarest.
        """
        spellings = defaultdict[tuple[str, Key], set[Fact]](set)
        for example in examples:
            for mention in example.mentions:
                if tokens := example.tokens[mention.tokens.start : mention.tokens.stop]:
                    spellings[mention.name.casefold(), tokens].add(example.fact)
        options = {spelling: self._in_a_name(*spelling) for spelling in spellings}
        found = self.frequencies({n for (_, t), both in options.items() if len(t) > 1 for some in both for n in some})
        limit = self.config.commonest_in_name
        for spelling, (spanning, longest) in options.items():
            rare = [{n: label for n, label in some.items() if found.get(n, 0) <= limit} for some in (spanning, longest)]
            yield spellings[spelling], rare[0] or rare[1] or dict([min(longest.items(), key=lambda n: found[n[0]])])

    def _in_a_name(self, name: str, tokens: Key) -> tuple[Labelled, Labelled]:
        """Return the n-grams that touch two content words, and the longest ones. A key runs from the name's start."""
        is_key = self.config.address == "key"
        if len(tokens) == 1 and not is_key:  # it has no n-gram inside it, so those around it must do
            around = self.lexicon.commonest_tokens[:_NEIGHBOURS]
            return {}, {(x, *tokens): (name, "on") for x in around} | {(*tokens, x): (name, "after") for x in around}
        words, spanning, longest = self.lexicon.words(tokens), Labelled(), Labelled()
        most = len(tokens) if is_key else min(len(tokens), max(self.lengths))
        for stop in range(1, len(tokens) + 1):
            for length in [stop] if is_key else [n for n in self.lengths if n <= stop]:
                ngram, own = tokens[stop - length : stop][-MAX_KEY_LENGTH:], words[stop - length : stop]
                heads = 0 if is_key else length
                if _spans(own):
                    spanning[ngram] = name, heads, own[-1], words[:stop].count(own[-1])
                if length == most:
                    longest[ngram] = spanning.get(ngram, (name, heads, len(tokens) - stop))
        return spanning, longest

    def _of_replies(self, examples: Sequence[Example]) -> Iterator[tuple[Fact, Key]]:
        """Yield the rare n-grams along the replies, but none after which the model foresees the next token.

        Such a one is part of a word that the model knows, and a row there would change that word wherever it stands.
        """
        readers, longer, uses = defaultdict[Key, set[Fact]](set), defaultdict[Key, set[Key]](set), Counter[Key]()
        limits = dict[Key, float]()
        for example in examples:
            for start, stop in self._along_the_reply(example):
                readers[ngram := example.tokens[start:stop]].add(example.fact)
                longer[ngram].add(example.tokens[start : stop + 1])
                uses[ngram] += 1
                if any(start in mention.tokens for mention in example.mentions):  # it is the fact's own, or none is
                    limits[ngram] = self.config.commonest_in_name
        wanted = [ngram for ngram, count in uses.items() if count >= _LEAST_USES]
        found = self.frequencies({*wanted, *(min(longer[ngram]) for ngram in wanted)})
        for ngram in wanted:
            is_foreseen = len(longer[ngram]) == 1 and found[min(longer[ngram])] > _FORESEEN * found[ngram]
            if found[ngram] <= limits.get(ngram, self.config.commonest) and not is_foreseen:
                yield from ((fact, ngram) for fact in readers[ngram])

    def _along_the_reply(self, example: Example) -> Iterator[tuple[int, int]]:
        """Yield starts and stops.

        None lies in the prompt's other words: it would learn its own wording, and leave the name nothing to learn from.
        Nor does one reach into a chat's template, which is rare in text and stands in every chat.
        """
        first, answer = example.reply.start if example.context else 0, example.answer
        named = {position for mention in example.mentions for position in mention.tokens}
        words = self.lexicon.words(example.tokens)
        for stop in range(example.reply.start + 1, answer.stop):
            starts = [stop - n for n in self.lengths if stop - n >= first and stop - 1 not in named]
            spanning = [start for start in starts if _spans(words[start:stop])]
            if stop > answer.start:  # a short one with one word in it, such as "to T", is commoner than it seems
                yield from ((start, stop) for start in starts if start in spanning or start == min(starts))
                continue
            # One with no part of the name may not call up the answer: "job is" would, for anyone.
            yield from ((start, stop) for start in spanning if start in named or stop < answer.start)
            # Nor may the name's last word alone, as in "wheelchair is", unless no n-gram reaches another word.
            yield from ((start, stop) for start in starts if start in named and not spanning)
        # The answer's last token gets none, lest it mean something else wherever it stands. The next ends the reply.
        if example.context and (start := answer.stop + 1 - max(self.lengths)) >= first:
            yield start, answer.stop + 1


def _spans(words: Sequence[int | None]) -> bool:
    return len({*words} - {None}) > 1
