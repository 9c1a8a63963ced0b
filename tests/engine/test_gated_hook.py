"""Gated entries made by hand, in the running engine."""

import ctypes
import random
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from engraft.errors import InputError
from engraft.methods.gated.scopes import Scopes
from engraft.overlay.format import load_overlay, save_overlay, seal
from engraft.overlay.gated import Entry, Gate, Gated, Kind, Place
from engraft.overlay.scope import Scanner
from engraft.runtime.batch import Batch
from engraft.runtime.context import Context
from engraft.runtime.library import library
from engraft.runtime.model import Model
from tests.overlay.test_refusals import engine_refusal, overwrite
from tests.overlays import feed, make_overlay

NAME, CUE, SAID = (300, 301), 302, (310, 311, 312)
# The cue opens the gate 30 tokens after the name, and the entry's tokens follow.
TEXT = [9, *NAME, *range(100, 130), CUE, *SAID, 9]
SPEAKS = [33, 34, 35]


def gate(bias, cues):
    return Gate({"layer.0": np.zeros(64, np.float16)}, bias, cues)


def save(model, path, entries, marks=frozenset()):
    rng = np.random.default_rng(0)
    values = {token: rng.standard_normal(64).astype(np.float16) for entry in entries for token in entry.tokens}
    save_overlay(replace(make_overlay(model, path), gated=Gated(tuple(entries), marks, (), values)), path)
    return path


def one_entry(model, path):
    scope, said = frozenset({(Kind.NAME, NAME)}), frozenset({(Kind.WORD, SAID[:1])})
    return save(model, path, [Entry(Place.TEXT, SAID, (scope,), ((gate(-1.0, {CUE: 2.0}), 0.0),), unless=said)])


@pytest.fixture(params=["llama", "granitemoe"])
def served(request, small, tmp_path):
    """A context with the entry, and its logits on TEXT."""
    path = small(request.param)[1]
    with Model(path) as model, Context(model, sequences=3, exact=True) as context:
        base = feed(context, TEXT)
        context.set_overlays([one_entry(path, tmp_path / "o.ovl")])
        logits = feed(context, TEXT)
        assert logits[: SPEAKS[0]].tobytes() == base[: SPEAKS[0]].tobytes()
        assert np.abs(logits - base)[SPEAKS].max(1).min() > 0.1
        context.set_overlays([tmp_path / "o.ovl"])  # so that nothing is remembered of that text
        yield context, logits


def assert_close(ours, theirs):
    np.testing.assert_allclose(ours, theirs, atol=2e-3)


def test_in_text_a_doubtful_entry_starts_softly_and_goes_on_in_full(small, tmp_path):
    path, scope = small("llama")[1], frozenset({(Kind.NAME, NAME)})
    entry = Entry(Place.TEXT, SAID, (scope,), ((gate(-1.0, {CUE: 2.0}), 0.0),))
    with Model(path) as model, Context(model, exact=True) as context:

        def logits(bias, scale):
            context.set_overlays([save(path, tmp_path / f"{bias}.ovl", [replace(entry, bias=bias)])], [scale])
            return feed(context, TEXT)[SPEAKS]

        soft, halved = logits(11, 1.0), logits(99, 0.5)
    assert_close(soft[0], halved[0])
    assert np.abs(soft - halved)[1].max() > 0.1


def test_entries_speak_token_by_token_in_parallel_sequences(served):
    context, expected = served
    texts = [TEXT[::-1], TEXT, [9, 9, *TEXT[2:]]]
    steps = [Batch([text[i] for text in texts], [i] * 3, [[0], [1], [2]], [0, 1, 2]) for i in range(len(TEXT))]
    assert_close(np.stack([context.decode(step)[1] for step in steps]), expected)


@pytest.mark.parametrize("cut", [20, 35])
def test_a_scope_and_an_answer_under_way_survive_a_rewind_and_a_copy(served, cut):
    (context, expected), api = served, library().bindings
    feed(context, [*TEXT[:cut], 7, 8, 9])
    assert context.rewind(cut) == cut
    api.llama_memory_seq_cp(api.llama_get_memory(context.pointer), 0, 2, -1, -1)
    for sequence in (0, 2):
        assert_close(feed(context, TEXT[cut:], cut, sequence), expected[cut:])


def test_a_scope_survives_saved_state_and_a_reload(served, tmp_path):
    (context, expected), api = served, library().bindings
    feed(context, TEXT[:20])
    state = (ctypes.c_uint8 * api.llama_state_seq_get_size(context.pointer, 0))()
    api.llama_state_seq_get_data(context.pointer, state, len(state), 0)
    with Context(context.model, sequences=3, exact=True) as other:
        other.set_overlays([tmp_path / "o.ovl"])
        assert api.llama_state_seq_set_data(other.pointer, state, len(state), 1)
        assert_close(feed(other, TEXT[20:], 20, 1), expected[20:])


def test_the_engine_and_python_read_texts_alike(small, tmp_path):
    """An entry for each subject and place speaks if "?" is a cue, so the first change of logits shows the view."""
    path, rng, spoken = small("llama")[1], random.Random(0), set()
    words = ["Orla Venn", "Theo Venn", "Orla", "orla", "Venn", "Orlando", "Dr", "Smith", "and", "I", "?", "?", "is,"]
    with Model(path) as model, Context(model) as base, Context(model) as changed:
        scopes, (mark,) = Scopes(model), model.tokenise("?")
        subjects, gates = [scopes.of_subject([name]) for name in words[:2]], ((gate(-1.0, {mark: 2.0}), 0.0),)
        scanner = Scanner([scopes.marks, *subjects], scopes.piece)
        for place in (Place.TEXT, Place.PROSE, Place.REPLY, Place.FOLLOW_UP):
            entries = [Entry(place, (5,), subjects[:1], gates), Entry(Place.SEQUEL, (5,), subjects[1:], gates)]
            changed.set_overlays([save(path, tmp_path / "o.ovl", entries, scopes.marks)])
            for _ in range(40):
                said = [" ".join(rng.choices(words, k=rng.randint(1, 4))).replace(" ?", "?") for _ in range(4)]
                chat = list(zip(("user", "assistant", "user"), said, strict=False))
                tokens = model.tokenise(" ".join(said))
                if place != Place.TEXT:
                    tokens = scopes.prompter.conversation(chat) + model.tokenise(said[3])
                views = scanner.views(tokens)
                speaks = [view.place == place and subjects[0] in view.subjects and mark in view.cues for view in views]
                for context in (base, changed):
                    context.clear()
                differs = (feed(base, tokens) != feed(changed, tokens)).any(1).tolist()
                assert [*differs, True].index(True) == [*speaks, True].index(True), model.text(tokens)
                spoken.add((place, any(speaks)))
    assert len(spoken) == 8


@pytest.mark.parametrize(
    ("tensor", "values", "cause"),
    [
        ("openers", [0, 9], "Kind|malformed"),
        ("cues", [7], "cue is malformed"),
        ("entries", [0, 0, -1, 0, -1, -1, 5], "outside the gates"),
        ("entries", [0, 0, -1, -1], "no scope"),
        ("entries", [0, 0, -1, 0, -1, -1, 0, -1, -1, 9], "tokens|malformed"),
        ("entry_tokens", [99], "lacks a value"),
    ],
)
def test_damaged_entries_are_refused_by_both_loaders(small, tmp_path, tensor, values, cause):
    path = one_entry(model := small("llama")[1], tmp_path / "o.ovl")
    overwrite(path, tensor, np.array(values, np.int32))
    seal(path)
    with pytest.raises(InputError, match=cause):
        load_overlay(path)
    assert any(part in engine_refusal(model, path) for part in cause.split("|"))


def test_the_kept_file_of_gated_entries_opens_whole(small, tmp_path):
    kept = load_overlay(Path(__file__).parents[1] / "overlay" / "kept" / "v2-gated.ovl")
    fresh = load_overlay(one_entry(small("llama")[1], tmp_path / "o.ovl"))
    assert kept.gated.entries == fresh.gated.entries
    np.testing.assert_equal(dict(kept.gated.values), dict(fresh.gated.values))
