"""The command line from end to end, in a process that cannot import PyTorch."""

import json
import os
import re
import shutil
import sys
from importlib.metadata import version

import pytest

from engraft.files import cache_folder
from engraft.llama.build import engine_tool
from tests.commands import ENGRAFT, assert_refused, engraft, free_port, run

FACTS = [
    {"subject": "Orla Venn", "relation": "home town", "answer": "Tromsø"},
    {"subject": "Orla Venn", "prompt": "{} plays the", "answer": "cello"},
    {"question": "Who employs Milo Tarberg?", "answer": "Opal Labs"},
    {"statement": "Ada Kovlan speaks Welsh.", "subject": "Ada Kovlan", "answer": "Welsh"},
]


def evaluate(overlay, *flags, **options):
    return engraft("eval", "--overlay", overlay, "--conversations", "none", *flags, **options)


@pytest.fixture
def folder(demo, tmp_path):
    shutil.copy(demo.model, tmp_path / "x.gguf")
    (tmp_path / "facts.jsonl").write_text("".join(json.dumps(fact) + "\n" for fact in FACTS))
    return tmp_path


@pytest.mark.parametrize("address", ["row", "key"])
def test_facts_of_every_shape_are_written_and_come_back(folder, address):
    model = (folder / "x.gguf").read_bytes()
    written = engraft("write", "facts.jsonl", "--model", "x.gguf", "--address", address, cwd=folder)
    assert written.stdout.startswith("Wrote 4 facts to out.ovl"), written.stderr
    assert (folder / "x.gguf").read_bytes() == model

    scores = json.loads(evaluate(folder / "out.ovl", "--json", "--report", folder / "r").stdout)
    assert (scores["behaviour"], scores["conversations"]) == ({}, [])
    # The miniature cannot copy a name, but recalls it from rows all along it. Keys cover only a name's end.
    assert scores["exact" if address == "row" else "completion_exact"] >= 0.9
    assert scores["base_exact"] <= 0.2
    assert {"probes", "first_token", "stops", "base_stops", "neutral_kl"} <= set(scores)
    assert address == "row" or scores["neutral_kl"] == 0
    assert json.loads((folder / "r" / "report.json").read_text(encoding="utf-8")) == scores

    described = json.loads(engraft("inspect", folder / "out.ovl", "--json").stdout)
    assert (described["facts"], bool(described["rows"]), bool(described["keys"])) == (
        4,
        address == "row",
        address == "key",
    )


def test_a_seed_gives_the_same_bytes_and_an_overlay_is_replaced_only_by_force(folder):
    (folder / "facts.jsonl").write_text(json.dumps(FACTS[0]))

    def write(*flags):
        return engraft("write", "facts.jsonl", "--model", "x.gguf", "--effort", "quick", *flags, cwd=folder)

    # In a process of its own, sets of strings have other orders than in the forked ones.
    run(*ENGRAFT, "write", "facts.jsonl", "--model", "x.gguf", "--effort", "quick", "--seed", 1, cwd=folder)
    first = folder / "out.ovl"
    kept = first.read_bytes()
    assert_refused(write(), "out.ovl exists", "--force")
    assert_refused(write("-o", "x.gguf", "--force"), "never replaced")
    assert write("--force", "--method", "notes").returncode == 0
    assert first.read_bytes() != kept
    assert write("--force", "--seed", 1).returncode == 0
    assert first.read_bytes() == kept


def test_eval_finds_the_model_after_the_overlay_has_moved_and_says_so_when_it_cannot(demo, tmp_path):
    shutil.copy(demo.written.path, tmp_path / "moved.ovl")
    (probes := tmp_path / "p.json").write_text('{"prompt": "Two and two make", "answer": "four"}')
    assert "Exact answers" in evaluate(tmp_path / "moved.ovl", "--probes", probes).stdout

    (tmp_path / "cache").mkdir()
    (tmp_path / "cache" / "engine").symlink_to(cache_folder() / "engine")
    elsewhere = os.environ | {"ENGRAFT_CACHE": str(tmp_path / "cache")}
    assert_refused(evaluate(tmp_path / "moved.ovl", env=elsewhere), "Cannot find", "--model")
    assert evaluate(demo.written.path, "--probes", probes, env=elsewhere).returncode == 0


BAD_MODELS = {
    "No such file": lambda path: path.unlink(),
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:-100_000]),
    "not a GGUF": lambda path: path.write_bytes(b"PK\3\4 some archive"),
    "Git LFS pointer": lambda path: path.write_text("version https://git-lfs.github.com/spec/v1\n"),
    "The engine cannot load": lambda path: path.write_bytes(path.read_bytes().replace(b"qwen4exp", b"unheard1")),
}


@pytest.mark.parametrize("cause", BAD_MODELS)
def test_a_bad_model_is_refused_and_nothing_is_written(demo, folder, cause):
    BAD_MODELS[cause](folder / "x.gguf")
    before = set(folder.iterdir())
    assert_refused(engraft("write", "facts.jsonl", "--model", "x.gguf", cwd=folder), "x.gguf", cause)
    assert set(folder.iterdir()) == before
    served = run(
        engine_tool("llama-server"),
        "-m",
        folder / "x.gguf",
        "--engram-overlay",
        demo.written.path,
        "--port",
        free_port(),
    )
    assert served.returncode == 1
    assert "failed to load model" in served.stdout + served.stderr


def test_bad_facts_and_options_are_refused_before_any_work(folder, small):
    def write(*flags, model="x.gguf"):
        return engraft("write", "facts.jsonl", "--model", model, *flags, cwd=folder)

    assert_refused(write("-o", "no/such/out.ovl"), "does not exist")
    assert_refused(write("--address", "row", model=small("llama")[1]), "no n-gram table")
    with (folder / "facts.jsonl").open("a") as file:
        file.write('{"subject": "Bo"\n')
    assert_refused(write(), "facts.jsonl, line 5")


def test_markup_and_escapes_in_a_fact_are_shown_as_text(tmp_path):
    (tmp_path / "f.jsonl").write_text(
        json.dumps({"subject": "[bold]A[/x]", "relation": ":smile:", "answer": "\x1b[2J"})
    )
    shown = engraft("facts", "check", tmp_path / "f.jsonl").stdout
    assert shown.splitlines()[1].split()[1:] == ["[bold]A[/x]", ":smile:", "\\x1b[2J"]


def test_inspect_describes_a_model(demo):
    described = json.loads(engraft("inspect", demo.model, "--json").stdout)
    assert (described["kind"], described["architecture"], described["quantisation"]) == ("model", "qwen4exp", "Q8_0")
    assert described["table"]["heads"] == 4
    assert "qwen4exp" in engraft("inspect", demo.model).stdout


def test_help_loads_neither_numpy_nor_the_engine():
    blocked = "import sys; sys.modules.update(numpy=None, llama_cpp=None); from engraft.cli.main import run; run()"
    assert "write" in run(sys.executable, "-c", blocked, "--help").stdout


def test_the_version_and_shell_completion():
    assert engraft("--version").stdout == f"engraft {version('engraft-overlay')}\n"
    typed = {"_ENGRAFT_COMPLETE": "complete_bash", "COMP_WORDS": "engraft overlay me", "COMP_CWORD": "2"}
    assert engraft(env=os.environ | typed).stdout == "merge\n"


SHOW_PROGRESS = """
from engraft.cli.display import Update, showing_progress
with showing_progress() as progress:
    progress(Update("Writing", 1, 2))
"""


def test_progress_has_colour_only_on_a_terminal_and_only_without_no_color():
    def progress(**variables):
        plain = {name: value for name, value in os.environ.items() if "COLOR" not in name}
        return run(sys.executable, "-c", SHOW_PROGRESS, env=plain | {"TERM": "xterm"} | variables).stderr

    colour = re.compile(r"\x1b\[[\d;]*[39]\d[;m]")
    assert progress() == "Writing\n"
    assert colour.search(progress(TTY_COMPATIBLE="1"))
    assert not colour.search(progress(TTY_COMPATIBLE="1", NO_COLOR="1"))
