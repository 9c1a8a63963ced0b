"""Overlays from overlays, with no training.

Facts of one subject share its entries, so these steps can leave a fact without the values that it was trained to.
A `Draft` names those facts, for a method to train.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from engraft.facts.changes import compare_facts, overwrites
from engraft.facts.fact import Fact
from engraft.overlay.overlay import Key, Overlay, Ownership

Values = dict[str, np.ndarray]  # by site, one vector


@dataclass(frozen=True)
class Draft:
    """An overlay that lists all of its facts, and the ids of those that its entries do not hold yet."""

    overlay: Overlay
    untrained: frozenset[str]


def forget(overlay: Overlay, ids: Collection[str]) -> Draft:
    """Without these facts, their notes, and any entry that they trained."""
    slots, rows = _owned(overlay, ids)
    owners = {fact: owned for fact, owned in overlay.owners.items() if fact not in ids}
    rest = replace(
        overlay,
        facts=tuple(fact for fact in overlay.facts if fact.id not in ids),
        owners=owners,
        probes=tuple(probe for probe in overlay.probes if probe.id not in ids),
        notes=tuple(note for note in overlay.notes if note.id not in ids),
    )
    return Draft(_erased(rest, slots, rows), frozenset(_owning(owners, slots, rows)))


def restate(overlay: Overlay, facts: Sequence[Fact]) -> Draft:
    """With `facts` in place of its own.

    A fact that is only corrected keeps the entries that it shares, to be trained on. Those that it alone owns could
    spell its old answer, and are erased.
    """
    changes = compare_facts(overlay.facts, facts)
    noted = {note.id for note in overlay.notes}
    erased = [*changes.deleted, *(old for old, new in changes.changed if old.id in noted or not overwrites(old, new))]
    rest = forget(overlay, {fact.id for fact in erased})
    corrected = {old.id for old, new in changes.changed if old.answer != new.answer}
    slots, rows = _owned(rest.overlay, corrected)
    shared_slots, shared_rows = _owned(rest.overlay, rest.overlay.owners.keys() - corrected)
    ids = {old.id: new.id for old, new in (*changes.kept, *changes.changed)}
    trained = {new.id for old, new in changes.kept if old.id not in rest.untrained}
    result = replace(_renamed(_erased(rest.overlay, slots - shared_slots, rows - shared_rows), ids), facts=tuple(facts))
    return Draft(result, frozenset(fact.id for fact in facts if fact.id not in trained))


def combine(first: Draft, second: Draft) -> tuple[Draft, int]:
    """The facts and entries of both, and the number of entries that they had given different values.

    Those values are summed, as the engine would sum them, and their facts are to be trained again. A fact that both
    hold counts once. One whose id is taken gets a number added to it.
    """
    a = first.overlay
    ids = {new.id: old.id for old, new in compare_facts(a.facts, second.overlay.facts).kept}
    known = {fact.id for fact in a.facts}
    taken = known | {fact.id for fact in second.overlay.facts}
    for fact in second.overlay.facts:
        if fact.id not in ids:
            numbered = (f"{fact.id}-{number}" for number in range(2, len(taken) + 2))
            ids[fact.id] = next(name for name in numbered if name not in taken) if fact.id in known else fact.id
            taken.add(ids[fact.id])
    b = _renamed(second.overlay, ids)

    # Two keys share a slot in the result if they share one in each of the two.
    pairs = {key: (a.keys.get(key), b.keys.get(key)) for key in a.keys | b.keys}
    slots = {pair: number for number, pair in enumerate(dict.fromkeys(pairs.values()))}
    key_sums = [_summed(_at_slot(a, left), _at_slot(b, right)) for left, right in slots]
    rows_a, rows_b = _by_row(a), _by_row(b)
    row_sums = {row: _summed(rows_a.get(row, {}), rows_b.get(row, {})) for row in sorted(rows_a | rows_b)}

    owners: dict[str, Ownership] = {}
    for side, overlay in enumerate((a, b)):
        successors: dict[int | None, list[int]] = {}
        for pair, slot in slots.items():
            successors.setdefault(pair[side], []).append(slot)
        for id, owned in overlay.owners.items():
            so_far = owners.get(id, Ownership())
            own_slots = {*so_far.slots, *(slot for old in owned.slots for slot in successors.get(old, ()))}
            owners[id] = Ownership(tuple(sorted(own_slots)), tuple(sorted({*so_far.rows, *owned.rows})))

    result = replace(
        a,
        keys={key: slots[pair] for key, pair in pairs.items()},
        key_deltas=_stacked([values for values, _ in key_sums]),
        rows=tuple(row_sums),
        row_deltas=_stacked([values for values, _ in row_sums.values()]).get("", a.row_deltas),
        facts=(*a.facts, *(fact for fact in b.facts if fact.id not in known)),
        owners=owners,
        probes=(*a.probes, *(probe for probe in b.probes if probe.id not in known)),
        notes=tuple(dict.fromkeys((*a.notes, *(note for note in b.notes if note.id not in known)))),
        lineage=tuple(dict.fromkeys((*a.lineage, *b.lineage))),
    )
    clashing_slots = {slot for slot, (_, clash) in enumerate(key_sums) if clash}
    clashing_rows = {row for row, (_, clash) in row_sums.items() if clash}
    untrained = {*first.untrained, *map(ids.__getitem__, second.untrained)}
    untrained.update(_owning(owners, clashing_slots, clashing_rows))
    return Draft(result, frozenset(untrained)), len(clashing_slots) + len(clashing_rows)


def stripped(overlay: Overlay) -> Overlay:
    """Without the list of facts, the probes and any path on this machine."""
    return replace(overlay, origin=replace(overlay.origin, path=""), facts=(), owners={}, probes=())


def entry_values(overlay: Overlay) -> dict[Key | int | str, Values]:
    """What each key and each row adds. A note stands by its text, and adds no vector."""
    notes: dict[str, Values] = {note.text: {} for note in overlay.notes}
    return {key: _at_slot(overlay, slot) for key, slot in overlay.keys.items()} | _by_row(overlay) | notes


def alike(first: Values, second: Values) -> bool:
    return first.keys() == second.keys() and all(np.array_equal(first[site], second[site]) for site in first)


def _owned(overlay: Overlay, ids: Collection[str]) -> tuple[set[int], set[int]]:
    """The slots and the rows that any of these facts owns."""
    own = [overlay.owners[id] for id in ids if id in overlay.owners]
    return {slot for owned in own for slot in owned.slots}, {row for owned in own for row in owned.rows}


def _erased(overlay: Overlay, slots: set[int], rows: set[int]) -> Overlay:
    kept_slots = sorted(set(overlay.keys.values()) - slots)
    renumbered = {slot: number for number, slot in enumerate(kept_slots)}
    kept_rows = [number for number, row in enumerate(overlay.rows) if row not in rows]
    return replace(
        overlay,
        keys={key: renumbered[slot] for key, slot in overlay.keys.items() if slot in renumbered},
        key_deltas={site: deltas[kept_slots] for site, deltas in overlay.key_deltas.items() if kept_slots},
        rows=tuple(overlay.rows[number] for number in kept_rows),
        row_deltas=overlay.row_deltas[kept_rows],
        owners={
            fact: Ownership(
                tuple(renumbered[slot] for slot in owned.slots if slot in renumbered),
                tuple(row for row in owned.rows if row not in rows),
            )
            for fact, owned in overlay.owners.items()
        },
    )


def _owning(owners: Mapping[str, Ownership], slots: set[int], rows: set[int]) -> Iterator[str]:
    return (id for id, owned in owners.items() if not (slots.isdisjoint(owned.slots) and rows.isdisjoint(owned.rows)))


def _renamed(overlay: Overlay, ids: Mapping[str, str]) -> Overlay:
    return replace(
        overlay,
        facts=tuple(replace(fact, id=ids[fact.id]) for fact in overlay.facts),
        owners={ids[fact]: owned for fact, owned in overlay.owners.items()},
        probes=tuple(replace(probe, id=ids.get(probe.id or "")) for probe in overlay.probes),
        notes=tuple(replace(note, id=ids.get(note.id, "")) for note in overlay.notes),
    )


def _at_slot(overlay: Overlay, slot: int | None) -> Values:
    return {} if slot is None else {site: deltas[slot] for site, deltas in overlay.key_deltas.items()}


def _by_row(overlay: Overlay) -> dict[int, Values]:
    return {row: {"": delta} for row, delta in zip(overlay.rows, overlay.row_deltas, strict=True)}


def _summed(first: Values, second: Values) -> tuple[Values, bool]:
    """Equal values come from one ancestor, and count once. The flag says that two different ones met."""
    if not first or not second or alike(first, second):
        return first or second, False
    return first | second | {site: first[site] + second[site] for site in first if site in second}, True


def _stacked(entries: Sequence[Values]) -> dict[str, np.ndarray]:
    """By site, [entries, width]. An entry gets zeros at the sites that it lacks."""
    zeros = {site: np.zeros_like(vector) for values in entries for site, vector in values.items()}
    return {site: np.stack([values.get(site, nothing) for values in entries]) for site, nothing in zeros.items()}
