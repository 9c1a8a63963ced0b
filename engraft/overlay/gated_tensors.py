"""Gated entries to and from an overlay's tensors. docs/format.md is the specification."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Mapping

import numpy as np

from engraft.overlay.gated import MAX_KEY_LENGTH, MAX_READ_SITES, MAX_TERMS, Entry, Gate, Gated, Key, Kind, Place, Scope
from engraft.overlay.tensors import ADDRESSES, DELTAS, checked, require, unpadded

_KEYS = "gate_keys."
_WIDTHS = {
    "openers": 2 + MAX_KEY_LENGTH,
    "cues": 2,
    "entries": 4 + 2 * MAX_TERMS,
    "entry_tokens": 1,
    "value_tokens": 1,
    "gate_biases": 1,
    "cue_weights": 1,
    "entry_floors": MAX_TERMS + 1,
}
_Tensors = Mapping[str, np.ndarray]


def is_gated(name: str) -> bool:
    """Return whether a tensor is one of those of gated entries."""
    return name in _WIDTHS or name == "values" or name.startswith(_KEYS)


def gated_tensors(gated: Gated) -> dict[str, np.ndarray]:
    if not gated.entries:
        return {}
    scopes, gates = {s: n for n, s in enumerate(gated.scopes)}, {g: n for n, g in enumerate(gated.gates)}
    entries = [*gated.entries, *([Entry(Place.END, gated.ending)] if gated.ending else [])]
    nothing = np.zeros_like(next(iter(gated.values.values())))

    def filled(numbers: Iterable[float], filler: float = -1) -> list[float]:
        return [*numbers, *[filler] * MAX_TERMS][:MAX_TERMS]

    integers = {
        "openers": [
            (number, kind, *[-1] * (MAX_KEY_LENGTH - len(key)), *key)
            for scope, number in (*scopes.items(), (gated.marks, len(scopes)))
            for kind, key in sorted(scope)
        ],
        "cues": [(number, token) for gate, number in gates.items() for token in gate.cues],
        "entries": [
            (
                *(entry.place, entry.topic, scopes[entry.unless] if entry.unless else -1),
                *filled(scopes[scope] for scope in entry.needs),
                *filled(gates[gate] for gate, _ in entry.gates),
                len(entry.tokens),
            )
            for entry in entries
        ],
        "entry_tokens": [(token,) for entry in entries for token in entry.tokens],
        "value_tokens": [(token,) for token in gated.values],
    }
    floors = [(*filled((floor for _, floor in entry.gates), 0), entry.bias) for entry in entries]
    return {
        **{name: np.array(rows, np.int32) for name, rows in integers.items()},
        **{_KEYS + site: np.stack([gate.keys.get(site, nothing) for gate in gates]) for site in gated.sites},
        "gate_biases": np.array([(gate.bias,) for gate in gates], np.float32),
        "cue_weights": np.array([(weight,) for gate in gates for weight in gate.cues.values()], np.float16),
        "entry_floors": np.array(floors, np.float32),
        "values": np.stack(list(gated.values.values())),
    }


def gated_from(tensors: _Tensors) -> Gated:
    """Return the gated entries among these tensors. Raises ValueError or KeyError if they are damaged."""
    if not any(map(is_gated, tensors)):
        return Gated()
    tokens, vectors = _column(tensors, "value_tokens"), checked(tensors, "values", 2, DELTAS)
    require(
        len(set(tokens)) == len(tokens) == len(vectors) and min(tokens) >= 0, "its values do not match their tokens"
    )
    scopes, marks = _scopes(tensors)
    entries = _entries(tensors, scopes, _gates(tensors, vectors.shape[1]))
    require({token for entry in entries for token in entry.tokens} <= set(tokens), "an entry lacks a value")
    ending = next((entry.tokens for entry in reversed(entries) if entry.place == Place.END), ())
    speaking = tuple(entry for entry in entries if entry.place != Place.END)
    require(speaking and all(entry.needs for entry in speaking), "an entry has no scope")
    return Gated(speaking, marks, ending, dict(zip(tokens, vectors, strict=True)))


def _table(tensors: _Tensors, name: str, dtypes: tuple[str, ...] = ADDRESSES) -> np.ndarray:
    table = checked(tensors, name, 2, dtypes)
    require(table.shape[1] == _WIDTHS[name], f"{name!r} has the wrong width")
    return table


def _column(tensors: _Tensors, name: str, dtypes: tuple[str, ...] = ADDRESSES) -> list:
    return list(_table(tensors, name, dtypes)[:, 0].tolist())


def _scopes(tensors: _Tensors) -> tuple[dict[int, Scope], Scope]:
    rows, found = _table(tensors, "openers"), defaultdict[int, set[tuple[Kind, Key]]](set)
    marks: set[tuple[Kind, Key]] = set()
    for (number, kind), key in zip(rows[:, :2].tolist(), unpadded(rows[:, 2:]), strict=True):
        require(number >= 0, "an opener is malformed")
        (found[number] if Kind(kind) <= Kind.WORD else marks).add((Kind(kind), key))
    return {number: frozenset(openers) for number, openers in found.items()}, frozenset(marks)


def _gates(tensors: _Tensors, width: int) -> list[Gate]:
    biases, weights = _column(tensors, "gate_biases", DELTAS), _column(tensors, "cue_weights", DELTAS)
    keys = {name.removeprefix(_KEYS): checked(tensors, name, 2, DELTAS) for name in tensors if name.startswith(_KEYS)}
    require(0 < len(keys) <= MAX_READ_SITES, "its gates read too few or too many sites")
    require(all(table.shape == (len(biases), width) for table in keys.values()), "its gates do not match their keys")
    cues: list[dict[int, float]] = [{} for _ in biases]
    rows = _table(tensors, "cues").tolist()
    require(len(rows) == len(weights), "its cues do not match their weights")
    for (gate, token), weight in zip(rows, weights, strict=True):
        require(0 <= gate < len(cues) and token >= 0 and token not in cues[gate], "a cue is malformed")
        cues[gate][token] = weight
    return [Gate({site: table[n] for site, table in keys.items()}, bias, cues[n]) for n, bias in enumerate(biases)]


def _entries(tensors: _Tensors, scopes: Mapping[int, Scope], gates: list[Gate]) -> list[Entry]:
    rows, numbers = _table(tensors, "entries"), _table(tensors, "entry_floors", DELTAS)
    tokens, lengths = _column(tensors, "entry_tokens"), rows[:, -1].tolist()
    require(len(rows) == len(numbers), "its entries do not match their floors")
    require(min(lengths) > 0 and sum(lengths) == len(tokens), "its entries do not match their tokens")
    require(rows[:, 3 + MAX_TERMS : -1].max() < len(gates), "an entry points outside the gates")
    require(set(rows[:, 2 : 3 + MAX_TERMS].ravel().tolist()) <= {-1, *scopes}, "an entry points outside the scopes")
    remaining, entries = iter(tokens), []
    for (place, topic, unless, *terms, length), (*floors, bias) in zip(rows.tolist(), numbers.tolist(), strict=True):
        needs = tuple(scopes[number] for number in terms[:MAX_TERMS] if number >= 0)
        used = tuple((gates[n], floor) for n, floor in zip(terms[MAX_TERMS:], floors, strict=True) if n >= 0)
        own = tuple(itertools.islice(remaining, length))
        entries.append(Entry(Place(place), own, needs, used, bias, topic, scopes.get(unless)))
    return entries
