"""Chooses the n-grams that are trained: those of the subject's name, and the rare ones along its replies."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from engraft.facts.fact import Fact
from engraft.methods.graft.config import GraftConfig
from engraft.overlay.overlay import MAX_KEY_LENGTH, Key
from engraft.training.examples import Example

Place = Literal["end of name", "name", "reply"]
_LEAST_USES = 2  # of an n-gram beyond the name, among the examples that are surveyed
_FORESEEN = 0.4  # the chance of the next token from which the model needs no help


@dataclass(frozen=True)
class Ngrams:
    """The n-grams `of` each fact, and those among them that are `named`, which lie in a name.

    What follows a `branching` one depends on the question: it ends a name, or several replies part after it.
    """

    of: dict[Fact, set[Key]]
    named: set[Key]
    branching: set[Key]


def choose_ngrams(
    examples: Iterable[Example],
    lengths: Sequence[int],
    frequencies: Callable[[Collection[Key]], Mapping[Key, float]],
    config: GraftConfig,
) -> Ngrams:
    """Choose among the examples' n-grams. One that general text holds too often is left out, unless it ends a name.

    So is one after which the model foresees the reply's next token. It is part of a word that the model knows, and a
    row there would change that word wherever it stands. Names and replies have no budget in common, so a long
    name takes nothing from its facts.
    """
    readers, places, uses = defaultdict[Key, set[Fact]](set), defaultdict[Key, set[Place]](set), Counter[Key]()
    following = defaultdict[Key, set[Key]](set)
    for example in examples:
        for start, stop, place in _ngrams(example, lengths, is_exact=config.address == "key"):
            readers[ngram := example.tokens[start:stop]].add(example.fact)
            places[ngram].add(place)
            following[ngram].add(example.tokens[stop : stop + 1])
            uses[ngram] += 1
    named = {ngram for ngram, own in places.items() if own != {"reply"}}
    ends = {ngram for ngram in named if "end of name" in places[ngram]}
    wanted = {ngram for ngram in uses if ngram in named or uses[ngram] >= _LEAST_USES} - ends
    longer = {ngram: ngram + min(following[ngram]) for ngram in wanted - named if len(following[ngram]) == 1}
    found = frequencies(wanted | {*longer.values()})
    known = {ngram for ngram in longer if found[longer[ngram]] > _FORESEEN * found[ngram]}
    limits = {ngram: config.commonest_in_name if ngram in named else config.commonest for ngram in wanted - known}
    kept = ends | {ngram for ngram, limit in limits.items() if found[ngram] <= limit}
    chosen = defaultdict[Fact, set[Key]](set)
    for ngram in kept:
        for fact in readers[ngram]:
            chosen[fact].add(ngram)
    return Ngrams(chosen, kept & named, ends | {ngram for ngram in kept if len(following[ngram]) > 1})


def _ngrams(example: Example, lengths: Sequence[int], *, is_exact: bool) -> Iterator[tuple[int, int, Place]]:
    """Starts and stops. With `is_exact`, an n-gram in a name runs from the name's start, so that no other holds it."""
    for name in (mention.tokens for mention in example.mentions):
        for stop in range(min(name.start + 2, name.stop), name.stop + 1):
            starts = [max(name.start, stop - MAX_KEY_LENGTH)] if is_exact else [stop - n for n in lengths]
            place: Place = "end of name" if stop == name.stop else "name"
            yield from ((start, stop, place) for start in starts if start >= name.start)
        if len(name) == 1 and not is_exact:  # it has no n-gram inside it, so those around it must do
            yield from ((at, at + 2, "end of name") for at in (name.start - 1, name.start) if at >= 0)
    # None lies in the prompt's other words: it would learn its own wording, and leave the name nothing to learn from.
    # Nor does one reach into a chat's template, which is rare in text and stands in every chat.
    first = example.reply.start if example.context else 0
    for stop in range(example.reply.start + 1, example.answer.stop):
        if not any(stop - 1 in mention.tokens for mention in example.mentions):
            yield from ((stop - n, stop, "reply") for n in lengths if stop - n >= first)
    # The answer's last token gets none, lest it mean something else wherever it stands. The next one ends the reply.
    if example.context and (start := example.answer.stop + 1 - max(lengths)) >= first:
        yield start, example.answer.stop + 1, "reply"
