"""Sync, remove, merge and diff, on the miniature."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

import engraft
from engraft.overlay.algebra import alike, entry_values
from engraft.overlay.format import load_overlay
from tests import commands
from tests.overlays import make_overlay, recall, save_facts

ORLA = [engraft.Fact("a", "Orla Venn", "gecko", "pet"), engraft.Fact("b", "Orla Venn", "cello", "instrument")]
MILO = engraft.Fact("a", "Milo Tarberg", "Welsh", "language")


@pytest.fixture
def copy(demo, tmp_path):
    return shutil.copy(demo.written.path, tmp_path / "o.ovl")


@pytest.fixture(scope="module")
def keyed(demo, tmp_path_factory):
    """Two overlays with keys: Orla's first fact with Milo's, and her second alone."""
    folder = tmp_path_factory.mktemp("keyed")
    return [
        engraft.write(save_facts(folder / "f.jsonl", facts), demo.model, folder / f"{n}.ovl", address="key").path
        for n, facts in enumerate(([ORLA[0], replace(MILO, id="m")], [replace(ORLA[1], id="a")]))
    ]


def recalled(evaluation, id):
    """Whether most of a fact's completions are answered."""
    return np.mean([r.overlay.exact for r in evaluation.results if r.probe.id == id and not r.probe.chat]) > 0.5


def test_a_corrected_fact_gives_its_new_answer_and_only_its_subjects_entries_change(demo, corrected):
    ((old, new),) = corrected.changes.changed
    assert corrected.trained == (new,)
    before, after = load_overlay(demo.written.path), load_overlay(corrected.path)
    was, now = entry_values(before), entry_values(after)
    changed = {row for row in now if row in was and not alike(was[row], now[row])}
    assert changed and changed <= {
        row for f in after.facts if f.subject == old.subject for row in after.owners[f.id].rows
    }

    scores = recall(corrected.path, probes=demo.model.with_name("probes.jsonl"))
    own = [result.overlay.text for result in scores.results if result.probe.id == old.id]
    assert not [text for text in own if old.answer in text]
    assert sum(new.answer in text for text in own) >= 5  # of six: a fresh write misses about one completion in twelve
    was, now = ([r.overlay.exact for r in own.results if r.probe.id != old.id] for own in (demo.evaluation, scores))
    assert np.mean(now) >= np.mean(was) - 0.05


def test_sync_shows_its_changes_and_neither_a_dry_run_nor_an_unchanged_file_writes(demo, copy, tmp_path):
    first, second, *rest = demo.written.facts
    edited = save_facts(tmp_path / "f.jsonl", [replace(first, answer="Oslo", statement=None), *rest, MILO])
    before = copy.stat()
    shown = commands.engraft("sync", edited, "--overlay", copy, "--dry-run").stdout.splitlines()
    assert [line.split()[:2] for line in shown[:3]] == [["added", "a"], ["changed", first.id], ["deleted", second.id]]
    assert shown[1].endswith(f"{first.answer} -> Oslo")
    assert shown[3] == "1 added, 1 changed, 1 deleted, 18 unchanged."
    assert engraft.sync(demo.model.with_name("facts.jsonl"), copy).trained == ()
    assert (copy.stat().st_ino, copy.stat().st_mtime_ns) == (before.st_ino, before.st_mtime_ns)


def test_renumbering_trains_nothing_and_keeps_the_files_link_and_permissions(demo, copy, tmp_path):
    facts = demo.written.facts
    renumbered = [replace(fact, id=other.id) for fact, other in zip(facts, facts[::-1], strict=True)]
    copy.chmod(0o600)
    (tmp_path / "link.ovl").symlink_to(copy)
    assert engraft.sync(save_facts(tmp_path / "f.jsonl", renumbered), tmp_path / "link.ovl").trained == ()
    before, after = load_overlay(demo.written.path), load_overlay(copy)
    assert after.owners[facts[-1].id] == before.owners[facts[0].id]
    assert (after.facts, copy.stat().st_mode & 0o777) == (tuple(renumbered), 0o600)


def test_an_interrupted_sync_leaves_the_overlay_as_it_was(demo, copy, tmp_path):
    def interrupt(update):
        if update.task == "Writing" and update.done == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        engraft.sync(save_facts(tmp_path / "f.jsonl", [*demo.written.facts, MILO]), copy, progress=interrupt)
    assert copy.read_bytes() == demo.written.path.read_bytes()
    assert sorted(file.name for file in tmp_path.iterdir()) == ["f.jsonl", "o.ovl"]


def test_merging_reconciles_a_shared_subject_and_removing_erases_a_fact_and_at_last_its_entries(keyed, tmp_path):
    path = tmp_path / "both.ovl"
    merged = engraft.merge_overlays(keyed, path)
    assert [fact.id for fact in merged.facts] == ["a", "m", "a-2"]
    assert [fact.id for fact in merged.trained] == ["a", "a-2"]
    scores = recall(path)
    assert [recalled(scores, id) for id in ("a", "m", "a-2")] == [True, True, True]

    probes = tmp_path / "probes.json"
    probes.write_text(json.dumps([vars(result.probe) for result in scores.results]))
    assert [fact.id for fact in engraft.remove_facts(path, ["a"]).trained] == ["a-2"]
    scores = recall(path, probes=probes)
    assert [recalled(scores, id) for id in ("a", "m", "a-2")] == [False, True, True]
    assert b"gecko" not in path.read_bytes()

    assert commands.engraft("overlay", "remove", path, "--subject", "orla venn").returncode == 0
    gone = [result for result in recall(path, probes=probes).results if result.probe.id != "m"]
    assert [result.overlay for result in gone] == [result.base for result in gone]
    left = load_overlay(path)
    assert set(left.keys.values()) == set(left.owners["m"].slots)
    assert engraft.diff_overlays(keyed[0], path).entries_changed == 0


def test_a_later_fact_replaces_an_earlier_and_merging_the_two_needs_a_preference(demo, keyed, tmp_path):
    new = replace(ORLA[0], id="z", answer="parrot")
    later = engraft.write([new], demo.model, tmp_path / "o.ovl", onto=keyed[0]).path
    assert [(fact.id, fact.answer) for fact in engraft.overlay_facts(later)] == [("m", "Welsh"), ("z", "parrot")]
    assert recall(later).completion_exact > 0.8

    refused = commands.engraft("overlay", "merge", keyed[0], later, "-o", tmp_path / "m.ovl")
    commands.assert_refused(refused, "Orla Venn", "'gecko' (a)", "'parrot' (z)", "--prefer")
    merged = engraft.merge_overlays([keyed[0], later], tmp_path / "m.ovl", prefer="last")
    assert set(merged.facts) == set(engraft.overlay_facts(later))
    assert recalled(recall(merged.path), "z")


def test_diff_counts_facts_and_entries(demo, corrected):
    ((old, new),) = corrected.changes.changed
    shown = json.loads(commands.engraft("overlay", "diff", demo.written.path, corrected.path, "--json").stdout)
    assert [(pair["old"]["answer"], pair["new"]["answer"]) for pair in shown["changed"]] == [(old.answer, new.answer)]
    assert (shown["unchanged"], shown["same_model"]) == (19, True)
    was, now = (entry_values(load_overlay(path)) for path in (demo.written.path, corrected.path))
    assert shown["entries_added"] - shown["entries_deleted"] == len(now) - len(was)
    assert shown["entries_changed"] == sum(not alike(was[row], now[row]) for row in was.keys() & now.keys()) > 0


def test_a_stripped_overlay_holds_no_text_answers_the_same_and_cannot_be_synced(demo, tmp_path):
    path = engraft.strip_overlay(demo.written.path, tmp_path / "s.ovl")
    assert not [fact for fact in demo.written.facts if fact.subject.encode() in path.read_bytes()]
    assert (engraft.inspect(path)["facts"], engraft.inspect(path)["model"]["path"]) == (0, "")
    difference = engraft.diff_overlays(demo.written.path, path)
    assert (difference.entries_added, difference.entries_changed, difference.entries_deleted) == (0, 0, 0)
    with pytest.raises(engraft.InputError, match="stripped"):
        engraft.sync(demo.model.with_name("facts.jsonl"), path)


def test_sync_and_onto_keep_the_settings_that_an_overlay_was_written_with(demo, tmp_path, monkeypatch):
    path, chosen = tmp_path / "o.ovl", {"max_epochs": 1, "retries": 0, "rate": 0.125}
    engraft.write(ORLA[:1], demo.model, path, settings=chosen, seed=7, effort="thorough", writer="none")
    monkeypatch.setenv("ENGRAFT_WRITER", str(tmp_path / "absent.gguf"))  # which a change must not go looking for
    engraft.sync(ORLA, path)
    engraft.write([replace(MILO, id="m")], demo.model, path, onto=path)
    assert engraft.inspect(path)["recipe"].items() >= (chosen | {"seed": 7, "effort": "thorough"}).items()


def test_a_change_that_trains_nothing_still_checks_the_model(keyed, small, tmp_path):
    path = shutil.copy(keyed[0], tmp_path / "o.ovl")
    with pytest.raises(engraft.InputError, match="another model"):
        engraft.sync(save_facts(tmp_path / "f.jsonl", ORLA[:1]), path, small("qwen4exp")[1])
    assert path.read_bytes() == keyed[0].read_bytes()


def test_notes_and_rows_share_an_overlay_and_each_keeps_its_own_facts(demo, tmp_path):
    noted = engraft.write([MILO], demo.model, tmp_path / "notes.ovl", method="notes").path
    path = engraft.merge_overlays([noted, demo.written.path], tmp_path / "o.ovl").path
    difference = engraft.diff_overlays(demo.written.path, path)
    assert (difference.changes.added, difference.entries_added, difference.entries_changed) == ((MILO,), 1, 0)
    engraft.write(ORLA[1:], demo.model, path, onto=path, settings={"max_epochs": 1, "retries": 0})
    both = load_overlay(path)
    assert ([note.id for note in both.notes], both.facts[0], "b" in both.owners) == (["a"], MILO, True)

    engraft.write([replace(ORLA[1], answer="oboe")], demo.model, path, onto=path, method="notes")
    after = load_overlay(path)
    assert set(after.rows).isdisjoint(both.owners["b"].rows)
    assert sorted([*after.owners, *(note.id for note in after.notes)]) == sorted(fact.id for fact in both.facts)


def test_what_cannot_be_done_is_refused_with_its_cause(demo, copy, keyed, small, tmp_path):
    make_overlay(small("qwen4exp")[1], tmp_path / "foreign.ovl", rows=[3])
    cases = {
        "No fact .* the id 'nope'": lambda: engraft.remove_facts(copy, ["d01", "nope"]),
        "different models": lambda: engraft.merge_overlays([copy, tmp_path / "foreign.ovl"], tmp_path / "m.ovl"),
        "Keys and rows": lambda: engraft.merge_overlays([copy, keyed[0]], tmp_path / "m.ovl"),
        "--force": lambda: engraft.merge_overlays([copy, copy], copy),
        "never replaced": lambda: engraft.strip_overlay(copy, demo.model, force=True),
        "another model": lambda: engraft.remove_facts(copy, ["d01"], small("qwen4exp")[1]),
    }
    for cause, call in cases.items():
        with pytest.raises(engraft.InputError, match=cause):
            call()
    assert copy.read_bytes() == demo.written.path.read_bytes()
