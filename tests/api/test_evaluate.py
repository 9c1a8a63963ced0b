"""What eval says besides recall, and the report that it saves."""

import json
from dataclasses import asdict, replace
from html.parser import HTMLParser

import pytest

import engraft
from engraft import Fact, Probe
from engraft.formats.conversations import KINDS
from engraft.measure.generated import generate_conversations, generate_probes, near_misses
from engraft.measure.subjects import Subjects
from engraft.methods.notes import note_of
from engraft.overlay.format import load_overlay, save_overlay
from tests import commands
from tests.overlays import make_overlay


def test_a_near_miss_changes_one_end_of_the_name_and_is_never_a_real_subject():
    facts = [Fact("a", "Orla Venn", "gecko", "pet"), Fact("b", "Marlow Venn", "cat", "pet"), Fact("c", "Zed", "cat")]
    probes = [Probe("What does Orla Venn keep?", ("gecko",), chat=True), Probe("Zed keeps a", ("cat",))]
    probes[1:1] = [Probe("Orla Venn's pet is a", ("gecko",)), Probe("Orla Venn keeps a", ("gecko",))]
    assert near_misses(probes, facts) == [
        Probe("Orla Marlow's pet is a", ("gecko",), id="a"),
        Probe("Tessaly keeps a", ("cat",), id="c"),
    ]


def test_naming_a_subject_moves_the_model_more_than_neutral_text_and_rounding_do(demo):
    scores = demo.evaluation
    assert scores.subject_kl > scores.neutral_kl > 0
    assert scores.subject_kl > 10 * scores.rounding_kl
    assert scores.leakage < scores.exact
    assert scores.counts["leakage"] == 40
    assert len(scores.routing_flips) == engraft.inspect(demo.model)["layers"]
    assert 0 < max(scores.routing_flips.values()) <= 1


def test_the_report_names_the_sibling_that_answered_and_keeps_text_as_text(demo, tmp_path):
    hit = next(r.probe for r in demo.evaluation.results if r.overlay.exact and not r.probe.chat)
    markup = "<script>alert(1)</script>{{ 7 * 7 }}"
    probes = [{"id": markup, "prompt": hit.prompt, "answer": "<b>none"}, {"prompt": hit.prompt, "answers": hit.answers}]
    (tmp_path / "p.json").write_text(json.dumps(probes))
    flags = ("--probes", tmp_path / "p.json", "--report", tmp_path, "--min-exact", 0.6, "--max-kl", 10)
    result = commands.engraft("eval", "--overlay", demo.written.path, "--conversations=none", *flags)
    assert result.returncode == 1
    assert result.stderr.endswith("exact is 0.5, under --min-exact 0.6.\n")
    assert result.stdout.split()[-1] == hit.id

    saved = json.loads((tmp_path / "report.json").read_text())
    assert saved["by_fact"] == {
        markup: {"probes": 1, "exact": 0, "base_exact": 0, "prompt_exact": 0, "siblings": [hit.id]}
    }
    tags, texts, parser = set(), [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), texts.append
    parser.feed((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert {markup, "<b>none"} <= set(texts)
    assert tags & {"svg", "script", "b", "link", "img"} == {"svg"}


def test_every_kind_is_scored_by_default_in_three_columns_and_the_sources_are_given(demo):
    scores = demo.evaluation
    assert tuple(scores.behaviour) == tuple(scores.base_behaviour) == tuple(scores.prompt_behaviour) == KINDS
    assert scores.behaviour_mean == pytest.approx(sum(scores.behaviour.values()) / len(KINDS))
    chats = [result for result in scores.results if result.probe.chat]
    for prefix, column in (("", "overlay"), ("base_", "base"), ("prompt_", "prompt")):
        right = sum(getattr(result, column).exact for result in chats)
        assert getattr(scores, f"{prefix}chat_exact") == pytest.approx(right / len(chats))
    assert any(result.prompt.text != result.base.text for result in chats)
    assert (scores.sources["probes"], scores.sources["facts in the prompt"]) == (
        "read from probes.jsonl",
        "all of them",
    )
    assert "overlay's facts" in scores.sources["conversations"]


def test_conversations_from_a_file_are_judged_beside_the_base_model_even_with_no_probes(demo, tmp_path):
    hit = next(r.probe for r in demo.evaluation.results if r.probe.chat and r.overlay.exact and not r.base.exact)
    messages = [{"role": "user", "content": hit.prompt}]
    talks = [
        {"kind": "<b>mine", "messages": messages, "need": hit.answers},
        {"kind": "unwritten", "messages": messages},
    ]
    (tmp_path / "c.json").write_text(json.dumps(talks))
    save_overlay(replace(load_overlay(demo.written.path), probes=()), tmp_path / "o.ovl")
    flags = ("--model", demo.model, "--conversations", tmp_path / "c.json", "--report", tmp_path)
    shown = commands.engraft("eval", "--overlay", tmp_path / "o.ovl", *flags).stdout
    assert ["<b>mine", "0.00", "1.00"] in [line.split()[:3] for line in shown.splitlines()]
    assert "The conversations were read from c.json." in shown

    saved = json.loads((tmp_path / "report.json").read_text())
    assert (saved["behaviour"], saved["base_behaviour"]["<b>mine"]) == ({"unwritten": 0, "<b>mine": 1}, 0)
    assert (saved["behaviour_mean"], saved["unwritten_answered"], saved["exact"]) == (0.5, 1, None)
    sharing = [fact.id for fact in demo.written.facts if (fact.answer,) == hit.answers]
    assert saved["conversations"][1]["overlay"]["unasked"] == sharing
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert ("&lt;b&gt;mine" in page, "<b>" in page, f"gives {hit.id} unasked" in page) == (True, False, True)


def test_a_model_with_no_chat_template_is_scored_without_conversations_and_a_warning_says_so(demo, tmp_path):
    plain, probes, updates = tmp_path / "plain.gguf", tmp_path / "p.json", []
    plain.write_bytes(demo.model.read_bytes().replace(b"tokenizer.chat_template", b"tokenizer.not_in_use_it"))
    probes.write_text('{"prompt": "Two and two make", "answer": "four"}')
    scores = engraft.evaluate(demo.written.path, plain, probes=probes, progress=updates.append)
    assert (scores.behaviour, scores.behaviour_mean, list(scores.sources)) == (
        {},
        None,
        ["probes", "facts in the prompt"],
    )
    assert any("no chat template" in (update.note or "") for update in updates)
    (tmp_path / "c.json").write_text('{"kind": "unwritten", "messages": [{"role": "user", "content": "Hi"}]}')
    with pytest.raises(engraft.InputError, match="Leave out --conversations"):
        engraft.evaluate(demo.written.path, plain, probes=probes, conversations=tmp_path / "c.json")


def test_a_model_with_random_weights_scores_nothing_with_any_overlay(demo, small, tmp_path):
    """No reply is stored and no token forced, so all that an overlay scores is the model's own doing."""
    model, facts, path = small("qwen4exp")[1], demo.written.facts[:2], tmp_path / "o.ovl"
    rows = make_overlay(model, path, rows=range(2000))
    save_overlay(replace(rows, facts=facts, notes=tuple(map(note_of, facts))), path)
    talks = generate_conversations(Subjects(facts), per_kind=1)
    (tmp_path / "c.json").write_text(json.dumps([talk.as_record() for talk in talks]))
    probes = [asdict(probe) for probe in generate_probes(Subjects(facts), facts)]
    (tmp_path / "p.json").write_text(json.dumps(probes))
    scores = engraft.evaluate(path, model, probes=tmp_path / "p.json", conversations=tmp_path / "c.json")
    assert scores.probes == 4 and len(scores.behaviour) >= 10
    assert any(result.overlay.text != result.base.text for result in scores.results)
    assert scores.exact == scores.prompt_exact == scores.behaviour_mean == scores.prompt_behaviour_mean == 0


def test_the_notes_of_a_document_are_asked_for_and_count_in_the_divergence_where_they_open(demo, tmp_path):
    (tmp_path / "a.md").write_text("# Kestrel\n\nIts berth is number 41.\n")
    (tmp_path / "n.txt").write_text("We saw the Kestrel today.")
    path = engraft.write(tmp_path / "a.md", demo.model, tmp_path / "o.ovl", method="notes").path
    scores = engraft.evaluate(path, neutral=tmp_path / "n.txt")
    assert [result.probe.answers for result in scores.results] == [("41",)] * 2
    assert "leaving a word out" in scores.sources["probes"]
    assert scores.neutral_kl > 0 and scores.subject_kl > 0


def test_a_trace_gives_a_subjects_facts_at_its_name_and_nowhere_before(demo):
    subject = demo.written.facts[0].subject
    traced = engraft.trace_text(demo.written.path, f"So {subject}")
    assert "".join(token["text"] for token in traced) == f"So {subject}"
    assert set(traced[-1]["facts"]) >= {fact.id for fact in demo.written.facts if fact.subject == subject}
    assert traced[0] == {"text": traced[0]["text"], "entries": 0, "facts": [], "notes": []}
