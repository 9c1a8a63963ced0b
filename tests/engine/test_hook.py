"""Overlays in the running engine, against the same deltas added in transformers."""

import ctypes
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import pytest

from engraft.llama.batch import Batch, Line
from engraft.llama.context import Context
from engraft.llama.info import read_model_info
from engraft.llama.library import library
from engraft.llama.model import Model
from tests.autodiff.test_gradient import torch_logits
from tests.overlays import deltas_of, feed, make_overlay
from tests.small_models import ARCHITECTURES

TEXT = [7, 11, 12, 13, 14, 9, 0, 12, 13, 30, 31, 11, 12]
OTHER = [13, 12, 11, 14, 13, 9, 8, 11, 13, 12, 31, 14, 11]
KEYS = [(11, 12, 13, 14), (12, 13), (30,), (0, 12)]


def assert_close(ours, theirs):
    np.testing.assert_allclose(ours, theirs, atol=2e-3)


@dataclass
class Served:
    context: Context
    expected: np.ndarray  # on TEXT
    memory: int
    recurrent: bool


@contextmanager
def context_for(path, **options):
    with Model(path) as model, Context(model, sequences=3, **options) as context:
        yield context


@pytest.fixture(
    params=[("llama", "key"), ("granitemoe", "key"), ("qwen4exp", "key"), ("qwen4exp", "row")], ids="-".join
)
def served(request, small, tmp_path):
    architecture, address = request.param
    reference, path = small(architecture)
    info = read_model_info(path)
    entries = {"keys": KEYS} if address == "key" else {"rows": np.unique(info.table.rows(TEXT)[[2, 4, 7, 8]])}
    overlay = make_overlay(path, tmp_path / "o.ovl", **entries)
    line = Line(tuple(TEXT), tuple(range(len(TEXT))))
    expected = torch_logits(reference, line, deltas_of(overlay, info, TEXT))[0].detach().numpy()
    assert np.abs(expected - torch_logits(reference, line, {})[0].numpy())[4].max() > 0.1
    with context_for(path, exact=True) as context:
        context.set_overlays([tmp_path / "o.ovl"])
        yield Served(
            context, expected, library().bindings.llama_get_memory(context.pointer), context.model.is_recurrent
        )


def test_entries_apply_in_prompt_processing(served):
    assert_close(feed(served.context, TEXT), served.expected)


def test_entries_apply_token_by_token(served):
    assert_close(np.concatenate([feed(served.context, [t], i) for i, t in enumerate(TEXT)]), served.expected)


def test_parallel_sequences_keep_their_own_histories(served):
    texts = [OTHER, TEXT, TEXT[1:] + TEXT[:1]]
    steps = [Batch([text[i] for text in texts], [i] * 3, [[0], [1], [2]], [0, 1, 2]) for i in range(len(TEXT))]
    assert_close(np.stack([served.context.decode(step)[1] for step in steps]), served.expected)


def test_a_copied_sequence_keeps_its_history(served):
    feed(served.context, TEXT[:3])
    library().bindings.llama_memory_seq_cp(served.memory, 0, 1, -1, -1)
    assert_close(feed(served.context, TEXT[3:], 3, sequence=1), served.expected[3:])


def test_a_rewound_sequence_forgets_what_was_removed(served):
    api, pointer = library().bindings, served.context.pointer
    feed(served.context, TEXT[:3])
    # Recurrent state cannot be rewound, so the server keeps checkpoints of that part.
    partial = api.LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY
    checkpoint = (ctypes.c_uint8 * api.llama_state_seq_get_size_ext(pointer, 0, partial))()
    api.llama_state_seq_get_data_ext(pointer, checkpoint, len(checkpoint), 0, partial)
    feed(served.context, OTHER[3:8], 3)
    if served.recurrent:
        assert api.llama_state_seq_set_data_ext(pointer, checkpoint, len(checkpoint), 0, partial)
    assert api.llama_memory_seq_rm(served.memory, 0, 3, -1)
    assert_close(feed(served.context, TEXT[3:], 3), served.expected[3:])


def test_a_restored_sequence_keeps_its_history(served):
    api, pointer = library().bindings, served.context.pointer
    feed(served.context, TEXT[:3])
    state = (ctypes.c_uint8 * api.llama_state_seq_get_size(pointer, 0))()
    api.llama_state_seq_get_data(pointer, state, len(state), 0)
    served.context.clear()
    feed(served.context, OTHER, sequence=1)
    assert api.llama_state_seq_set_data(pointer, state, len(state), 2)
    assert_close(feed(served.context, TEXT[3:], 3, sequence=2), served.expected[3:])


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_logits_are_bit_identical_where_no_entry_is_read(small, architecture, tmp_path):
    _, path = small(architecture)
    make_overlay(path, tmp_path / "empty.ovl")
    make_overlay(path, tmp_path / "keys.ovl", keys=KEYS)

    def bits(context, text):
        context.clear()
        return np.concatenate([feed(context, text[:-1]), feed(context, text[-1:], len(text) - 1)]).tobytes()

    with context_for(path) as context:
        base = bits(context, TEXT), bits(context, OTHER)
        context.set_overlays([tmp_path / "keys.ovl"])
        assert bits(context, TEXT) != base[0]
        assert bits(context, OTHER) == base[1]
        for paths, scales in (([tmp_path / "empty.ovl"], None), ([tmp_path / "keys.ovl"], [0.0]), ([], None)):
            context.set_overlays(paths, scales)
            assert bits(context, TEXT) == base[0]


def test_several_overlays_add_up_by_their_scales(small, tmp_path):
    reference, path = small("llama")
    info, paths = read_model_info(path), [tmp_path / "a.ovl", tmp_path / "b.ovl"]
    a = deltas_of(make_overlay(path, paths[0], keys=KEYS), info, TEXT)
    b = deltas_of(make_overlay(path, paths[1], keys=KEYS[1:3], sites=["layer.1"], seed=1), info, TEXT)
    summed = {site: 0.5 * a[site] - 2 * b[site] for site in a}
    with context_for(path, exact=True) as context:
        context.set_overlays(paths, [0.5, -2])
        expected = torch_logits(reference, Line(tuple(TEXT), tuple(range(len(TEXT)))), summed)[0]
        assert_close(feed(context, TEXT), expected.detach().numpy())


@pytest.mark.parametrize("architecture", ["llama", "qwen4exp"])
def test_an_image_before_a_key_does_not_hide_it_and_one_inside_it_breaks_it(small, architecture, tmp_path):
    _, path = small(architecture)
    api, width = library().bindings, read_model_info(path).width
    for name, key in {"long": (11, 12, 13), "short": (13,), "absent": (99,)}.items():
        make_overlay(path, tmp_path / name, keys=[key])

    def after_image(context, overlay, before, after):
        context.set_overlays([tmp_path / overlay])
        feed(context, before)
        image = api.llama_batch_init(4, width, 1)  # room for the four positions that M-RoPE gives one embedding
        image.n_tokens, image.n_seq_id[0], image.seq_id[0][0], image.logits[0] = 1, 1, 0, False
        for i in range(width):
            image.embd[i] = np.sin(i)
        for i in range(4):
            image.pos[i] = len(before)
        assert api.llama_decode(context.pointer, image) == 0
        api.llama_batch_free(image)
        return feed(context, after, len(before) + 1).tobytes()

    with context_for(path) as context:
        whole = [after_image(context, name, [5], [11, 12, 13]) for name in ("long", "short", "absent")]
        broken = [after_image(context, name, [5, 11], [12, 13]) for name in ("long", "short", "absent")]
    assert whole[0] == whole[1] != whole[2]
    assert broken[0] == broken[2] != broken[1]
