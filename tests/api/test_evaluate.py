"""What eval says besides recall, and the report that it saves."""

import json
from html.parser import HTMLParser

import engraft
from engraft import Fact, Probe
from engraft.measure.leakage import near_misses
from tests import commands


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
    result = commands.engraft("eval", "--overlay", demo.written.path, *flags)
    assert result.returncode == 1
    assert result.stderr.endswith("exact is 0.5, under --min-exact 0.6.\n")
    assert result.stdout.split()[-1] == hit.id

    saved = json.loads((tmp_path / "report.json").read_text())
    assert saved["by_fact"] == {markup: {"probes": 1, "exact": 0, "base_exact": 0, "siblings": [hit.id]}}
    tags, texts, parser = set(), [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), texts.append
    parser.feed((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert {markup, "<b>none"} <= set(texts)
    assert tags & {"svg", "script", "b", "link", "img"} == {"svg"}


def test_a_trace_gives_a_subjects_facts_at_its_name_and_nowhere_before(demo):
    subject = demo.written.facts[0].subject
    traced = engraft.trace_text(demo.written.path, f"So {subject}")
    assert "".join(token["text"] for token in traced) == f"So {subject}"
    assert set(traced[-1]["facts"]) >= {fact.id for fact in demo.written.facts if fact.subject == subject}
    assert traced[0] == {"text": traced[0]["text"], "entries": 0, "facts": []}
