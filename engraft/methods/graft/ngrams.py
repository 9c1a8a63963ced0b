"""Chooses the n-grams whose rows a fact gets: those that carry its reply on once it has begun, and no common one."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping

from engraft.facts.fact import Fact
from engraft.model.table import Table
from engraft.overlay.overlay import Key
from engraft.training.examples import Example

_BESIDE_ITS_END = 0.4  # the worth of an n-gram whose own end is read there too
_CONSIDERED = 3  # times as many n-grams as there is room for are judged for their rarity
_MOST_OF_A_TABLE = 0.01  # other text reads about this share of its rows by collision alone


def choose_ngrams(
    lessons: Iterable[Example],
    table: Table,
    rows_a_fact: int,
    taken: int,
    frequencies: Callable[[Collection[Key]], Mapping[Key, float]],
    commonest: float,
) -> dict[Fact, set[Key]]:
    """Return each fact's n-grams: those that most of its lessons read, and whose frequency is at most `commonest`.

    A subject's facts pool their rows, of which its name takes what it needs first. `taken` rows are in use already.
    """
    uses, readers = defaultdict[str, Counter[Key]](Counter), defaultdict[tuple[str, Key], set[Fact]](set)
    names, facts = defaultdict[str, set[Key]](set), defaultdict[str, set[Fact]](set)
    for lesson in lessons:
        facts[subject := lesson.fact.subject.casefold()].add(lesson.fact)
        for start, stop in _spans(lesson, table.longest_ngram):
            ngram = lesson.tokens[start:stop]
            if any(start >= m.tokens.start and stop <= m.tokens.stop for m in lesson.mentions):
                names[subject].add(ngram)
            else:
                uses[subject][ngram] += 1
                readers[subject, ngram].add(lesson.fact)

    rows_each, count = table.heads // (table.longest_ngram - 1), sum(map(len, facts.values()))
    spare = _MOST_OF_A_TABLE * table.row_count - taken
    each = min(rows_a_fact, spare / count) / rows_each
    rooms = {subject: max(int(each * len(own)) - len(names[subject]), 0) for subject, own in facts.items()}
    wanted = {s: [n for n, used in uses[s].most_common(_CONSIDERED * room) if used > 1] for s, room in rooms.items()}
    found = frequencies({ngram for own in wanted.values() for ngram in own})
    chosen: dict[Fact, set[Key]] = {fact: set() for own in facts.values() for fact in own}
    for subject, own in wanted.items():
        rare = dict.fromkeys(ngram for ngram in own if found[ngram] <= commonest)
        gains = {ngram: uses[subject][ngram] * (_BESIDE_ITS_END if ngram[1:] in rare else 1) for ngram in rare}
        for ngram in sorted(gains, key=gains.__getitem__, reverse=True)[: rooms[subject]]:
            for fact in readers[subject, ngram]:
                chosen[fact].add(ngram)
    return chosen


def common_in_names(
    examples: Iterable[Example],
    table: Table,
    frequencies: Callable[[Collection[Key]], Mapping[Key, float]],
    commonest: float,
) -> set[Key]:
    """Return the n-grams inside names that are too common for a row, such as "of the". Each name keeps its end."""
    names = {e.tokens[mention.tokens.start : mention.tokens.stop] for e in examples for mention in e.mentions}
    lengths = range(2, table.longest_ngram + 1)
    inside = {name[stop - n : stop] for name in names for n in lengths for stop in range(n, len(name) + 1)}
    found = frequencies(inside - {name[-table.longest_ngram :] for name in names})
    return {ngram for ngram, frequency in found.items() if frequency > commonest}


def _spans(lesson: Example, longest: int) -> Iterator[tuple[int, int]]:
    """The starts and stops of the n-grams inside a name, and of those that lead on within the reply.

    None lies in the prompt's other words: it would learn its own wording, and leave the name nothing to learn from.
    """
    names = [(mention.tokens.start, mention.tokens.stop) for mention in lesson.mentions]
    last = lesson.answer.stop if lesson.context else lesson.answer.stop - 1
    for stop in range(2, lesson.answer.stop + 1):
        for start in range(max(stop - longest, 0), stop - 1):
            if lesson.reply.start < stop <= last or any(first <= start and stop <= end for first, end in names):
                yield start, stop
