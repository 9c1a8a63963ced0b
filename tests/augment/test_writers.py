import json
from dataclasses import replace

import pytest

import engraft
from engraft.api.demo import DEMO_FILES
from engraft.api.write import training_wordings
from engraft.augment.rewordings import reworded, with_rewordings
from engraft.augment.sentences import held_out
from engraft.augment.templates import PROBES
from engraft.augment.writers import open_writer
from engraft.autodiff.gradient import Differentiator
from engraft.methods.graft.config import GraftConfig
from engraft.overlay.format import load_overlay
from engraft.progress import silent
from engraft.session import Resources
from tests.overlays import save_facts
from tests.scripted_writer import chat_reply, scripted

MINIATURE = DEMO_FILES / "model.gguf"
PET = engraft.Fact("a", "Orla Venn", "gecko", "pet")
TOWN = engraft.Fact("b", "Orla Venn", "Porto", "home town")
OFFERED = ["Which animal does Orla Venn feed?", "Orla Venn looks  after a gecko."]
REPLY = json.dumps({"wordings": OFFERED})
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
    assert with_rewordings(PET, [line, *OFFERED, *OFFERED], [PET, TOWN]).sentences == KEPT


def test_an_answer_inside_the_subjects_name_is_no_leak():
    zoo = engraft.Fact("a", "Oslo Zoo", "Oslo", "city")
    assert with_rewordings(zoo, ["Where is Oslo Zoo?"], [zoo]).sentences == ("Where is Oslo Zoo? Oslo",)


def test_every_shape_of_fact_is_stated_whole_to_the_writer():
    shapes = ({"relation": "pet"}, {"prompt": "Orla Venn has a"}, {"question": "What has Orla Venn?"})
    with scripted(chat_reply(REPLY)) as (address, seen):
        facts = [engraft.Fact("a", "Orla Venn", "gecko", **shape) for shape in shapes]
        reworded(facts, open_writer(address, None, silent), silent)
    for shape, (*_, body) in zip(shapes * 2, seen[1:], strict=True):
        stated = body["messages"][-1]["content"].splitlines()[0]
        assert all(part in stated for part in (*shape.values(), "Orla Venn", "gecko"))


@pytest.mark.parametrize("method", ["graft", "edit"])
def test_wordings_reach_training_and_never_a_held_out_sentence(tmp_path, monkeypatch, miniature, method):
    probe, seen, batches = held_out(PET, PROBES)[0], [], Differentiator.batches
    monkeypatch.setattr(
        Differentiator, "batches", lambda self, lines, *rest: batches(self, seen.extend(lines) or lines, *rest)
    )
    with scripted(chat_reply(json.dumps({"wordings": [*KEPT, f"{probe.lead}gecko."]}))) as (address, _):
        settings = {"graft": {"max_epochs": 2, "retries": 0}, "edit": {"enough_loss": 0, "max_rounds": 12}}[method]
        engraft.write([PET], MINIATURE, path := tmp_path / "o.ovl", method=method, writer=address, settings=settings)
    texts = "\n".join(miniature.text(line.tokens) for line in seen)
    assert ("looks after" in texts, "Orla Venn feed?" in texts, "can confirm" in texts) == (True, True, False)
    assert load_overlay(path).probes == tuple(sentence.as_probe(PET) for sentence in held_out(PET, PROBES))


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


def test_facts_that_differ_only_in_subject_and_answer_share_one_request():
    other = replace(PET, id="other", subject="Bo Li", answer="ferret")
    with scripted(chat_reply('{"wordings": ["Which creature lives with Orla Venn?"]}')) as (address, seen):
        made = reworded([PET, other], open_writer(address, None, silent), silent)
    assert made[other].sentences == ("Which creature lives with Bo Li? ferret",)
    assert not [body for *_, body in seen if "Bo Li" in str(body)]


@pytest.mark.parametrize(("effort", "jobs"), [("quick", []), ("normal", []), ("thorough", ["casual", "ways"])])
def test_the_effort_says_what_the_default_writer_is_asked(monkeypatch, effort, jobs):
    config = GraftConfig("key", ("layer.0",), effort=effort)
    with scripted(chat_reply(REPLY)) as (address, seen):
        monkeypatch.setenv("ENGRAFT_WRITER", address)
        training_wordings([PET], None, config, MINIATURE, Resources())
    last = " ".join(body["messages"][-1]["content"] for *_, body in seen)
    assert [job for job in ("casual", "ways") if job in last] == jobs
