from dataclasses import replace

import pytest

import engraft
from engraft.api.demo import DEMO_FILES
from engraft.api.reword import reworded, training_wordings
from engraft.augment import rewordings
from engraft.augment.expressions import expressions
from engraft.augment.requests import Request
from engraft.augment.rewordings import with_rewordings
from engraft.augment.sentences import usage_sentences
from engraft.augment.writers import ask, open_writer
from engraft.loading.session import Resources
from engraft.methods.gated.config import GatedConfig
from engraft.progress import silent
from engraft.training.dataset import Dataset
from tests import commands
from tests.overlays import save_facts
from tests.scripted_writer import chat_reply, scripted

MINIATURE = DEMO_FILES / "model.gguf"
PET = engraft.Fact("a", "Orla Venn", "gecko", "pet")
TOWN = engraft.Fact("b", "Orla Venn", "Porto", "home town")
REPLY = '1. Which animal does Orla Venn feed?\n- "Orla Venn looks after a **gecko**."'
KEPT = ("Which animal does Orla Venn feed? gecko", "Orla Venn looks after a gecko.")


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setattr("engraft.augment.writers.cache_folder", lambda: tmp_path)
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.mark.parametrize(
    "line",
    [
        "Here are four questions:",
        "What does the keeper keep?",
        "Does Orla Venn keep a gecko?",
        "A gecko lives with Orla Venn.",
        "Orla Venn loves her gecko, a fine gecko.",
        "Orla Venn keeps geckos.",
        "Orla Venn keeps a GECKO.",
        "Orla Venn of Porto keeps a gecko.",
        "Orla Venn \x1b[2J keeps a gecko.",
        "?",
    ],
)
def test_a_line_that_lacks_the_subject_or_gives_an_answer_away_is_dropped(line):
    assert with_rewordings(PET, [f"{line}\n{REPLY}\n{REPLY}"], [PET, TOWN]).sentences == KEPT


def test_an_answer_inside_the_subjects_name_is_no_leak():
    zoo = engraft.Fact("a", "Oslo Zoo", "Oslo", "city")
    assert with_rewordings(zoo, ["Where is Oslo Zoo?"], [zoo]).sentences == ("Where is Oslo Zoo? Oslo",)


def test_every_shape_of_fact_is_stated_whole_to_the_writer():
    for shape in ({"relation": "pet"}, {"prompt": "Orla Venn has a"}, {"question": "What has Orla Venn?"}):
        for job in (rewordings.QUESTIONS, rewordings.STATEMENTS):
            request = job.request(engraft.Fact("a", "Orla Venn", "gecko", **shape))
            assert all(part in request.splitlines()[0] for part in (*shape.values(), "Orla Venn", "gecko"))


def test_wordings_reach_training_as_chats_too_and_never_a_held_out_sentence(miniature):
    probe = usage_sentences(PET, "probe", 0)[0]
    more = with_rewordings(PET, [REPLY, f"{probe.lead}gecko."], [PET])
    corpus, plain = (Dataset([PET], miniature, 0, worded) for worded in ({PET: more}, {}))
    assert len(more.sentences) == 3
    edits = expressions(corpus.worded[PET], corpus.cues[PET.id], 0, chat=True)
    for examples in (corpus.examples([PET], "train"), [corpus.encode(PET, sentence) for sentence in edits]):
        texts = "\n".join(miniature.text(example.tokens) for example in examples)
        assert ("looks after" in texts, "does Orla Venn feed?" in texts, probe.lead in texts) == (True, True, False)
    assert any("feed" in (sentence.question or "") for sentence in usage_sentences(more, "train", 0))
    assert corpus.examples([PET], "probe") == plain.examples([PET], "probe")


def test_a_servers_wordings_are_saved_for_editing_and_asked_for_once(tmp_path, monkeypatch):
    monkeypatch.setenv("ENGRAFT_WRITER_KEY", "secret")
    facts, output, notes = save_facts(tmp_path / "f.jsonl", [PET]), tmp_path / "more.jsonl", []
    with scripted(chat_reply(REPLY)) as (address, seen):
        made = engraft.reword_facts(facts, f"{address}#big", output)
        engraft.write(
            facts, MINIATURE, tmp_path / "o.ovl", method="edit", writer=f"{address}/v1/#big", progress=notes.append
        )
        with pytest.raises(engraft.InputError, match="--force"):
            engraft.reword_facts(facts, address, output)
    assert made == engraft.read_facts(output)
    assert made[0].sentences == KEPT
    assert [(path, headers["Authorization"], body["model"]) for path, headers, body in seen] == [
        ("/v1/chat/completions", "Bearer secret", "big")
    ] * 4  # two ask which model answers
    assert "2 of the writer's wordings passed the checks." in [update.note for update in notes]
    assert engraft.sync(facts, tmp_path / "o.ovl").trained == ()


def asked(address, notes=None, **options):
    progress, request = silent if notes is None else notes.append, Request("Hello?", grammar="root ::= .*")
    return ask(open_writer(address, None, silent), [request], 9, "", progress, **options)


@pytest.mark.parametrize(
    ("response", "message", "requests"),
    [
        ((401, "{}"), "ENGRAFT_WRITER_KEY", 1),
        ((302, ""), "answered 302", 1),
        ((200, "<html>"), "no chat reply .<html>", 1),
        ((404, '{"error": {"message": "no model named big"}}'), "404 .no model named big", 1),
        ((429, '{"error": "slow down"}'), "slow down.*Try again later", 7),
        (chat_reply("<think>Hm", "length"), "Switch its thinking off", 3),
    ],
)
def test_a_server_that_fails_is_named_with_its_own_words_and_the_cure(response, message, requests):
    with scripted(response) as (address, seen), pytest.raises(engraft.InputError, match=message):
        asked(address)
    assert len(seen) == requests


def test_a_busy_server_is_asked_again():
    with scripted(chat_reply("OK"), (429, ""), (503, ""), chat_reply("Hello.")) as (address, _):
        assert asked(address) == ["Hello."]


@pytest.mark.parametrize("thoughts", ["<think>Let me see", None])
def test_a_model_that_cannot_stop_thinking_gets_room_to_finish(thoughts):
    def respond(body):
        return chat_reply("<think>Hm.</think>\nHi.") if body["max_tokens"] > 99 else chat_reply(thoughts, "length")

    with scripted(respond) as (address, seen):
        assert asked(address) == ["Hi."]
    assert seen[1][2]["chat_template_kwargs"] == {"enable_thinking": False}


@pytest.mark.parametrize("unknown", [{"grammar", "chat_template_kwargs"}, {"max_tokens", "temperature"}])
def test_a_server_is_spoken_to_without_the_fields_that_it_refuses(unknown):
    with scripted(lambda body: (400, "unknown field") if unknown & set(body) else chat_reply("Hi.")) as (address, _):
        assert asked(address) == ["Hi."]


def test_a_reply_that_is_cut_off_loses_its_unfinished_line_with_a_remark():
    notes = []
    with scripted(chat_reply("The code is 4412.\n\nThe room is 14.\nThe floor is 1", "length")) as (address, _):
        assert asked(address, notes) == ["The code is 4412.\nThe room is 14."]
        assert "lost their last line" in notes[-1].note
        assert asked(address, lines=1) == ["The code is 4412."]


def test_replies_are_kept_under_the_model_that_gave_them():
    models = iter("aaabba")
    with scripted(lambda _: chat_reply(f"I am {(model := next(models))}.", model=model)) as (address, seen):
        assert [asked(address)[0] for _ in range(4)] == ["I am a.", "I am a.", "I am b.", "I am a."]
    assert len(seen) == 6


def test_without_a_writer_callers_are_told_why(monkeypatch):
    def unreachable(*_):
        raise engraft.InputError("Could not download it.")

    notes = []
    monkeypatch.setattr("engraft.augment.writers.resolve_model", unreachable)
    for setting in ("none", ""):
        monkeypatch.setenv("ENGRAFT_WRITER", setting)
        assert open_writer(None, None, notes.append) is None
    assert ["switched off" in notes[0].note, "Could not download" in notes[1].note] == [True, True]


QUESTIONS = [f"What does {name} compete in?" for name in ("Rhea Wickfendel", "Orla Venn", "Milo Tarberg")]


def test_a_gguf_writes_the_same_in_our_engine_as_behind_the_real_server(monkeypatch):
    requests = [*QUESTIONS, Request(QUESTIONS[0], grammar='root ::= "Milo " ("swims" | "rows") "."')]
    with commands.server(engraft.build_engine() / "llama-server", "-m", MINIATURE) as post:
        served = ask(open_writer(post.url, None, silent), requests, 40, "Asking", silent)
    monkeypatch.setattr("engraft.augment.local_writer._SEQUENCES", 3)  # the shared start must outlive a batch
    monkeypatch.setenv("ENGRAFT_WRITER", str(MINIATURE))
    assert served == ask(open_writer(None, None, silent), requests, 40, "Asking", silent)
    assert served[0].startswith("Rhea")
    assert served[-1] in ("Milo swims.", "Milo rows.")


def test_a_local_reply_opens_with_its_start_and_ends_after_its_lines():
    request, notes = Request(QUESTIONS[0], "one\n", 'root ::= "one\\n" "two\\n"{50}'), []
    assert ask(open_writer(MINIATURE, 1, silent), [request], 40, "", notes.append, lines=3) == ["one\ntwo\ntwo"]
    assert not any(update.note for update in notes)


def test_facts_that_differ_only_in_subject_and_answer_share_one_request():
    other = replace(PET, id="other", subject="Bo Li", answer="ferret")
    with scripted(chat_reply("1. Which creature lives with Orla Venn?")) as (address, seen):
        made = reworded([PET, other], open_writer(address, None, silent), silent, [rewordings.QUESTIONS])
    assert made[other].sentences == ("Which creature lives with Bo Li? ferret",)
    assert not [body for *_, body in seen if "Bo Li" in str(body)]


@pytest.mark.parametrize(("effort", "jobs"), [("quick", []), ("normal", ["casual"]), ("thorough", ["casual", "ways"])])
def test_the_effort_says_what_the_default_writer_is_asked(monkeypatch, effort, jobs):
    config = GatedConfig("key", ("layer.0",), effort=effort)
    with scripted(chat_reply(REPLY)) as (address, seen):
        monkeypatch.setenv("ENGRAFT_WRITER", address)
        training_wordings([PET], None, config, MINIATURE, Resources())
    last = " ".join(body["messages"][-1]["content"] for *_, body in seen)
    assert [job for job in ("casual", "ways") if job in last] == jobs
