"""The ways in which published files lay a table out."""

import gguf
import numpy as np
import pytest

import engraft
from engraft.llama.header import read_header
from engraft.overlay.format import load_overlay
from tests.api.test_exchange import TABLE, logits, rewrite

FACT, BRIEF = engraft.Fact("a", "Orla Venn", "gecko", "pet"), {"max_epochs": 1, "retries": 0}


def test_a_table_in_a_later_file_of_its_own_is_written_and_read_as_in_one_file(demo, miniature, tmp_path):
    table = next(tensor for tensor in gguf.GGUFReader(demo.model).tensors if tensor.name == TABLE)

    def table_apart(writer, tensor):
        if tensor.name == "blk.1.ffn_up_exps.weight":
            writer.tensors.append({})  # the writer starts a file with each of these
            writer.add_tensor(TABLE, table.data, raw_dtype=table.tensor_type)
            writer.tensors.append({})
        return tensor.name == TABLE

    rewrite(demo.model, tmp_path / "m.gguf", table_apart, split_max_tensors=1000)
    first, second, _ = sorted(tmp_path.iterdir())
    assert list(read_header(second).tensors) == [TABLE]
    whole, split = (
        engraft.write([FACT], model, tmp_path / f"{number}.ovl", settings=BRIEF).path
        for number, model in enumerate((demo.model, first))
    )
    np.testing.assert_array_equal(load_overlay(split).row_deltas, load_overlay(whole).row_deltas)
    tokens = miniature.tokenise("The pet of Orla Venn is")
    np.testing.assert_array_equal(served := logits(first, [split], tokens), logits(demo.model, [whole], tokens))
    assert not np.array_equal(served, logits(first, [], tokens))


def test_a_table_with_a_tensor_for_each_head_is_refused_with_its_cause(demo, tmp_path):
    def by_heads(writer, tensor):
        for head, rows in enumerate(np.array_split(tensor.data, 4) if tensor.name == TABLE else ()):
            writer.add_tensor(f"ple_ngram_embd.{head}.weight", rows, raw_dtype=tensor.tensor_type)
        return tensor.name == TABLE

    rewrite(demo.model, tmp_path / "m.gguf", by_heads)
    with pytest.raises(engraft.InputError, match="a tensor for each head of its table"):
        engraft.write([FACT], tmp_path / "m.gguf", tmp_path / "o.ovl")
