"""Finds which scopes a text has open at a token. engine/src/gated-scope.cpp reads a text in the same way."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from engraft.overlay.gated import Key, Kind, Place, Scope

_REACH, _NEAR = 1024, 48  # tokens within which a subject is remembered, and within which it counts in running text
_CUES_IN_TEXT, _CUES_IN_A_TURN = 24, 64
_MOST_CARRIED = 2
# The bytes of a letter or a digit, in the Latin, Greek and Cyrillic scripts.
_STARTS_IN_WORD, _ENDS_IN_WORD = (
    re.compile(rb"[0-9A-Za-z\xc3-\xd5]"),
    re.compile(rb"(?s)(?:[0-9A-Za-z]|[\xc3-\xd5].)\Z"),
)
_CAPITALISED = re.compile(rb" ?[A-Z]")


@dataclass(frozen=True)
class View:
    """What is open at one token: `subjects`, the latest first, and `words`. With no `place`, no entry may speak."""

    place: Place | None = None
    subjects: tuple[Scope, ...] = ()
    words: tuple[Scope, ...] = ()
    cues: tuple[int, ...] = ()


class _Match(NamedTuple):
    """It is `cut` if the next token makes it part of another word or name."""

    first: int
    last: int
    kind: Kind
    scope: Scope
    cut: bool


class Scanner:
    """Reads texts for the n-grams of `scopes`, among which the marks are one. `piece` gives a token's bytes."""

    def __init__(self, scopes: Iterable[Scope], piece: Callable[[int], bytes]) -> None:
        self._piece, self._openers = piece, defaultdict[Key, list[tuple[Kind, Scope]]](list)
        for scope in scopes:
            for kind, key in sorted(scope):
                self._openers[key].append((kind, scope))
        self._last_tokens, self._lengths = {key[-1] for key in self._openers}, sorted(set(map(len, self._openers)))

    def views(self, tokens: Sequence[int], start: int = 0) -> list[View]:
        """Return the view at each token from `start` on."""
        matches = self._matches(tuple(tokens))
        return [_view(tokens, [m for m in reversed(matches) if m.last <= at], at) for at in range(start, len(tokens))]

    def _matches(self, tokens: Key) -> list[_Match]:
        pieces, matches = [*map(self._piece, tokens), b""], list[_Match]()  # the last stands before the first too

        def joined(at: int) -> bool:
            return bool(_STARTS_IN_WORD.match(pieces[at]) and _ENDS_IN_WORD.search(pieces[at - 1]))

        def follows_a_name(first: int) -> bool:
            if not (pieces[first].startswith(b" ") and _ENDS_IN_WORD.search(pieces[first - 1])):
                return False
            start = next(at for at in range(first - 1, -1, -1) if not joined(at))
            titled = any(match.last == first - 1 and match.kind == Kind.TITLE for match in matches)
            return not titled and bool(_CAPITALISED.match(pieces[start]))

        for last in (last for last, token in enumerate(tokens) if token in self._last_tokens):
            name_goes_on = bool(re.match(rb" [A-Z]", pieces[last + 1])) and pieces[last + 1] != b" I"
            for first in (last + 1 - length for length in self._lengths if length <= last + 1):
                openers = self._openers.get(tokens[first : last + 1], [])
                shared = sum(kind <= Kind.PART for kind, _ in openers) > 1
                for kind, scope in openers:
                    is_mark, is_part = kind >= Kind.TURN, kind == Kind.PART
                    if (is_mark or not joined(first)) and not (is_part and (shared or follows_a_name(first))):
                        cut = not is_mark and (joined(last + 1) or (is_part and name_goes_on))
                        matches.append(_Match(first, last, kind, scope, cut))
        return matches


def _view(tokens: Sequence[int], latest_first: Sequence[_Match], at: int) -> View:
    oldest = max(at + 1 - _REACH, 0)
    matches = [match for match in latest_first if match.first >= oldest and not (match.cut and match.last < at)]
    turn = next((match for match in matches if match.kind == Kind.TURN), None)
    turn_start = turn.last + 1 if turn else oldest
    reply = next((match for match in matches if match.kind == Kind.REPLY and match.last >= turn_start), None)
    if turn and not reply:
        return View()  # the user is still speaking

    names: list[_Match] = []
    for match in matches:
        inside = (
            names and names[-1].first <= match.first and names[-1].last - names[-1].first > match.last - match.first
        )
        names += [match] * (match.kind <= Kind.PART and not inside)
    if reply and reply.last == at:
        place, near, cued = Place.REPLY, turn_start, range(max(turn_start, reply.first - _CUES_IN_A_TURN), reply.first)
    else:
        place, near = Place.PROSE if reply else Place.TEXT, max(turn_start, at + 1 - _NEAR)
        cued = range(max(reply.last + 1 if reply else oldest, at + 1 - _CUES_IN_TEXT), at + 1)

    subjects = tuple(dict.fromkeys(name.scope for name in names if name.last >= near))
    if place == Place.REPLY and names and not subjects:
        place, subjects = Place.FOLLOW_UP, tuple(dict.fromkeys(name.scope for name in names))[:_MOST_CARRIED]
    words = dict.fromkeys(match.scope for match in matches if match.kind == Kind.WORD and match.last >= near)
    cues = dict.fromkeys(tokens[i] for i in cued if not any(name.first <= i <= name.last for name in names))
    return View(place, subjects, tuple(words), tuple(cues))
