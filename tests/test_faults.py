"""Limits, and faults of the machine: each gets one clear message and loses nothing."""

import os
import resource
import shutil
import signal
import subprocess
import sys
import tracemalloc
from contextlib import ExitStack

import pytest

import engraft
from engraft.api.demo import DEMO_FILES
from engraft.files import locked
from engraft.llama.context import Context
from engraft.overlay.format import load_overlay
from tests import commands
from tests.overlays import save_facts


def sparse(path, size):
    with path.open("ab") as file:
        file.truncate(size)


OVER_THE_LIMIT = {
    "line 2: it is longer than 1,000,000 characters": lambda path: path.write_text(
        '{}\n{"answer": "' + "x" * 30_000_000
    ),
    "more than 20,000 facts": lambda path: path.write_text('{"answer": "a"}\n' * 1_000_000),
    "line 1: it is nested too deeply": lambda path: path.write_text('{"a": ' + "[" * 70 + "]" * 70 + "}"),
    "larger than 256 MiB": lambda path: sparse(path, 300 << 20),
}


@pytest.mark.parametrize("cause", OVER_THE_LIMIT)
def test_a_facts_file_over_a_limit_is_refused_without_being_held_in_memory(tmp_path, monkeypatch, cause):
    for module in ("readers", "fields"):
        monkeypatch.setattr(f"engraft.formats.{module}.MAX_RECORDS", 20_000)  # tracing makes each line slow
    OVER_THE_LIMIT[cause](tmp_path / "f.jsonl")
    read = engraft.read_facts
    tracemalloc.start()
    with pytest.raises(engraft.InputError, match=cause):
        read(tmp_path / "f.jsonl")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 8e6


def test_an_overlay_over_the_limit_is_refused_by_both_loaders(demo, miniature, tmp_path):
    sparse(path := shutil.copy(demo.written.path, tmp_path / "o.ovl"), 9 << 30)
    with pytest.raises(engraft.InputError, match="larger than 8,192 MiB"):
        load_overlay(path)
    with Context(miniature) as context, pytest.raises(engraft.InputError, match="larger than 8 GiB"):
        context.set_overlays([path])


def test_a_disk_that_fills_up_leaves_the_old_overlay(demo, tmp_path):
    path = shutil.copy(demo.written.path, tmp_path / "o.ovl")
    result = commands.engraft(
        *("overlay", "strip", path, "-o", path, "--force"),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4000, 4000)),
    )
    commands.assert_refused(result, f"Cannot write {path}", "Free space")
    assert [(file, file.read_bytes()) for file in tmp_path.iterdir()] == [(path, demo.written.path.read_bytes())]


def test_eight_commands_at_once_on_one_overlay_lose_no_change(tmp_path):
    model, path = DEMO_FILES / "model.gguf", tmp_path / "o.ovl"
    facts = [engraft.Fact(f"f{n}", f"Person {n}", "red", "colour") for n in range(8)]
    engraft.write(facts[:4], model, path, method="notes")
    changes = [["overlay", "remove", path, "--subject", fact.subject] for fact in facts[:4]]
    changes += [["write", save_facts(tmp_path / f.id, [f]), "-m", model, "--onto", path, "-o", path] for f in facts[4:]]
    with ExitStack() as stack:
        with locked(path):  # so that all eight start their change at the same moment
            running = [subprocess.Popen([*commands.ENGRAFT, *change], stderr=subprocess.PIPE) for change in changes]
            for process in map(stack.enter_context, running):
                assert b"Waiting for another command" in process.stderr.readline()
        assert [process.wait() for process in running] == [0] * 8
    assert set(engraft.overlay_facts(path)) == set(facts[4:])
    assert not list(tmp_path.glob(".*"))


INTERRUPTED_IMPORT = """
import runpy, signal, sys
class Interrupting:
    def find_spec(self, name, *_):
        if name == sys.argv[2]:
            try:
                signal.raise_signal(signal.SIGINT)
            except KeyboardInterrupt:
                if name == "numpy":  # as its extension does
                    raise ImportError(name)
                raise
sys.meta_path.insert(0, Interrupting())
runpy.run_module("engraft", run_name="__main__")
"""


@pytest.mark.parametrize("module", ["typer", "numpy"])
def test_ctrl_c_during_the_imports_prints_no_traceback(module):
    result = commands.run(
        *(sys.executable, "-c", INTERRUPTED_IMPORT, "inspect", module),
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    assert (result.returncode, result.stderr) == (130, "")


def test_a_read_only_folder_is_refused_before_any_work(demo, tmp_path, monkeypatch):
    tmp_path.chmod(0o555)
    if os.geteuid() == 0:  # who may write anywhere
        monkeypatch.setattr(os, "access", lambda path, _: os.stat(path).st_mode & 0o200)  # noqa: PTH116
    updates = []
    with pytest.raises(engraft.InputError, match="read-only"):
        engraft.write(demo.model.with_name("facts.jsonl"), demo.model, tmp_path / "o.ovl", progress=updates.append)
    assert updates == []
