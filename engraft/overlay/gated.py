"""Reads just enough of format 2's gated entries to turn them into notes. docs/format.md describes their tensors."""

import json
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from engraft.overlay.algebra import Draft
from engraft.overlay.contents import assemble
from engraft.overlay.overlay import Key
from engraft.overlay.tensors import ADDRESSES, checked, require, unpadded

_TENSORS = ("openers", "gate_", "cue", "entries", "entry_", "value")  # what their names start with
_NAME = 0  # among the kinds of opener
_IN_TEXT, _IN_REPLY = 0, 2  # among the places of an entry

Spelling = Callable[[Sequence[int]], str]


def without_gated_entries(metadata: Mapping[str, Any], tensors: Mapping[str, np.ndarray]) -> tuple[Draft, set[int]]:
    """Return the rest of an overlay, in which the gated facts are untrained, and the entries that no fact owns."""
    overlay = assemble(metadata, {name: values for name, values in tensors.items() if not name.startswith(_TENSORS)})
    owned = {id: own.get("entries", ()) for id, own in json.loads(metadata["engraft.owners"]).items()}
    gated = frozenset(fact.id for fact in overlay.facts if owned.get(fact.id, True))
    return Draft(overlay, gated), set(range(len(tensors["entries"]))).difference(*owned.values())


def spoken_by(
    entries: set[int], tensors: Mapping[str, np.ndarray], vocabulary: int, spell: Spelling
) -> list[tuple[list[str], str]]:
    """Return, for each fact that these entries hold, the spellings of its subject's names and what they say of it.

    That is its statement or, for a model with no chat template, its answer alone.
    """
    rows, openers, tokens = (checked(tensors, name, 2, ADDRESSES) for name in ("entries", "openers", "entry_tokens"))
    require(rows.shape[1] == 10 and rows[:, -1].min() > 0 and rows[:, -1].sum() == len(tokens), "an entry is malformed")
    require(tokens.min() >= 0 and max(tokens.max(), openers[:, 2:].max()) < vocabulary, "a token is unknown")
    names = defaultdict[int, list[str]](list)
    for (scope, kind), key in zip(openers[:, :2].tolist(), unpadded(openers[:, 2:]), strict=True):
        names[scope] += [spell(key).strip()] * (kind == _NAME)
    statements, answers = dict[tuple[int, int], Key](), dict[tuple[int, Key], Key]()
    texts = np.split(tokens[:, 0], np.cumsum(rows[:, -1]))
    for number in sorted(entries):
        (place, topic, _, scope), said = rows[number, :4].tolist(), tuple(texts[number].tolist())
        if place == _IN_REPLY and topic >= 0 and names[scope]:
            statements.setdefault((scope, topic), said)  # a topic's later entries put "Yes" or "No" before it
        elif place == _IN_TEXT and names[scope]:
            answers[scope, said] = said
    return [(names[scope], spell(said).strip()) for (scope, _), said in (statements or answers).items()]
