"""The edit method's places: the last token of each subject's name, and the entries that are read there."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from engraft.llama.table import Table
from engraft.overlay.overlay import MAX_KEY_LENGTH, Key, Overlay
from engraft.training.entries import Entries, KeyEntries, RowEntries, allocate_slots
from engraft.training.examples import Example
from engraft.training.placement import Reads


@dataclass(frozen=True)
class Pattern:
    """The entries that are read together, into one part of the site, where a subject's name ends."""

    subject: int
    part: int
    entries: tuple[int, ...]


class Names:
    """Every spelling of the subjects' names in these examples. The subjects are numbered in `subjects`.

    Later tokens attend to a text's first token for no information, so a vector there does next to nothing. A name
    that is just that token therefore also ends at the next one, if that is among `followers` or in an example.
    """

    def __init__(self, examples: Sequence[Example], followers: Sequence[int]) -> None:
        self.subjects: dict[str, int] = {}
        self.keys: dict[Key, int] = {}
        for example in examples:
            subject = self.subjects.setdefault(example.fact.subject.casefold(), len(self.subjects))
            for mention in example.mentions:
                name = example.tokens[mention.tokens.start : mention.tokens.stop][-MAX_KEY_LENGTH:]
                self.keys.setdefault(name, subject)
                if mention.tokens == range(1):
                    for token in (example.tokens[1], *followers):
                        self.keys.setdefault((*name, token), subject)
        self._finder = KeyEntries(self.keys)

    def ends(self, tokens: Sequence[int]) -> dict[int, int]:
        """By position, the subject of the longest name that ends there."""
        found = self._finder.reads(tokens)
        return dict(zip(found.positions.tolist(), found.entries.tolist(), strict=True))

    def key_entries(self, start: Overlay) -> KeyEntries:
        """The overlay's keys and these. A subject's spellings share a slot."""
        slots = {subject: start.keys[key] for key, subject in reversed(self.keys.items()) if key in start.keys}
        return KeyEntries(allocate_slots(start.keys, self.keys.items(), slots))

    def row_entries(self, start: Overlay, examples: Sequence[Example], table: Table) -> RowEntries:
        read = [table.rows(example.tokens)[list(self.ends(example.tokens))].ravel() for example in examples]
        return RowEntries(np.unique(np.concatenate([np.array(start.rows, int), *read])), table)

    def patterns(self, examples: Sequence[Example], entries: Entries) -> tuple[Counter[Pattern], dict[int, Key]]:
        """How many times each pattern occurs, and for each entry in one the shortest n-gram that it is read for."""
        patterns: Counter[Pattern] = Counter()
        ngrams: dict[int, Key] = {}
        for example in examples:
            reads = entries.reads(example.tokens)
            for position, subject in self.ends(example.tokens).items():
                for part in range(entries.parts):
                    active = reads.entries[(reads.positions == position) & (reads.parts == part)].tolist()
                    patterns[Pattern(subject, part, tuple(active))] += 1
                    for entry in active:
                        ngram = entries.ngram(example.tokens[: position + 1], part, entry)
                        ngrams[entry] = min(ngrams.get(entry, ngram), ngram, key=len)
        return patterns, ngrams


class TargetLookup:
    """What a text reads while targets are sought: a subject's target where its name ends, and entries elsewhere.

    The parts of the targets are numbered after the entries, subject by subject.
    """

    def __init__(self, names: Names, entries: Entries) -> None:
        self._names, self._entries, self.parts = names, entries, entries.parts

    def target(self, subject: int, part: int) -> int:
        return self._entries.count + subject * self.parts + part

    def reads(self, tokens: Sequence[int]) -> Reads:
        ends = self._names.ends(tokens)
        others = self._entries.reads(tokens)
        hits = [(at, part, self.target(subject, part)) for at, subject in ends.items() for part in range(self.parts)]
        kept = np.stack([others.positions, others.parts, others.entries])[:, ~np.isin(others.positions, list(ends))]
        return Reads(*np.hstack([np.array(hits, np.int64).reshape(-1, 3).T, kept]))
