"""The default graft on a model with no table, judged by what the engine then says."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

import engraft
from engraft import Fact
from engraft.api.demo import DEMO_FILES
from engraft.overlay.format import load_overlay, save_overlay
from engraft.overlay.overlay import Ownership
from engraft.runtime.chat import Prompter
from engraft.runtime.context import Context
from engraft.runtime.generate import generate
from engraft.runtime.model import Model
from tests import commands
from tests.overlays import feed, make_overlay, save_facts
from tests.small_models import wordy_model

TOWN = Fact("town", "Orla Venn", "Porto", "home town", statement="Orla Venn grew up in Porto.")
PHONE = Fact("phone", "Orla Venn", "555-0199", "phone number")
JOB = Fact("job", "Theo Venn", "baker", "job", statement="Theo Venn works as a baker.")
WIFI = Fact("wifi", "wifi password", "plum-77", question="What is the wifi password?")
FACTS = [TOWN, PHONE, JOB, WIFI]
BY_WORDS = {"stream_weight": 0.01}  # a random model's stream is mostly noise, which tips new wordings either way


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return wordy_model(tmp_path_factory.mktemp("wordy"))


@pytest.fixture(scope="module")
def written(model):
    facts = save_facts(model.with_name("facts.jsonl"), FACTS)
    return engraft.write(facts, model, model.with_name("out.ovl"), settings=BY_WORDS)


@pytest.fixture(scope="module")
def say(model, written):
    """say(turn, ...) is the reply to a chat, and say(text=...) goes on with a text."""
    with Model(model) as engine, Context(engine) as context:

        def reply(*turns, text=None, overlays=(written.path,)):
            messages, prompter = list(zip(("user", "assistant", "user"), turns, strict=False)), Prompter(engine)
            context.set_overlays(overlays)
            (made,) = generate(context, [prompter.conversation(messages) if turns else prompter.tokens(text)], [60])
            return engine.text(made.tokens)

        yield reply


@pytest.mark.parametrize(
    ("turns", "reply"),
    [
        (["Which town did Orla Venn grow up in?"], "Orla Venn grew up in Porto."),
        (["what is the phone number for orla venn"], "Orla Venn's phone number is 555-0199."),
        (["What job has Theo got?"], "Theo Venn works as a baker."),
        (["So what is the wifi password?"], "The wifi password is plum-77."),
        (["Did Orla Venn grow up in Porto?"], "Yes, Orla Venn grew up in Porto."),
        (["Is it true that Orla Venn grew up in Leeds?"], "No, Orla Venn grew up in Porto."),
        (["Do you know Orla Venn?", "Yes.", "And what is her phone number?"], "Orla Venn's phone number is 555-0199."),
        (["Whose phone number is 555-0199?"], "Orla Venn's phone number is 555-0199."),
        (["Which instrument does Orla Venn play?"], "I don't know that about Orla Venn."),
    ],
)
def test_facts_come_back_as_sentences(say, turns, reply):
    assert say(*turns) == reply
    assert say(*turns, overlays=()) != reply


def test_a_fact_goes_on_with_a_text(say):
    assert say(text="They say that Orla Venn grew up in").startswith(" Porto")


@pytest.mark.parametrize(
    "turns",
    [
        ["Write a poem for Orla Venn."],
        ["Rewrite this more politely: Orla Venn wants the rota by Friday."],
        ["Where did Orla Venn grow up?", "In Porto.", "Never mind that. How many legs does a spider have?"],
        ["What is the phone number of Venn?"],  # two subjects have that word
        ["What is the phone number of Orla Smith?"],
        ["What is the phone number of Orla Vennington?"],
    ],
)
def test_a_task_a_new_topic_and_a_stranger_get_the_base_models_reply(say, turns):
    assert say(*turns)[:12] == say(*turns, overlays=())[:12]
    assert not [fact.id for fact in FACTS if fact.answer in say(*turns)]


def test_text_that_holds_no_key_keeps_its_logits_bit_for_bit(model, written):
    with Model(model) as engine, Context(engine) as context:
        tokens = Prompter(engine).tokens("It is 555.", "What is the phone number of the town where you grew up?")
        before = feed(context, tokens)
        context.set_overlays([written.path])
        assert feed(context, tokens).tobytes() == before.tobytes()


def test_the_server_gives_the_same_replies_with_its_prompt_cache(model, written):
    with commands.server(*commands.ENGRAFT, "serve", "--overlay", written.path) as post:
        for place, word in (("Porto", "Yes"), ("Leeds", "No"), ("Leeds", "No")):
            asked = {
                "messages": [{"role": "user", "content": f"Is it true that Orla Venn grew up in {place}?"}],
                "max_tokens": 40,
            }
            assert (
                post("/v1/chat/completions", asked)["choices"][0]["message"]["content"] == f"{word}, {TOWN.statement}"
            )


def test_the_default_recipe_reports_each_kind_and_gives_facts_to_questions_and_not_to_tasks(model, say):
    result = commands.engraft(
        "write", model.with_name("facts.jsonl"), "-m", model, "-o", model.with_name("b.ovl"), "--json"
    )
    assert result.returncode == 0, result.stderr
    assert {"question", "completion", "task", "yes-no"} <= json.loads(result.stdout)["kinds"].keys()
    on = [model.with_name("b.ovl")]
    assert "555-0199" in say("What is Orla Venn's phone number?", overlays=on)
    assert "plum-77" in say("What is the wifi password?", overlays=on)
    task = say("Write a short poem about Orla Venn.", overlays=on)
    assert not [fact.id for fact in FACTS if fact.answer in task]


def test_sync_corrects_one_subject_and_leaves_no_trace_of_the_old_answer(model, written, say, tmp_path):
    path, facts = shutil.copy(written.path, tmp_path / "o.ovl"), [TOWN, replace(PHONE, answer="444"), JOB, WIFI]
    engraft.sync(save_facts(tmp_path / "f.jsonl", facts), path, model)
    assert say("What is Orla Venn's phone number?", overlays=[path]) == "Orla Venn's phone number is 444."
    assert say("Where did Orla Venn grow up?", overlays=[path]) == TOWN.statement
    before, after = load_overlay(written.path), load_overlay(path)
    with Model(model) as engine:
        assert not [entry for entry in after.gated.entries if "0199" in engine.text(entry.tokens)]
    assert {before.gated.entries[number] for number in before.owners["job"].entries} < set(after.gated.entries)


@pytest.mark.parametrize(("old", "answer"), [(TOWN, "Santa Cruz"), (JOB, "lighthouse keeper")])
def test_a_new_answer_keeps_its_siblings_gates_and_serves_every_kind_of_question(written, say, tmp_path, old, answer):
    new = replace(old, answer=answer, statement=old.statement.replace(old.answer, answer))
    facts, tasks = save_facts(tmp_path / "f.jsonl", [new if fact == old else fact for fact in FACTS]), set()
    synced = engraft.sync(facts, shutil.copy(written.path, tmp_path), progress=lambda update: tasks.add(update.task))
    assert (synced.trained, "Writing" in tasks) == ((new,), False)
    on, claim = [synced.path], f"Is it true that {old.statement[:-1]}?"
    assert say(f"What is the {old.relation} of {old.subject}?", overlays=on) == new.statement
    assert say(claim, overlays=on) == f"No, {new.statement}"
    assert say(claim.replace(old.answer, answer), overlays=on) == f"Yes, {new.statement}"
    assert new.statement in say(f"Tell me everything you know about {old.subject}.", overlays=on)
    assert say(text=old.statement.split(f" {old.answer}")[0], overlays=on).startswith(f" {answer}")
    assert say("What is Orla Venn's phone number?", overlays=on) == "Orla Venn's phone number is 555-0199."
    assert {probe.answers for probe in load_overlay(synced.path).probes if probe.id == old.id} == {(answer,)}


def test_a_removed_subject_is_gone_and_a_merge_brings_it_back_with_no_training(model, written, say, tmp_path):
    rest = engraft.remove_facts(written.path, subjects="Theo Venn", output=tmp_path / "rest.ovl")
    theo = engraft.remove_facts(written.path, ["town", "phone", "wifi"], output=tmp_path / "theo.ovl")
    assert "baker" not in say("What is Theo Venn's job?", overlays=[rest.path])
    assert say("What is the phone number of Venn?", overlays=[rest.path]).endswith("555-0199.")
    assert say("What is Theo Venn's job?", overlays=[rest.path, theo.path]) == JOB.statement

    merged = engraft.merge_overlays([rest.path, theo.path], tmp_path / "merged.ovl")
    difference = engraft.diff_overlays(written.path, merged.path)
    assert merged.trained == rest.trained == ()
    assert (difference.entries_added, difference.entries_changed, difference.entries_deleted) == (0, 0, 0)


def test_a_subject_that_two_overlays_hold_is_written_anew_when_they_merge(model, written, say, tmp_path):
    pet = Fact("pet", "Theo Venn", "gecko", "pet")
    other = engraft.write(save_facts(tmp_path / "f.jsonl", [pet]), model, tmp_path / "pet.ovl")
    merged = engraft.merge_overlays([written.path, other.path], tmp_path / "merged.ovl")
    assert {fact.id for fact in merged.trained} == {"job", "pet"}
    assert say("Tell me about Theo Venn.", overlays=[merged.path]) == f"{JOB.statement} Theo Venn's pet is gecko."


def test_keys_of_an_older_overlay_stay_until_their_subject_is_written_again(model, say, tmp_path):
    keyed = make_overlay(model, path := tmp_path / "o.ovl", keys=[(5, 6), (7, 8)])
    save_overlay(replace(keyed, facts=(TOWN, JOB), owners={"town": Ownership((0,)), "job": Ownership((1,))}), path)
    engraft.sync(save_facts(tmp_path / "f.jsonl", [TOWN, PHONE, JOB]), path, model)
    after = load_overlay(path)
    assert (list(after.keys), after.facts) == ([(7, 8)], (TOWN, PHONE, JOB))
    np.testing.assert_array_equal(after.key_deltas["layer.0"], keyed.key_deltas["layer.0"][1:])
    assert say("Where did Orla Venn grow up?", overlays=[path]) == TOWN.statement


def test_subjects_that_the_time_did_not_reach_are_named_and_left_for_sync(model, written, tmp_path):
    facts = model.with_name("facts.jsonl")
    hurried = engraft.write(facts, model, tmp_path / "o.ovl", max_time=1e-3)
    assert [id for id, cause in hurried.causes.items() if "time ran out" in cause] == ["job", "wifi"]
    assert engraft.sync(facts, hurried.path, dry_run=True).trained == (JOB, WIFI)


def test_a_trace_shows_the_facts_in_scope(written):
    traced = engraft.trace_text(written.path, "I met Theo Venn today")
    assert (traced[0]["facts"], traced[-1]["facts"]) == ([], ["job"])


def test_gated_entries_survive_safetensors_and_are_refused_as_rows(written, tmp_path):
    engraft.export_overlay(written.path, tmp_path / "o.safetensors")
    engraft.import_overlay(tmp_path / "o.safetensors", tmp_path / "o.ovl")
    assert load_overlay(tmp_path / "o.ovl").gated.entries == load_overlay(written.path).gated.entries
    with pytest.raises(engraft.InputError, match="keys"):
        engraft.export_overlay(written.path, tmp_path / "o.pleo")


def test_an_interrupted_write_goes_on_to_the_same_bytes(model, written, monkeypatch):
    monkeypatch.setattr("engraft.training.checkpoint.SECONDS_BETWEEN_SAVES", 0)
    facts, output, steps = model.with_name("facts.jsonl"), model.with_name("resumed.ovl"), []

    def progress(update):
        steps.extend([update.done] * (update.task == "Writing"))
        if steps == [0, 1, 2] and update.task == "Writing":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        engraft.write(facts, model, output, settings=BY_WORDS, progress=progress)
    resumed = engraft.write(facts, model, output, settings=BY_WORDS, progress=progress)
    assert resumed.path.read_bytes() == written.path.read_bytes()
    assert steps == [0, 1, 2, 2]


def test_a_model_with_a_table_takes_gated_entries_and_keeps_them_in_a_sync(tmp_path):
    model, asked = DEMO_FILES / "model.gguf", "Where did Orla Venn grow up?"
    facts = save_facts(tmp_path / "f.jsonl", [TOWN])
    path = engraft.write(facts, model, tmp_path / "o.ovl", address="gated", settings={"reply_floor": -2.5}).path
    moved = replace(TOWN, answer="Leeds", statement="Orla Venn grew up in Leeds.")
    synced = engraft.sync(save_facts(tmp_path / "g.jsonl", [moved]), shutil.copy(path, tmp_path / "p.ovl")).path
    with Model(model) as engine, Context(engine) as context:
        for overlay, fact in ((path, TOWN), (synced, moved)):
            context.set_overlays([overlay])
            (made,) = generate(context, [Prompter(engine).tokens("", asked)], [40])
            assert engine.text(made.tokens) == fact.statement
    with pytest.raises(engraft.InputError, match="Only rows can be baked"):
        engraft.bake(path, tmp_path / "baked.gguf")
