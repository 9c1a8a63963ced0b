"""Files that must be refused, by the command line and by the engine alike."""

from dataclasses import replace

import gguf
import numpy as np
import pytest

from engraft.errors import InputError
from engraft.llama.build import engine_tool
from engraft.llama.context import Context
from engraft.llama.header import read_header
from engraft.llama.model import Model, quantise
from engraft.overlay.contents import VERSION
from engraft.overlay.format import load_overlay, save_overlay, seal
from tests.commands import assert_refused, engraft, free_port, run
from tests.overlays import feed, make_overlay


def overwrite(path, tensor, value, *, sealed=True):
    data = bytearray(path.read_bytes())
    start = read_header(path).tensors[tensor].start
    data[start : start + value.nbytes] = value.tobytes()
    path.write_bytes(data)
    if sealed:
        seal(path)


def engine_refusal(model_path, overlay):
    with Model(model_path) as model, Context(model) as context:
        before = feed(context, [5, 6, 7])
        with pytest.raises(InputError) as refusal:
            context.set_overlays([overlay])
        context.clear()
        np.testing.assert_array_equal(feed(context, [5, 6, 7]), before)
    return str(refusal.value)


def next_version(path):
    data = path.read_bytes()
    at = data.index(b"engraft.version") + len(b"engraft.version") + 4
    path.write_bytes(data[:at] + bytes([VERSION + 1]) + data[at + 1 :])


# name: (damage, what Python says, what the engine says)
DAMAGE = {
    "missing": (lambda path: path.unlink(), "No such file", "No such file"),
    "empty": (lambda path: path.write_bytes(b""), "not a GGUF", "not a whole GGUF"),
    "text": (lambda path: path.write_text("some text, and no overlay"), "not a GGUF", "not a whole GGUF"),
    "cut in the header": (lambda path: path.write_bytes(path.read_bytes()[:300]), "truncated", "not a whole GGUF"),
    "cut in the deltas": (lambda path: path.write_bytes(path.read_bytes()[:-40]), "truncated", "truncated"),
    "NaN in a row": (lambda path: overwrite(path, "row_deltas", np.float16("nan")), "NaN", "NaN"),
    "infinity in a key": (lambda path: overwrite(path, "key_deltas.table", np.float16("inf")), "NaN", "NaN"),
    "slot out of range": (lambda path: overwrite(path, "key_slots", np.int32(9)), "do not match", "points outside"),
    "negative row": (lambda path: overwrite(path, "rows", np.int32(-4)), "do not match", "outside the model's table"),
    "row twice": (lambda path: overwrite(path, "rows", np.int32(8)), "do not match", "twice"),
    "negative token": (lambda path: overwrite(path, "keys", np.int32(-7)), "malformed", "token that the model lacks"),
    "another number": (
        lambda path: overwrite(path, "row_deltas", np.float16(0.5), sealed=False),
        "checksum",
        "checksum",
    ),
    "another letter": (
        lambda path: path.write_bytes(path.read_bytes().replace(b"Q8_0", b"Q4_0")),
        "checksum",
        "checksum",
    ),
    "newer version": (next_version, "Upgrade engraft", "upgrade engraft"),
}


@pytest.mark.parametrize("name", DAMAGE)
def test_a_damaged_overlay_is_refused_with_its_cause(demo, tmp_path, name):
    damage, by_python, by_engine = DAMAGE[name]
    path = tmp_path / "o.ovl"
    make_overlay(demo.model, path, keys=[(5, 6), (7,)], rows=[3, 8])
    damage(path)
    with pytest.raises(InputError, match=by_python) as refusal:
        load_overlay(path)
    assert str(path) in str(refusal.value)
    message = engine_refusal(demo.model, path)
    assert by_engine in message
    assert str(path) in message


@pytest.mark.parametrize("name", ["missing", "cut in the deltas", "NaN in a row", "foreign"])
def test_the_command_line_and_the_server_exit_cleanly_on_a_bad_overlay(demo, small, tmp_path, name):
    path = tmp_path / "o.ovl"
    make_overlay(small("qwen4exp")[1] if name == "foreign" else demo.model, path, rows=[3, 8])
    damage, by_python, by_engine = DAMAGE.get(name, (lambda _: None, "another model", "another model"))
    damage(path)
    probes = demo.model.with_name("probes.jsonl")
    assert_refused(engraft("eval", "--overlay", path, "--model", demo.model, "--probes", probes), path, by_python)
    result = run(engine_tool("llama-server"), "-m", demo.model, "--engram-overlay", path, "--port", free_port())
    assert result.returncode == 1
    assert by_engine in result.stdout + result.stderr


def test_a_model_is_no_overlay(demo):
    with pytest.raises(InputError, match="no overlay"):
        load_overlay(demo.model)
    assert "no overlay" in engine_refusal(demo.model, demo.model)


def test_another_model_of_the_same_shape_is_refused(small, tmp_path):
    make_overlay(small("llama", 1)[1], tmp_path / "o.ovl", keys=[(5, 6)])
    assert "different set of weights" in engine_refusal(small("llama")[1], tmp_path / "o.ovl")


@pytest.mark.parametrize(
    ("part", "value", "difference"),
    [
        ("shape", 1, "architecture or size"),
        ("tokenizer", 1, "tokenizer"),
        ("addressing", 1, "n-gram addressing"),
        ("norms", 1, "set of weights"),
        ("sample", (1.0, -1.0) * 128, "set of weights"),
    ],
)
def test_each_part_of_the_fingerprint_counts(demo, tmp_path, part, value, difference):
    overlay = load_overlay(demo.written.path)
    origin = replace(overlay.origin, fingerprint=replace(overlay.origin.fingerprint, **{part: value}))
    save_overlay(replace(overlay, origin=origin), tmp_path / "o.ovl")
    assert difference in engine_refusal(demo.model, tmp_path / "o.ovl")


def test_another_quantisation_loads_with_a_note(small, tmp_path):
    _, path = small("llama")
    make_overlay(path, tmp_path / "o.ovl", keys=[(5, 6)])
    quantise(path, tmp_path / "q4.gguf", "Q4_0")
    for model_path, notes in ((path, 0), (tmp_path / "q4.gguf", 1)):
        with Model(model_path) as model, Context(model) as context:
            assert sum("another quantisation" in note for note in context.set_overlays([tmp_path / "o.ovl"])) == notes


@pytest.mark.parametrize(
    ("architecture", "site", "cause"),
    [("qwen4exp", "layer.3", "no site"), ("llama", "layer.2", "no site"), ("llama", "table", "no site")],
)
def test_a_site_that_would_do_nothing_is_refused(small, tmp_path, architecture, site, cause):
    _, path = small(architecture)
    make_overlay(path, tmp_path / "o.ovl", keys=[(5, 6)], sites=[site])
    assert cause in engine_refusal(path, tmp_path / "o.ovl")


def test_a_row_past_the_end_of_the_table_is_refused(demo, tmp_path):
    make_overlay(demo.model, tmp_path / "o.ovl", rows=[2**31 - 1])
    assert "outside the model's table" in engine_refusal(demo.model, tmp_path / "o.ovl")


def test_a_failed_save_leaves_the_old_file_and_nothing_else(demo, tmp_path, monkeypatch):
    path = tmp_path / "o.ovl"
    overlay = make_overlay(demo.model, path, rows=[3])
    before = path.read_bytes()
    with pytest.raises(InputError, match="NaN"):
        save_overlay(replace(overlay, row_deltas=overlay.row_deltas * np.float16("nan")), path)

    def full_disk(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(gguf.GGUFWriter, "write_tensors_to_file", full_disk)
    with pytest.raises(InputError, match="No space left"):
        save_overlay(overlay, path)
    assert [(file.name, file.read_bytes()) for file in tmp_path.iterdir()] == [("o.ovl", before)]
