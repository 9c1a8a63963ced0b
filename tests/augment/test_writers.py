import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

import engraft
from engraft.augment.passages import Passage, passages
from engraft.augment.rewordings import rewording_requests, with_rewordings
from engraft.augment.sentences import usage_sentences
from engraft.augment.writers import ask, open_writer
from engraft.methods.corpus import Corpus
from engraft.methods.frequency import Counts
from engraft.methods.recipe import Recipe
from engraft.progress import silent
from tests import commands
from tests.overlays import save_facts

PET = engraft.Fact("a", "Orla Venn", "gecko", "pet")
TOWN = engraft.Fact("b", "Orla Venn", "Porto", "home town")
REPLY = '1. Which animal does Orla Venn feed?\n- "Orla Venn looks after a **gecko**."'
KEPT = ("Which animal does Orla Venn feed? gecko", "Orla Venn looks after a gecko.")


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setattr("engraft.augment.writers.cache_folder", lambda: tmp_path)
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@contextmanager
def scripted(status=200, body=None):
    """A server on loopback that gives one response to everything. Yields its address, and what it was sent."""
    seen, body = [], body or json.dumps({"choices": [{"message": {"content": REPLY}}]})

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            seen.append((self.path, self.headers, json.loads(self.rfile.read(int(self.headers["Content-Length"])))))
            self.send_response(status)
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            self.wfile.write(body.encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", seen
        server.shutdown()


@pytest.mark.parametrize(
    "line",
    [
        "Here are four questions:",
        "What does she keep?",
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
        for request in rewording_requests(engraft.Fact("a", "Orla Venn", "gecko", **shape)):
            assert all(part in request.splitlines()[0] for part in (*shape.values(), "Orla Venn", "gecko"))


def test_wordings_reach_training_as_chats_too_and_never_a_held_out_sentence(miniature):
    probe = usage_sentences(PET, "probe", 0)[0]
    more = with_rewordings(PET, [REPLY, f"{probe.lead}gecko."], [PET])
    corpus, plain = (Corpus([PET], miniature, Recipe("row", ()), Counts(), reworded) for reworded in ({PET: more}, {}))
    assert len(more.sentences) == 3
    for examples in (corpus.examples([PET], "train"), corpus.expressions(PET)):
        texts = "\n".join(miniature.text(example.tokens) for example in examples)
        assert ("looks after" in texts, "does Orla Venn feed?" in texts, probe.lead in texts) == (True, True, False)
    assert any("feed" in (sentence.question or "") for sentence in usage_sentences(more, "train", 0))
    assert corpus.examples([PET], "probe") == plain.examples([PET], "probe")


def test_a_servers_wordings_are_saved_for_editing_and_asked_for_once(demo, tmp_path, monkeypatch):
    monkeypatch.setenv("ENGRAFT_WRITER_KEY", "secret")
    facts, output, notes = save_facts(tmp_path / "f.jsonl", [PET]), tmp_path / "more.jsonl", []
    with scripted() as (address, seen):
        made = engraft.reword_facts(facts, f"{address}#big", output)
        engraft.write(
            facts, demo.model, tmp_path / "o.ovl", method="edit", writer=f"{address}/v1/#big", progress=notes.append
        )
        with pytest.raises(engraft.InputError, match="--force"):
            engraft.reword_facts(facts, address, output)
    assert made == engraft.read_facts(output)
    assert made[0].sentences == KEPT
    assert [(path, headers["Authorization"], body["model"]) for path, headers, body in seen] == [
        ("/v1/chat/completions", "Bearer secret", "big")
    ] * 2
    assert "2 of the writer's wordings passed the checks." in [update.note for update in notes]
    assert engraft.sync(facts, tmp_path / "o.ovl").trained == ()


@pytest.mark.parametrize(
    ("status", "body", "message"),
    [(401, None, "ENGRAFT_WRITER_KEY"), (302, None, "answered 302"), (200, "<html>", "no chat reply")],
)
def test_a_server_that_fails_is_named_with_the_cure(tmp_path, status, body, message):
    facts = save_facts(tmp_path / "f.jsonl", [PET])
    with scripted(status, body) as (address, seen), pytest.raises(engraft.InputError, match=message):
        engraft.reword_facts(facts, address, tmp_path / "more.jsonl")
    assert (len(seen), (tmp_path / "more.jsonl").exists()) == (1, False)


def test_a_gguf_writes_the_same_in_our_engine_as_behind_the_real_server(demo):
    question = ["What does Rhea Wickfendel compete in?"]
    with commands.server(engraft.build_engine() / "llama-server", "-m", demo.model) as post:
        served = ask(open_writer(post.url, None, silent), question, 8, "Asking", silent)
    assert served == ask(open_writer(demo.model, None, silent), question, 8, "Asking", silent)
    assert served[0].startswith("Rhea")


DOCUMENT = """---
title: People
---
# Orla

**Orla Venn** lives in [Porto](porto.md)
with a gecko.

```
Milo Tarberg = 3

Milo Tarberg = 4
```
- Orla Venn moved to Lund.
"""


def test_passages_are_the_prose_of_a_document_and_long_ones_are_cut_between_sentences():
    assert list(passages(DOCUMENT)) == [
        Passage("Orla Venn lives in Porto with a gecko.", 6),
        Passage("Orla Venn moved to Lund.", 14),
    ]
    long = " ".join(["Dr. Venn met J. Kovlan."] * 100)
    cut = [passage.text for passage in passages(long)]
    assert " ".join(cut) == long
    assert {(text[:3], text[-7:], len(text) < 1000) for text in cut} == {("Dr.", "Kovlan.", True)}


def test_extracted_facts_are_those_that_a_passage_bears_out(tmp_path):
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs" / "a.md").write_text(DOCUMENT.replace("\n", "\r\n"), encoding="utf-16")
    lines = ["1. orla venn | town | porto.", "Orla Venn | town | Lund", "Orla Venn | car | Saab", "Ada | pet | gecko"]
    body, notes = json.dumps({"choices": [{"message": {"content": "\n".join(lines)}}]}), []
    with scripted(body=body) as (address, _):
        facts = engraft.extract_facts(tmp_path / "docs", address, tmp_path / "f.jsonl", progress=notes.append)
    assert [(fact.subject, fact.relation, fact.answer) for fact in facts] == [("Orla Venn", "town", "Porto")]
    saved = json.loads((tmp_path / "f.jsonl").read_text())
    assert saved["passage"] == "Orla Venn lives in Porto with a gecko."
    assert saved["source"].endswith("a.md, line 6")
    assert "line 14: 'Lund' was left out" in notes[-1].note
