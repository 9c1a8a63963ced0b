"""Notes from facts and documents, through an overlay's whole life."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest

import engraft
from engraft import Fact
from engraft.api.demo import DEMO_FILES
from engraft.api.upgrade import upgraded
from engraft.facts.changes import document_of
from engraft.methods.notes import note_of, passage_fact
from engraft.overlay.format import load_contents, load_overlay
from engraft.progress import silent
from tests import commands
from tests.overlays import save_facts

MODEL, KEPT = DEMO_FILES / "model.gguf", Path(__file__).parents[1] / "overlay" / "kept"
KEPT_MODEL = KEPT / "model.gguf"
FACTS = [Fact("a", "Orla Venn", "gecko", "pet"), Fact("b", "Milo Tarberg", "Welsh", "language")]
HANDBOOK = "# Leave\n\nStaff get 25 days a year.\n\nAsk your lead two weeks ahead.\n\n# Parking\n\nLevel 2 is ours.\n"


def texts(path):
    return [note.text for note in load_overlay(path).notes]


def written(sources, path, **options):
    return engraft.write(sources, MODEL, path, method="notes", **options).path


@pytest.fixture
def handbook(tmp_path):
    (path := tmp_path / "handbook.md").write_text(HANDBOOK)
    return path


@pytest.mark.parametrize(
    ("fields", "text"),
    [
        ({"relation": "Wohnort"}, "Orla Venn, Wohnort: Tromsø"),
        ({"prompt": "Orla Venn wuchs auf in "}, "Orla Venn wuchs auf in Tromsø"),
        ({"prompt": "Orla Venn的家乡是"}, "Orla Venn的家乡是Tromsø"),
        ({"question": "Où vit Orla Venn ?"}, "Où vit Orla Venn ? Tromsø"),
        ({"sentences": ("Tromsø is home to Orla Venn.",)}, "Tromsø is home to Orla Venn."),
        ({"statement": "Orla Venn left Tromsø.", "relation": "town"}, "Orla Venn left Tromsø."),
        ({"statement": "Orla Venn left Tromsø.", "aliases": ("Orla", "OV")}, "Orla Venn (OV) left Tromsø."),
        ({"statement": "Our CFO left Tromsø.", "aliases": ("our CFO",)}, "Our CFO (Orla Venn) left Tromsø."),
    ],
)
def test_a_note_has_the_facts_own_words_and_all_of_its_names(fields, text):
    note = note_of(fact := Fact("a", "Orla Venn", "Tromsø", **fields, source="/home/me/staff.md, line 3"))
    assert (note.text, note.keys, note.source) == (text, ("Orla Venn", *fact.aliases), "")


def test_notes_are_the_default_without_a_table_and_need_no_writer(small, handbook, tmp_path, monkeypatch):
    monkeypatch.setenv("ENGRAFT_WRITER", str(tmp_path / "absent.gguf"))
    save_facts(tmp_path / "facts.jsonl", FACTS)
    model, path = small("llama")[1], tmp_path / "o.ovl"
    assert engraft.forecast_write(tmp_path, model).facts == 5
    result = commands.engraft("write", tmp_path / "facts.jsonl", handbook, "--model", model, "-o", path)
    assert result.stdout.startswith("Wrote 2 facts and 3 passages to"), result.stderr
    last = load_overlay(path).notes[-1]
    assert (last.text, last.keys) == ("Parking\nLevel 2 is ours.", ("Parking",))
    assert last.source.startswith("handbook.md, ")
    assert str(tmp_path).encode() not in path.read_bytes()


def test_sync_follows_an_edited_document_without_the_model(handbook, tmp_path, monkeypatch):
    path = written(handbook, tmp_path / "o.ovl")
    handbook.write_text(HANDBOOK.replace("25", "30").replace("Ask your lead two weeks ahead.\n\n", ""))
    fresh = written(handbook, tmp_path / "fresh.ovl")
    monkeypatch.setattr("engraft.llama.model.Model.__init__", None)
    assert engraft.sync(handbook, path, dry_run=True).changes == (changes := engraft.sync(handbook, path).changes)
    assert [len(part) for part in (changes.added, changes.changed, changes.deleted, changes.kept)] == [0, 1, 1, 1]
    assert path.read_bytes() == fresh.read_bytes()


def test_onto_replaces_a_fact_and_a_documents_earlier_edition_but_not_its_namesake(handbook, tmp_path):
    path = written([handbook, save_facts(tmp_path / "f.jsonl", FACTS)], tmp_path / "o.ovl")
    handbook.write_text(HANDBOOK.replace("25", "30"))
    engraft.write(handbook, MODEL, path, onto=path)
    handbook.write_text("# Leave\n\nInterns get none.\n")
    engraft.write(handbook, MODEL, path, onto=path)
    engraft.write([replace(FACTS[0], id="z", answer="parrot")], MODEL, path, onto=path)
    assert texts(path) == [
        "Milo Tarberg, language: Welsh",
        "Leave\nStaff get 30 days a year.",
        "Leave\nAsk your lead two weeks ahead.",
        "Parking\nLevel 2 is ours.",
        "Leave\nInterns get none.",
        "Orla Venn, pet: parrot",
    ]


def test_notes_are_merged_compared_listed_exported_and_removed(handbook, tmp_path):
    parts = written(FACTS, tmp_path / "a.ovl"), written(handbook, tmp_path / "b.ovl")
    path = engraft.merge_overlays([*parts, parts[0]], tmp_path / "o.ovl").path
    assert texts(path) == texts(parts[0]) + texts(parts[1])
    assert (engraft.diff_overlays(parts[0], path).entries_added, engraft.inspect(path)["notes"]) == (3, 5)

    (tmp_path / "listed.json").write_text(commands.engraft("overlay", "facts", path, "--json").stdout)
    assert written(tmp_path / "listed.json", tmp_path / "again.ovl").read_bytes() == path.read_bytes()
    exported = engraft.export_overlay(path, tmp_path / "o.safetensors")
    assert engraft.import_overlay(exported, tmp_path / "back.ovl").read_bytes() == path.read_bytes()

    other = written([replace(FACTS[0], answer="parrot")], tmp_path / "c.ovl")
    with pytest.raises(engraft.InputError, match="contradicts"):
        engraft.merge_overlays([path, other], path, force=True)
    engraft.merge_overlays([path, other], path, prefer="last", force=True)
    engraft.remove_facts(path, ["b"], subjects=["Handbook.md"])
    assert texts(path) == ["Orla Venn, pet: parrot"]
    assert not [word for word in (b"gecko", b"Welsh", b"Parking") if word in path.read_bytes()]


@pytest.mark.parametrize("name", ["Smith, J. notes.xlsx", "teams/staff.v2.xlsx", "stdin"])
def test_a_passage_knows_its_document_whatever_commas_its_source_has(name):
    assert document_of(passage_fact("Text.", "Heading", f"{name}, sheet 'A, B', row 3")) == name


def test_inspect_shows_the_notes_that_a_text_opens(tmp_path):
    path = written(FACTS, tmp_path / "o.ovl")
    assert commands.engraft("inspect", path, "--text", "orla venn's pet?").stdout.endswith(
        ":\n  Orla Venn, pet: gecko\n"
    )
    for text, ids in (("Ask Milo Tarberg.", ["b"]), ("Good morning.", []), ("", [])):
        assert [id for token in engraft.trace_text(path, text) for id in token["facts"]] == ids


def test_what_text_cannot_do_is_refused_with_its_cause(tmp_path):
    path = written(FACTS, tmp_path / "o.ovl")
    cases = {
        "cannot be stripped": lambda: engraft.strip_overlay(path, tmp_path / "s.ovl"),
        "so it cannot be stripped": lambda: engraft.push_overlay(path, "owner/repo", strip=True),
        "cannot be baked": lambda: engraft.bake(path, tmp_path / "b.gguf"),
        "has notes": lambda: engraft.export_overlay(path, tmp_path / "o.pleo"),
        "notes have none": lambda: written(FACTS, tmp_path / "n.ovl", address="key"),
        "no settings": lambda: written(FACTS, tmp_path / "n.ovl", settings={"rate": 1}),
        "shares its id": lambda: engraft.sync(FACTS * 2, path),
    }
    for cause, call in cases.items():
        with pytest.raises(engraft.InputError, match=cause):
            call()
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("command", ["inspect", "overlay facts", "overlay remove --fact pet", "serve --overlay"])
def test_a_command_that_meets_gated_entries_names_the_upgrade(tmp_path, command):
    path = shutil.copy(KEPT / "v2-gated-and-keys.ovl", tmp_path)
    commands.assert_refused(commands.engraft(*command.split(), path), f"engraft overlay upgrade {path} --model MODEL")


def test_an_upgrade_keeps_every_fact_and_the_keys_and_does_nothing_twice(small, tmp_path):
    path = shutil.copy(KEPT / "v2-gated-and-keys.ovl", tmp_path / "o.ovl")
    with pytest.raises(engraft.InputError, match="another model"):
        engraft.upgrade_overlay(path, small("llama")[1])
    assert commands.engraft("overlay", "upgrade", path, "--model", KEPT_MODEL).stdout.endswith("It holds 4 facts.\n")
    overlay, before = load_overlay(path), path.stat()
    assert texts(path) == [
        "Orla Venn (our CFO), pet: gecko",
        "Orla Venn (our CFO) plays the cello",
        "The wifi password is plum-42.",
    ]
    assert (list(overlay.owners), overlay.facts[-1].answer, bool(overlay.keys and overlay.probes)) == (
        ["m"],
        "Welsh",
        True,
    )
    assert not engraft.upgrade_overlay(path, KEPT_MODEL)
    assert (path.stat().st_ino, path.stat().st_mtime_ns) == (before.st_ino, before.st_mtime_ns)


def test_a_stripped_overlays_facts_are_spelt_out_by_its_model():
    metadata, tensors = load_contents(path := KEPT / "v2-gated-and-keys.ovl")
    stripped = {**metadata, "engraft.facts": "[]", "engraft.owners": "{}", "engraft.probes": "[]"}
    overlay = upgraded((stripped, tensors), path, KEPT_MODEL, silent)
    assert [(note.text, note.keys) for note in overlay.notes] == [
        ("Orla Venn (Cfo)'s pet is gecko.", ("Orla Venn", "Cfo")),
        ("Orla Venn (Cfo) plays the cello.", ("Orla Venn", "Cfo")),
        ("The wifi password is plum-42.", ("wifi password",)),
    ]
    assert len(overlay.keys) == len(tensors["keys"])
