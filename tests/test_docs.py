"""The manual's own examples: all of them are parsed, and those that are cheap are run on the miniature."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
import typer.main

import engraft
from engraft.cli.main import app

PROJECT = Path(__file__).parents[1]
PROGRAM = typer.main.get_command(app)


def blocks(page, language, section=""):
    text = (PROJECT / page).read_text(encoding="utf-8")
    text = text.partition(f"## {section}\n")[2].partition("\n## ")[0] if section else text
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def command_lines(page, section=""):
    lines = "\n".join(blocks(page, "sh", section)).replace("\\\n", " ").splitlines()
    lines = [re.split(r" [>|] ", line)[0] for line in lines if line.strip().startswith("engraft ")]
    return [[word.strip("[]") for word in shlex.split(line, comments=True)[1:]] for line in lines]


def test_every_command_line_in_the_manual_has_only_commands_and_options_that_exist():
    pages = [path for folder in ("", "docs/", "reports/") for path in PROJECT.glob(f"{folder}*.md")]
    lines = [words for page in pages for words in command_lines(page)]
    assert len(lines) > 40
    for words in lines:
        command, rest = PROGRAM, words
        while hasattr(command, "commands"):
            command, rest = command.commands[rest[0]], rest[1:]
        known = {name for option in command.params for name in (*option.opts, *option.secondary_opts)}
        unknown = {word for word in rest if re.fullmatch(r"--?[a-z][\w-]*", word)} - known
        assert not unknown or command.context_settings.get("ignore_unknown_options"), words


@pytest.fixture
def folder(demo, tmp_path, monkeypatch):
    """The working folder, with the files that the examples name."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(demo.model, "x.gguf")
    Path("facts.csv").write_text("id,subject,relation,answer\nq17,Bo Li,pet,newt\nq18,Orla Venn,pet,gecko\n")
    Path("more.csv").write_text("subject,relation,answer\nMilo Tarberg,language,Welsh\n")
    for name, facts in (("a", "facts.csv"), ("b", "more.csv"), ("team", "more.csv")):
        engraft.write(facts, "x.gguf", f"{name}.ovl", method="notes")
    return tmp_path


def run_sections(*sections):
    for section in sections:
        lines = command_lines("docs/overlays.md", section)
        assert lines
        for words in lines:
            if "owner/repo" not in " ".join(words):  # the hub has tests of its own
                assert not PROGRAM(words, standalone_mode=False)


def test_the_example_of_upgrading_runs(folder):
    shutil.copy(PROJECT / "tests/overlay/kept/v2-gated-and-keys.ovl", "old.ovl")
    shutil.copy(PROJECT / "tests/overlay/kept/model.gguf", "x.gguf")
    run_sections("Upgrading")
    assert len(engraft.overlay_facts("old.ovl")) == 4


def test_the_examples_of_changing_an_overlay_run(folder):
    shutil.copy("b.ovl", "old.ovl")
    run_sections("Keeping one current", "Merging")
    assert [fact.answer for fact in engraft.overlay_facts("team.ovl")] == ["Welsh"]
    assert len(engraft.overlay_facts("both.ovl")) == 3


def test_the_examples_of_passing_an_overlay_on_run_after_the_one_from_python(folder):
    Path("facts.jsonl").write_text(blocks("docs/facts.md", "json")[0].splitlines()[0], encoding="utf-8")
    Path("probes.jsonl").write_text(blocks("docs/eval.md", "json")[0], encoding="utf-8")
    exec(blocks("docs/commands.md", "python")[0], {})
    shutil.copy("out.ovl", "team.ovl")
    engraft.export_overlay("out.ovl", "theirs.pleo")
    run_sections("Baking", "Other tools' files", "Sharing")
    assert {"team.gguf", "team.pleo", "theirs.ovl", "shared.ovl"} <= {path.name for path in folder.iterdir()}
