import numpy as np
from hypothesis import example, given, settings
from hypothesis import strategies as st

from engraft.api.demo import DEMO_FILES
from engraft.llama.batch import Line, pack_shared
from engraft.llama.capture import Capture
from engraft.llama.context import Context
from engraft.llama.info import TABLE_SITE, read_model_info
from engraft.llama.tensor import Graph


def test_row_addresses_equal_the_engines(miniature):
    table = read_model_info(DEMO_FILES / "model.gguf").table
    token = st.one_of(st.just(table.pad_token), st.integers(0, miniature.vocabulary_size - 1))

    @settings(derandomize=True, max_examples=200, deadline=None)
    @given(st.lists(token, min_size=1, max_size=40))
    @example([5, table.pad_token, 7, 9, table.pad_token, table.pad_token, 4, 4, 4])
    def check(tokens):
        with Capture(context, pack_shared([Line(tuple(tokens), (len(tokens) - 1,))]), [TABLE_SITE]) as capture:
            (rows,) = (leaf for leaf in capture.inputs(Graph(16)) if leaf.name == "engram_row_numbers")
            np.testing.assert_array_equal(table.rows(tokens), rows.read().reshape(len(tokens), -1))

    with Context(miniature, exact=True) as context:
        check()
