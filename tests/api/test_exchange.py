"""Export, import and baking."""

import hashlib
import json
import shutil
import struct
from types import SimpleNamespace

import gguf
import numpy as np
import pytest
import safetensors.numpy

import engraft
from engraft.llama.context import Context
from engraft.llama.info import read_model_info
from engraft.llama.model import Model
from engraft.llama.quants import decode_rows, encode_rows
from engraft.overlay.format import load_overlay
from tests import commands
from tests.overlays import feed, make_overlay, recall

TABLE = "per_layer_token_embd.weight"
FP8 = 43


def stored_table(model):
    return next(tensor for tensor in gguf.GGUFReader(model).tensors if tensor.name == TABLE)


def rewrite(model, path, change=lambda writer, tensor: False, **options):
    """A copy of a model by the gguf package. `change` adds a tensor itself, or returns False."""
    reader = gguf.GGUFReader(model)
    writer = gguf.GGUFWriter(path, reader.fields["general.architecture"].contents(), **options)
    for name, field in reader.fields.items():
        if not name.startswith("GGUF.") and name != "general.architecture":
            writer.add_key_value(name, field.contents(), field.types[0], field.types[-1] if field.types[1:] else None)
    for tensor in reader.tensors:
        if change(writer, tensor) is False:
            writer.add_tensor(tensor.name, tensor.data, raw_dtype=tensor.tensor_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def logits(model, overlays, tokens):
    with Model(model) as loaded, Context(loaded, exact=True) as context:
        context.set_overlays(overlays)
        return feed(context, tokens)


def test_a_pleo_holds_replacement_rows_and_comes_back_with_the_same_answers(demo, tmp_path):
    assert commands.engraft("overlay", "export", demo.written.path, "-o", tmp_path / "o.pleo").returncode == 0
    overlay, data, table = load_overlay(demo.written.path), (tmp_path / "o.pleo").read_bytes(), stored_table(demo.model)
    count = len(overlay.rows)
    assert data[:12] == b"PLEO" + struct.pack("<II", count, 32)
    assert struct.unpack_from(f"<{count}i", data, 12) == overlay.rows
    original = gguf.dequantize(table.data[list(overlay.rows)], table.tensor_type)
    np.testing.assert_array_equal(np.frombuffer(data[12 + 4 * count :], "<f4"), (original + overlay.row_deltas).ravel())

    imported = commands.engraft("overlay", "import", "o.pleo", "--model", demo.model, "-o", "o.ovl", cwd=tmp_path)
    assert imported.stdout == "o.ovl\n"
    scores = recall(tmp_path / "o.ovl", probes=demo.model.with_name("probes.jsonl"))
    assert [r.overlay.text for r in scores.results] == [r.overlay.text for r in demo.evaluation.results]


def test_safetensors_keeps_all_of_an_overlay(demo, tmp_path):
    make_overlay(demo.model, tmp_path / "keys.ovl", keys=[(5, 6), (7,)], rows=[3])
    for path in (engraft.merge_overlays([demo.written.path] * 2, tmp_path / "facts.ovl").path, tmp_path / "keys.ovl"):
        exported = engraft.export_overlay(path, tmp_path / "o.safetensors", force=True)
        assert "row_deltas" in safetensors.numpy.load_file(exported)
        assert engraft.import_overlay(exported, tmp_path / "back.ovl", force=True).read_bytes() == path.read_bytes()


def plepatch(rows, stored, type, manifest):
    text = json.dumps(manifest).encode()
    header = struct.pack("<8sHHIQQQQ8x64s8x", b"PLEOVLY1", 1, 0, type, 32, stored.shape[1], len(rows), len(text), b"t")
    assert len(header) == 128
    return header + text + b"".join(struct.pack("<Q", row) + b.tobytes() for row, b in zip(rows, stored, strict=True))


def test_a_plepatch_replaces_rows_by_their_stored_bytes(demo, tmp_path):
    table, rows, path = stored_table(demo.model), [70, 9], tmp_path / "p.plepatch"
    stored = gguf.quantize(np.random.default_rng(0).standard_normal((2, 32)).astype(np.float32), table.tensor_type)
    for original, warnings in ((table.data[[9, 70]], 0), (stored, 1)):
        path.write_bytes(plepatch(rows, stored, 8, {"table_sha1_before": hashlib.sha1(original).hexdigest()}))
        updates = []
        engraft.import_overlay(path, tmp_path / "o.ovl", demo.model, force=True, progress=updates.append)
        assert sum("other rows" in update.note for update in updates) == warnings
    overlay = load_overlay(tmp_path / "o.ovl")
    replaced = gguf.dequantize(table.data[list(overlay.rows)], table.tensor_type) + overlay.row_deltas
    np.testing.assert_allclose(replaced, gguf.dequantize(stored, table.tensor_type), atol=1e-6)


def pleo(rows, width=32, value=0.0):
    return struct.pack(f"<4sII{len(rows)}i", b"PLEO", len(rows), width, *rows) + struct.pack("<f", value) * (
        len(rows) * width
    )


BAD_FILES = {
    "its length is not": pleo([1, 2])[:-1],
    "length is not that of 4294967295": b"PLEO" + b"\xff" * 8,
    "header is not whole": b"PLEO",
    "stands twice": pleo([1, 1]),
    "NaN": pleo([1], value=float("nan")),
    "do not fit the table": pleo([1], width=160),
    "rows in .* do not fit": pleo([-1]),
    "not for a Q8_0 table": plepatch([1], np.zeros((1, 18), np.uint8), 20, {}),
    "no overlay that this engraft exported": safetensors.numpy.save({"w": np.zeros(2)}),
    "no .pleo, .plepatch or safetensors": b"some text",
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_a_bad_file_is_not_imported(demo, tmp_path, cause):
    (tmp_path / "f").write_bytes(BAD_FILES[cause])
    with pytest.raises(engraft.InputError, match=cause):
        engraft.import_overlay(tmp_path / "f", tmp_path / "o.ovl", demo.model)
    assert not (tmp_path / "o.ovl").exists()


def test_export_never_replaces_a_model_and_a_pleo_takes_no_keys(demo, tmp_path):
    weights = safetensors.numpy.save({"w": np.zeros(2)})
    (tmp_path / "model.safetensors").write_bytes(weights)
    with pytest.raises(engraft.InputError, match="never replaced"):
        engraft.export_overlay(demo.written.path, tmp_path / "model.safetensors", force=True)
    make_overlay(demo.model, tmp_path / "keys.ovl", keys=[(5, 6)])
    with pytest.raises(engraft.InputError, match="has keys"):
        engraft.export_overlay(tmp_path / "keys.ovl", tmp_path / "o.pleo")


def test_a_baked_split_model_answers_with_no_overlay_and_only_two_files_are_new(demo, tmp_path):
    rewrite(demo.model, tmp_path / "m.gguf", split_max_tensors=40)
    shards = sorted(tmp_path.iterdir())
    before = [shard.read_bytes() for shard in shards]
    result = commands.engraft(
        "overlay", "bake", demo.written.path, "-m", shards[0], "-o", tmp_path / "b.gguf", "--json"
    )
    baked, copies = json.loads(result.stdout), sorted(tmp_path.glob("b-*"))
    assert (baked["path"], baked["table_type"]) == (str(copies[0]), "Q8_0")
    assert 0 < baked["rounding"] < 0.02
    assert baked["baked_exact"] == pytest.approx(baked["overlay_exact"], abs=0.02)
    assert baked["baked_exact"] > 0.75
    assert [shard.read_bytes() for shard in shards] == before
    linked = [copy.samefile(shard) for copy, shard in zip(copies, shards, strict=True)]
    assert linked == [False, *(TABLE.encode() not in data for data in before[1:])]
    assert any(linked)

    shards[1].unlink()
    with pytest.raises(engraft.InputError, match=f"lacks {shards[1].name}"):
        engraft.inspect(shards[0])


def test_a_baked_model_refuses_its_overlay_and_that_overlays_descendants_but_takes_another(demo, tmp_path):
    first, second = tmp_path / "first.ovl", tmp_path / "second.ovl"
    make_overlay(demo.model, first, rows=[3, 8])
    make_overlay(demo.model, second, rows=[9], seed=1)
    once = engraft.bake(first, tmp_path / "once.gguf").path
    twice = engraft.bake(second, tmp_path / "twice.gguf", once).path
    merged = engraft.merge_overlays([second, first], tmp_path / "merged.ovl").path
    for overlay, model in ((first, once), (merged, once), (first, twice), (second, twice)):
        with pytest.raises(engraft.InputError, match="twice"):
            engraft.bake(overlay, tmp_path / "again.gguf", model)
    changed = (stored_table(twice).data != stored_table(demo.model).data).any(axis=1)
    assert np.flatnonzero(changed).tolist() == [3, 8, 9]


def test_an_fp8_table_is_baked_under_its_scale(small, tmp_path):
    def as_fp8(writer, tensor):
        if tensor.name != TABLE:
            return False
        writer.add_tensor(TABLE, encode_rows(tensor.data / 0.05, FP8).view(np.int8), raw_dtype=FP8)
        writer.add_tensor(TABLE.replace("weight", "scale"), np.array([0.05], np.float32))

    values = np.array([[1, -0.5, 448, 0.0625]], np.float32)
    np.testing.assert_array_equal(decode_rows(encode_rows(values, FP8), FP8, 4), values)
    model, tokens = tmp_path / "fp8.gguf", [5, 6, 7, 8]
    rewrite(small("qwen4exp")[1], model, as_fp8)
    make_overlay(model, tmp_path / "o.ovl", rows=read_model_info(model).table.rows(tokens)[2])
    baked = engraft.bake(tmp_path / "o.ovl", tmp_path / "b.gguf")
    base, served = logits(model, [], tokens), logits(model, [tmp_path / "o.ovl"], tokens)
    assert (baked.table_type, baked.baked_exact) == ("F8_E4M3", None)
    assert np.linalg.norm(logits(baked.path, [], tokens) - served) < 0.2 * np.linalg.norm(base - served)


def test_baking_says_why_it_cannot_and_leaves_nothing(demo, small, tmp_path, monkeypatch):
    make_overlay(small("llama")[1], tmp_path / "dense.ovl", keys=[(5, 6)])
    make_overlay(demo.model, tmp_path / "keys.ovl", keys=[(5, 6)])
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=2e6))
    for overlay, output, cause in (
        (tmp_path / "dense.ovl", tmp_path / "b.gguf", "no n-gram table"),
        (tmp_path / "keys.ovl", tmp_path / "b.gguf", "--address row"),
        (demo.written.path, demo.model, "never overwrites"),
        (demo.written.path, tmp_path / "b.gguf", "needs 4 MB, and its disk has 2 MB free"),
    ):
        with pytest.raises(engraft.InputError, match=cause):
            engraft.bake(overlay, output)
    assert sorted(file.name for file in tmp_path.iterdir()) == ["dense.ovl", "keys.ovl"]
