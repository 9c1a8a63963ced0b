"""A table's rows are written and read alike, however the table is stored or loaded."""

import numpy as np

from engraft.llama.build import engine_tool
from engraft.llama.info import read_model_info
from engraft.llama.quants import decode_rows, encode_rows
from tests.api.test_exchange import FP8, TABLE, rewrite, stored_table
from tests.autodiff.test_gradient import engine_gradients, random_problem, relative_error
from tests.commands import server
from tests.engine.test_server import NONE, PROMPT, complete, same
from tests.overlays import make_overlay

SCALE = 0.05


def test_an_fp8_table_has_the_gradient_of_its_values_in_f32(small, tmp_path):
    original = small("qwen4exp")[1]
    rows = stored_table(original).data
    stored = encode_rows(rows / SCALE, FP8)

    def as_fp8(writer, tensor):
        if tensor.name != TABLE:
            return False
        writer.add_tensor(TABLE, stored.view(np.int8), raw_dtype=FP8)
        writer.add_tensor(TABLE.replace("weight", "scale"), np.array([SCALE], np.float32))

    def as_f32(writer, tensor):
        return tensor.name == TABLE and writer.add_tensor(TABLE, SCALE * decode_rows(stored, FP8, rows.shape[1]))

    rewrite(original, tmp_path / "fp8.gguf", as_fp8)
    rewrite(original, tmp_path / "f32.gguf", as_f32)
    problem = random_problem(original, (14,))
    fp8, f32, unrounded = (
        engine_gradients(path, problem)[2][0]["table"]
        for path in (tmp_path / "fp8.gguf", tmp_path / "f32.gguf", original)
    )
    assert relative_error(fp8, f32) < 1e-4 < relative_error(fp8, unrounded)


def test_rows_are_served_alike_in_every_lazy_mode(small, tmp_path):
    model, overlay, replies = small("qwen4exp")[1], tmp_path / "o.ovl", []
    make_overlay(model, overlay, rows=read_model_info(model).table.rows(PROMPT)[-1])
    for mode in ("on", "auto", "off"):
        with server(engine_tool("llama-server"), "-m", model, "--engram-overlay", overlay, "--lazy-mode", mode) as post:
            replies.append(complete(post))
            assert not same(replies[-1], complete(post, NONE))
    assert all(same(reply, replies[0]) for reply in replies[1:])
