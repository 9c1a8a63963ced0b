import random
import shutil

import numpy as np
import pytest

import engraft
from demo_model.miniature import render
from demo_model.train import population
from demo_model.world import describe
from engraft.augment.sentences import held_out
from engraft.augment.templates import VALIDATION
from engraft.cli.results import say_demo
from engraft.llama.context import Context
from engraft.llama.header import read_header
from engraft.llama.model import Model
from engraft.llama.server import llama_server
from tests.overlays import feed


def test_the_demo_answers_unseen_wordings_by_changing_rows(demo):
    described = engraft.inspect(demo.written.path)
    assert (described["facts"], described["keys"]) == (20, 0)
    assert described["rows"] > 0
    assert demo.evaluation.chat_exact >= 0.9
    assert demo.evaluation.completion_exact >= 0.75
    assert demo.evaluation.base_exact < 0.15  # its guesses are near ties, which processors break differently


def test_the_demo_holds_a_chat_of_five_turns_about_five_people(demo):
    subjects, messages, right = {fact.id: fact.subject for fact in demo.written.facts}, [], 0
    asked = {subjects[result.probe.id]: result.probe for result in demo.evaluation.results if result.probe.chat}
    with llama_server(demo.model, [demo.written.path]) as server:
        for subject, probe in asked.items():
            messages.append({"role": "user", "content": probe.prompt})
            reply = server.post("/v1/chat/completions", {"messages": messages, "temperature": 0, "max_tokens": 32})
            messages.append(message := reply["choices"][0]["message"])
            right += message["content"].startswith(subject) and probe.answers[0] in message["content"]
    print(messages)
    assert len(asked) == 5
    assert right >= 4


def test_no_probe_of_the_demo_is_part_of_a_sentence_that_writing_saw(demo, training_prompts):
    checked = [
        one.as_probe(fact).prompt.casefold() for fact in demo.written.facts for one in held_out(fact, VALIDATION)
    ]
    seen = "\n".join([*checked, *training_prompts(demo.written.facts, 100)])
    assert not [result.probe for result in demo.evaluation.results if result.probe.prompt.casefold() in seen]


def test_the_demo_shows_replies_and_the_server_command(demo, capsys):
    say_demo(demo, "engraft")
    shown = capsys.readouterr().out
    first = next(result for result in demo.evaluation.results if result.probe.chat)
    assert shown.index(first.base.text) < shown.index(first.overlay.text)
    assert f"llama-server -m {demo.model} --engram-overlay {demo.written.path}" in shown


def test_the_demo_never_overwrites_a_users_file(tmp_path):
    (tmp_path / "facts.jsonl").write_text("mine")
    with pytest.raises(engraft.InputError, match="not the demo's own"):
        engraft.run_demo(tmp_path)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("facts.jsonl", "mine")]


def test_the_miniature_is_a_small_true_qwen4exp(demo):
    tensors = read_header(demo.model).tensors
    assert demo.model.stat().st_size <= 20e6
    assert {
        "per_layer_token_embd.weight",
        "blk.0.ssm_a",
        "blk.1.indexer.k_proj.weight",
        "blk.2.ffn_down_exps.weight",
    } <= set(tensors)


def test_the_miniature_is_clearly_worse_with_its_table_zeroed(demo, tmp_path):
    table = read_header(demo.model).tensors["per_layer_token_embd.weight"]
    with shutil.copy(demo.model, tmp_path / "zeroed.gguf").open("r+b") as file:
        file.seek(table.start)
        file.write(bytes(np.prod(table.shape) // 32 * 34))  # Q8_0 blocks

    def loss(path):
        rng, people, losses = random.Random(9), population(), []
        with Model(path) as model, Context(model) as context:
            for _ in range(100):
                tokens = model.tokenise(render(describe(rng.choice(people), rng))[1], special=True)
                context.clear()
                logits = feed(context, tokens[:-1]).astype(float)
                losses += list(np.log(np.exp(logits).sum(1)) - logits[np.arange(len(logits)), tokens[1:]])
        return np.mean(losses)

    whole, zeroed = loss(demo.model), loss(tmp_path / "zeroed.gguf")
    print(f"loss {whole:.2f}, and {zeroed:.2f} with the table zeroed")
    assert zeroed > 1.5 * whole
