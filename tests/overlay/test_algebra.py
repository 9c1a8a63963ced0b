"""Laws of the algebra, on overlays with random entries."""

from dataclasses import replace

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from engraft.facts.fact import Fact, Probe
from engraft.overlay.algebra import Draft, combine, entry_values, forget, restate
from engraft.overlay.contents import assemble, metadata_of, tensors_of
from engraft.overlay.overlay import Overlay, Ownership
from tests.overlay.test_format import ORIGIN

seeded = settings(derandomize=True, max_examples=60, deadline=None)


@st.composite
def overlays(draw):
    """Few enough addresses and ids that two overlays often share some."""
    seed = draw(st.integers(0, 2**16))
    rng = np.random.default_rng(seed)
    keys = draw(st.dictionaries(st.lists(st.integers(0, 2), min_size=1, max_size=2).map(tuple), st.integers(0, 3)))
    rows = tuple(draw(st.lists(st.integers(0, 6), unique=True)))
    sites = draw(st.sets(st.sampled_from(["layer.1", "layer.2"]), min_size=1))
    ids = draw(st.lists(st.sampled_from(["a", "b", "c", "a-2"]), unique=True))

    def some(items):
        return tuple(item for item in sorted(set(items)) if rng.random() < 0.5)

    return Overlay(
        ORIGIN,
        keys,
        {site: rng.standard_normal((4, 3)).astype(np.float32) for site in sorted(sites) if keys},
        rows,
        rng.standard_normal((len(rows), 2)).astype(np.float32),
        tuple(Fact(id, f"{id} {seed}", "yes", "is") for id in ids),
        {id: Ownership(some(keys.values()), some(rows)) for id in ids},
        tuple(Probe(f"{id} {seed}", ("yes",), id=id) for id in ids),
    )


def merged(first, second):
    draft, _ = combine(Draft(first, frozenset()), Draft(second, frozenset()))
    assemble(metadata_of(draft.overlay), tensors_of(draft.overlay))  # it is still a valid overlay
    return draft


def vectors(overlay):
    """Those that are not zero, by address and site."""
    found = entry_values(overlay).items()
    return {(entry, site): vector for entry, values in found for site, vector in values.items() if vector.any()}


def addresses(overlay, id):
    owned = overlay.owners[id]
    return {key for key, slot in overlay.keys.items() if slot in owned.slots} | set(owned.rows)


@seeded
@given(overlays())
def test_merging_an_overlay_with_itself_or_with_nothing_changes_nothing(overlay):
    for draft in (merged(overlay, overlay), merged(overlay, Overlay(ORIGIN)), merged(Overlay(ORIGIN), overlay)):
        np.testing.assert_equal(vectors(draft.overlay), vectors(overlay))
        assert (draft.overlay.facts, draft.overlay.probes, draft.untrained) == (overlay.facts, overlay.probes, set())


@seeded
@given(overlays(), overlays())
def test_merging_keeps_every_fact_in_either_order_and_names_each_one_whose_entries_changed(first, second):
    draft = merged(first, second)
    np.testing.assert_equal(vectors(draft.overlay), vectors(merged(second, first).overlay))
    by_subject = {fact.subject: fact.id for fact in draft.overlay.facts}
    assert {probe.prompt: probe.id for probe in draft.overlay.probes} == by_subject
    now = vectors(draft.overlay)
    for overlay in (first, second):
        for fact in overlay.facts:
            own, id = addresses(overlay, fact.id), by_subject[fact.subject]
            assert addresses(draft.overlay, id) >= own
            changed = any((now[place] != vector).any() for place, vector in vectors(overlay).items() if place[0] in own)
            assert id in draft.untrained or not changed


@seeded
@given(overlays(), st.sets(st.sampled_from("abc")))
def test_forgetting_erases_exactly_the_entries_that_the_facts_own(overlay, ids):
    ids &= set(overlay.owners)
    draft = forget(overlay, ids)
    assemble(metadata_of(draft.overlay), tensors_of(draft.overlay))
    erased = set().union(*(addresses(overlay, id) for id in ids))
    kept = {place: vector for place, vector in vectors(overlay).items() if place[0] not in erased}
    np.testing.assert_equal(vectors(draft.overlay), kept)
    assert draft.untrained == {id for id in overlay.owners if id not in ids and addresses(overlay, id) & erased}

    restated = restate(overlay, [fact for fact in overlay.facts if fact.id not in ids])
    np.testing.assert_equal(vectors(restated.overlay), kept)
    assert restated.untrained == draft.untrained


@seeded
@given(overlays())
def test_a_correction_erases_the_entries_that_the_old_answer_alone_owned(overlay):
    for fact in overlay.facts:
        draft = restate(overlay, [replace(other, answer="no") if other == fact else other for other in overlay.facts])
        others = [addresses(overlay, id) for id in overlay.owners if id != fact.id]
        erased = addresses(overlay, fact.id).difference(*others)
        kept = {place: vector for place, vector in vectors(overlay).items() if place[0] not in erased}
        np.testing.assert_equal(vectors(draft.overlay), kept)
        assert draft.untrained == {fact.id}
