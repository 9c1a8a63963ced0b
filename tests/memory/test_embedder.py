import json
from contextlib import ExitStack

import numpy as np
import pytest
import tokenizers
import torch
import transformers

import engraft
from engraft.formats.passages import Passage
from engraft.memory.embedder import Embedder
from engraft.memory.store import Store
from tests import commands
from tests.memory.conftest import MODEL


def test_meanings_agree_with_transformers(bert, embedder):
    tokenizer, texts = tokenizers.Tokenizer.from_file(str(bert / "tokenizer.json")), ["the water is cold", "a, house"]
    with ExitStack() as stack:
        meanings = list(Embedder(embedder, None, stack).meanings(texts))
    for text, meaning in zip(texts, meanings, strict=True):
        with torch.no_grad():
            tokens = torch.tensor([[0, *tokenizer.encode(text).ids, 2]])
            states = transformers.BertModel.from_pretrained(bert)(tokens).last_hidden_state[0].numpy()
        assert meaning @ states.mean(0) / np.linalg.norm(states.mean(0)) > 0.9999


def test_an_open_memory_sees_what_is_added_and_forgotten_meanwhile(tmp_path, embedder):
    store = tmp_path / "s"
    engraft.add_memories(store, texts="one thing", embedder=embedder)
    with engraft.Memory(store, MODEL, mode="prompt") as memory:
        assert [item.id for item in memory.recall("unrelated")] == [1]  # no word is shared, so the meaning found it
        with Store(store) as opened:
            opened.add([Passage("left by an add that was cut short")])
        engraft.forget_memories(store, 1)
        assert [item.id for item in memory.recall("unrelated")] == [2]


def test_a_store_keeps_its_embedder(tmp_path, embedder):
    with pytest.raises(engraft.InputError, match="no sentence encoder"):
        engraft.add_memories(tmp_path / "s", texts="One.", embedder=MODEL)
    engraft.add_memories(tmp_path / "s", texts="One.", embedder=embedder)
    with pytest.raises(engraft.InputError, match="has the embedder"):
        engraft.add_memories(tmp_path / "s", texts="Two.", embedder="none")


@pytest.fixture
def repositories():
    return {}


def test_without_the_default_embedder_notes_are_still_added(tmp_path, hub):
    result = commands.engraft("memory", "add", tmp_path / "s", "--text", "One.", "--json", env=hub)
    assert "by their words alone" in result.stderr
    assert json.loads(result.stdout)["total"] == 1
