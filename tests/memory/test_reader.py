import random

import numpy as np
import pytest

import engraft
from engraft.autodiff.gradient import Differentiator
from engraft.autodiff.loss import Targets
from engraft.llama.batch import Line, pack_shared
from engraft.llama.context import Context
from engraft.llama.info import read_model_info
from engraft.memory.reader.examples import ABSTENTION, draw_profile
from engraft.memory.reader.file import Reader, Scores, find_reader, save_reader
from engraft.memory.reader.training import initial_matrices
from tests import commands
from tests.memory.conftest import MODEL


def test_the_adapters_gradient_is_the_slope_of_the_engines_own_loss(miniature, tmp_path):
    info, rng = read_model_info(MODEL), np.random.default_rng(0)
    matrices = {name: m + rng.normal(0, 0.01, m.shape).astype("f") for name, m in initial_matrices(info, 0)[0].items()}
    tokens = miniature.tokenise("The gate code is 4412, and the shed is green.")
    batch = pack_shared([Line(tuple(tokens[:-1]), tuple(range(len(tokens) - 1)))])
    targets = Targets.certain(tokens[1:], np.ones(len(tokens) - 1), miniature.vocabulary_size)

    def saved(values):
        save_reader(Reader("", "", 0, 0), info.architecture, values, tmp_path / "r")
        return tmp_path / "r"

    def loss(values):
        with Context(miniature, threads=1, exact=True) as context:
            context.attach_adapter(saved(values))
            logits = context.decode(batch).astype(float)
        return (np.logaddexp.reduce(logits, 1) - logits[range(len(logits)), tokens[1:]]).sum()

    with Differentiator(miniature, info.architecture, (), threads=1, adapter=saved(matrices)) as differentiator:
        gradients = differentiator.step(batch, matrices, targets).gradients
    assert gradients.keys() == matrices.keys()
    for kind in "ab":
        own = {name: gradient * name.endswith(kind) for name, gradient in gradients.items()}
        rate = 3 / sum(np.square(gradient).sum() for gradient in own.values())  # well above the rounding
        up, down = (loss({name: m + sign * rate * own[name] for name, m in matrices.items()}) for sign in (1, -1))
        assert (up - down) / 2 == pytest.approx(3, rel=0.15)


@pytest.mark.parametrize("held_out", [False, True])
def test_an_examples_answer_is_in_its_notes_and_no_pattern_is_left_in_it(held_out):
    rng = random.Random(0)
    for profile in (draw_profile(rng, held_out=held_out) for _ in range(300)):
        for question in profile.questions:
            assert (ABSTENTION in question.reply) == (question.answer is None)
            assert (question.answer or "").lower() in " ".join(profile.notes).lower()
            assert not set("<|#^{") & set(" ".join([*profile.notes, question.text]))


def test_a_trained_reader_changes_replies_only_while_notes_are_open(tmp_path):
    reader, store = tmp_path / "r.gguf", tmp_path / "s"
    assert "Saved" in commands.engraft("memory", "train", "--model", MODEL, "-o", reader, "--profiles", 2).stdout
    engraft.add_memories(store, texts="My garage code is 7741.", embedder="none")

    def first_tokens(**options):
        with engraft.Memory(store, MODEL, **options) as memory:
            for question in ("What is my garage code?", "Hello!"):
                request = {"messages": [{"role": "user", "content": question}], "max_tokens": 1, "logprobs": True}
                request["engram_notes"] = [item.text for item in memory.prepare(request).answer.sources]
                reply = memory.server.post("/v1/chat/completions", request)
                yield reply["choices"][0]["logprobs"]["content"]

    assert [a == b for a, b in zip(first_tokens(reader=reader), first_tokens(), strict=True)] == [False, True]


def test_a_default_reader_is_off_for_prose_and_a_given_one_is_not(tmp_path, monkeypatch):
    reader, store = engraft.train_reader(MODEL, tmp_path / "r.gguf", profiles=2).path, tmp_path / "s"
    prose = "Orla said that the rowing club which she found by the old mill has kept her busy on most weekends."
    engraft.add_memories(store, texts=["My garage code is 7741.", prose], embedder="none")
    monkeypatch.setattr("engraft.api.memory_chat.find_reader", lambda _: reader)

    def first_tokens(**options):
        with engraft.Memory(store, MODEL, **options) as memory:
            for question in ("garage code?", "rowing club?"):
                request = {"messages": [{"role": "user", "content": question}], "max_tokens": 1, "logprobs": True}
                request = memory.prepare(request | {"cache_prompt": False}).request
                yield memory.server.post("/v1/chat/completions", request)["choices"][0]["logprobs"]["content"]

    without = list(first_tokens(mode="prompt"))
    assert [a == b for a, b in zip(first_tokens(), without, strict=True)] == [False, True]
    assert [a == b for a, b in zip(first_tokens(reader=reader), without, strict=True)] == [False, False]


def test_only_a_reader_that_helps_is_a_default_and_only_for_its_own_model(tmp_path, monkeypatch):
    engraft.add_memories(tmp_path / "s", texts="One.", embedder="none")
    monkeypatch.setattr("engraft.memory.reader.file.trained_reader_file", lambda _: tmp_path / "r")
    good, shy, level, forgetful = (0.9, 0.8, 0.8), (0.5, 1, 0.8), (0.65, 0.3, 0.8), (0.9, 0.8, 0.6)
    for scores in (good, shy, level, forgetful):
        save_reader(
            Reader("0" * 16, "Other", 1, 0, Scores(*scores), Scores(0.6, 0.3, 0.8)), "llama", {}, tmp_path / "r"
        )
        assert find_reader("0" * 16) == (tmp_path / "r" if scores == good else None)
    for reader, reason in ((tmp_path / "r", "a reader for Other"), (MODEL, "engraft memory train")):
        with pytest.raises(engraft.InputError, match=reason):
            engraft.Memory(tmp_path / "s", MODEL, reader=reader)
