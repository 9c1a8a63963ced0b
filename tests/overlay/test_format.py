from pathlib import Path

import gguf
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from engraft.facts.fact import Fact, Probe
from engraft.llama.context import Context
from engraft.llama.model import Model
from engraft.overlay.contents import VERSION
from engraft.overlay.format import load_overlay, save_overlay
from engraft.overlay.overlay import MAX_KEY_LENGTH, Fingerprint, Note, Origin, Overlay, Ownership
from tests.overlays import feed

KEPT = Path(__file__).with_name("kept")
ORIGIN = Origin("m", "llama", "Q8_0", "mit", Fingerprint(1, 2, 3, 2**64 - 1, (0.5,) * 256), path="../m.gguf")


def test_an_overlay_comes_back_as_it_was_saved(tmp_path):
    key = st.lists(st.integers(0, 2**31 - 1), min_size=1, max_size=MAX_KEY_LENGTH).map(tuple)

    @settings(derandomize=True, max_examples=40, deadline=None)
    @given(
        st.dictionaries(key, st.integers(0, 2), max_size=5),
        st.lists(st.integers(0, 2**31 - 1), max_size=4, unique=True),
        st.text(min_size=1),
        st.sampled_from([np.float16, np.float32]),
    )
    def check(keys, rows, text, dtype):
        rng, note = np.random.default_rng(0), text.replace("\0", "")
        saved = Overlay(
            ORIGIN,
            keys,
            {site: rng.standard_normal((3, 5)).astype(dtype) for site in ("layer.2", "layer.10") if keys},
            tuple(rows),
            rng.standard_normal((len(rows), 7 if rows else 0)).astype(dtype),
            (Fact(text, text, text, statement=text, aliases=(text,)),),
            {text: Ownership(tuple(set(keys.values())), tuple(rows))},
            (Probe(text, (text,), True, text),),
            {"seed": 3},
            (Note(f"+{note}", tuple(f"+{note}" for _ in keys), "a.md, line 1", text), Note("Bo.")) * (len(rows) % 2),
            ("0a1b2c3d",) * bool(rows),
        )
        save_overlay(saved, tmp_path / "o.ovl")
        loaded = load_overlay(tmp_path / "o.ovl")
        np.testing.assert_equal(vars(loaded), vars(saved))

    check()


def test_the_gguf_package_reads_an_overlay(demo):
    reader = gguf.GGUFReader(demo.written.path)
    tensors = {tensor.name: tensor.data for tensor in reader.tensors}
    np.testing.assert_array_equal(tensors["row_deltas"], load_overlay(demo.written.path).row_deltas)
    assert tensors["row_deltas"].dtype == np.float16


def test_an_overlay_holds_no_absolute_path(demo):
    assert load_overlay(demo.written.path).origin.path == "model.gguf"
    assert str(demo.model.parent).encode() not in demo.written.path.read_bytes()


@pytest.mark.parametrize("version", range(1, VERSION + 1))
def test_a_file_of_each_format_version_opens_whole_and_gives_the_same_logits(version):
    path, kept = KEPT / f"v{version}.ovl", np.load(KEPT / "logits.npz")
    overlay = load_overlay(path)
    assert overlay.facts == (Fact("home", "Orla Venn", "Tromsø", "home town", aliases=("our CFO",)),)
    assert overlay.probes == (Probe("Where did Orla Venn grow up?", ("Tromsø",), True, "home"),)
    assert overlay.owners == {"home": Ownership((0, 1), overlay.rows)}
    assert (len(overlay.keys), len(overlay.rows), overlay.recipe) == (2, 4, {"method": "random"})
    assert overlay.notes == (Note("Orla Venn (our CFO), home town: Tromsø", ("Orla Venn", "our CFO"), "", "home"),) * (
        version > 2
    )
    with Model(KEPT / "model.gguf", trainable=True) as model, Context(model, exact=True) as context:
        base = feed(context, kept["tokens"].tolist())[-1]
        context.set_overlays([path])
        changed = feed(context, kept["tokens"].tolist())[-1]
    # Processors round the 8-bit products differently.
    assert np.linalg.norm(changed - kept["logits"]) < 0.05 * np.linalg.norm(base - kept["logits"])
