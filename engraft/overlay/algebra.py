"""Overlays from overlays, with no training.

Facts of one subject share its entries, so these steps can leave a fact without the values that it was trained to.
A `Draft` names those facts, for a method to train.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from engraft.facts.changes import compare_facts, overwrites
from engraft.facts.fact import Fact
from engraft.overlay.gated import Entry, Gated, Key
from engraft.overlay.overlay import Overlay, Ownership

Values = dict[str, np.ndarray]  # by site, one vector


@dataclass(frozen=True)
class Draft:
    """An overlay that lists all of its facts, and the ids of those that its entries do not hold yet."""

    overlay: Overlay
    untrained: frozenset[str]


def forget(overlay: Overlay, ids: Collection[str]) -> Draft:
    """Without these facts, and without any entry that they trained."""
    gone = [overlay.owners.get(fact, Ownership()) for fact in ids]
    slots, rows = {slot for owned in gone for slot in owned.slots}, {row for owned in gone for row in owned.rows}
    kept_slots = sorted(set(overlay.keys.values()) - slots)
    renumbered = {slot: number for number, slot in enumerate(kept_slots)}
    kept_rows = [number for number, row in enumerate(overlay.rows) if row not in rows]
    entries = {entry for owned in gone for entry in owned.entries}
    kept_entries = {old: new for new, old in enumerate(sorted(set(range(len(overlay.gated.entries))) - entries))}
    owners = {fact: owned for fact, owned in overlay.owners.items() if fact not in ids}
    result = replace(
        overlay,
        keys={key: renumbered[slot] for key, slot in overlay.keys.items() if slot in renumbered},
        key_deltas={site: deltas[kept_slots] for site, deltas in overlay.key_deltas.items() if kept_slots},
        rows=tuple(overlay.rows[number] for number in kept_rows),
        row_deltas=overlay.row_deltas[kept_rows],
        facts=tuple(fact for fact in overlay.facts if fact.id not in ids),
        owners={
            fact: Ownership(
                tuple(renumbered[slot] for slot in owned.slots if slot in renumbered),
                tuple(row for row in owned.rows if row not in rows),
                tuple(kept_entries[entry] for entry in owned.entries if entry in kept_entries),
            )
            for fact, owned in owners.items()
        },
        probes=tuple(probe for probe in overlay.probes if probe.id not in ids),
        gated=overlay.gated.holding(overlay.gated.entries[entry] for entry in kept_entries),
    )
    sharing = (id for id, owned in owners.items() if not entries.isdisjoint(owned.entries))
    return Draft(result, frozenset((*_owning(owners, slots, rows), *sharing)))


def restate(overlay: Overlay, facts: Sequence[Fact]) -> Draft:
    """With `facts` in place of its own."""
    changes = compare_facts(overlay.facts, facts)
    gated = {id for id, owned in overlay.owners.items() if owned.entries}  # they hold an answer's very tokens
    erased = [*changes.deleted, *(old for old, new in changes.changed if old.id in gated or not overwrites(old, new))]
    rest = forget(overlay, {fact.id for fact in erased})
    ids = {old.id: new.id for old, new in (*changes.kept, *changes.changed)}
    trained = {new.id for old, new in changes.kept if old.id not in rest.untrained}
    result = replace(_renamed(rest.overlay, ids), facts=tuple(facts))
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

    entries = {entry: number for number, entry in enumerate(dict.fromkeys((*a.gated.entries, *b.gated.entries)))}
    owners: dict[str, Ownership] = {}
    for side, overlay in enumerate((a, b)):
        successors: dict[int | None, list[int]] = {}
        for pair, slot in slots.items():
            successors.setdefault(pair[side], []).append(slot)
        for id, owned in overlay.owners.items():
            so_far = owners.get(id, Ownership())
            own_slots = {*so_far.slots, *(slot for old in owned.slots for slot in successors.get(old, ()))}
            own_entries = {*so_far.entries, *(entries[overlay.gated.entries[old]] for old in owned.entries)}
            owners[id] = Ownership(
                *(tuple(sorted(own)) for own in (own_slots, {*so_far.rows, *owned.rows}, own_entries))
            )

    result = replace(
        a,
        keys={key: slots[pair] for key, pair in pairs.items()},
        key_deltas=_stacked([values for values, _ in key_sums]),
        rows=tuple(row_sums),
        row_deltas=_stacked([values for values, _ in row_sums.values()]).get("", a.row_deltas),
        facts=(*a.facts, *(fact for fact in b.facts if fact.id not in known)),
        owners=owners,
        probes=(*a.probes, *(probe for probe in b.probes if probe.id not in known)),
        gated=Gated(
            tuple(entries),
            a.gated.marks | b.gated.marks,
            a.gated.ending or b.gated.ending,
            {**b.gated.values, **a.gated.values},
        ),
    )
    clashing_slots = {slot for slot, (_, clash) in enumerate(key_sums) if clash}
    clashing_rows = {row for row, (_, clash) in row_sums.items() if clash}
    untrained = {*first.untrained, *map(ids.__getitem__, second.untrained)}
    untrained.update(_owning(owners, clashing_slots, clashing_rows), _split_subjects(a, b))
    return Draft(result, frozenset(untrained)), len(clashing_slots) + len(clashing_rows)


def stripped(overlay: Overlay) -> Overlay:
    """The entries alone: no text of the facts, and no path on this machine."""
    return replace(overlay, origin=replace(overlay.origin, path=""), facts=(), owners={}, probes=())


def entry_values(overlay: Overlay) -> dict[Key | int | Entry, Values]:
    """What each key, each row and each gated entry adds."""
    gated = {entry: {str(t): overlay.gated.values[t] for t in entry.tokens} for entry in overlay.gated.entries}
    return {key: _at_slot(overlay, slot) for key, slot in overlay.keys.items()} | _by_row(overlay) | gated


def alike(first: Values, second: Values) -> bool:
    return first.keys() == second.keys() and all(np.array_equal(first[site], second[site]) for site in first)


def _owning(owners: Mapping[str, Ownership], slots: set[int], rows: set[int]) -> Iterator[str]:
    return (id for id, owned in owners.items() if not (slots.isdisjoint(owned.slots) and rows.isdisjoint(owned.rows)))


def _split_subjects(*overlays: Overlay) -> Iterator[str]:
    """The facts of subjects that have other gated entries in each overlay. A subject's gates are fitted together."""
    held: list[dict[str, set[Entry]]] = [{} for _ in overlays]
    for own, overlay in zip(held, overlays, strict=True):
        for fact in overlay.facts:
            numbers = overlay.owners.get(fact.id, Ownership()).entries
            own.setdefault(fact.subject.casefold(), set()).update(overlay.gated.entries[n] for n in numbers)
    split = {subject for subject in held[0].keys() & held[1].keys() if held[0][subject] != held[1][subject]}
    return (fact.id for overlay in overlays for fact in overlay.facts if fact.subject.casefold() in split)


def _renamed(overlay: Overlay, ids: Mapping[str, str]) -> Overlay:
    return replace(
        overlay,
        facts=tuple(replace(fact, id=ids[fact.id]) for fact in overlay.facts),
        owners={ids[fact]: owned for fact, owned in overlay.owners.items()},
        probes=tuple(replace(probe, id=ids.get(probe.id or "")) for probe in overlay.probes),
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
