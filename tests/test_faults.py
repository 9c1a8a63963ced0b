"""Limits, and faults of the machine: each gets one clear message and loses nothing."""

import os
import resource
import shutil
import tracemalloc

import pytest

import engraft
from engraft.overlay.format import load_overlay
from engraft.runtime.context import Context
from tests import commands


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
    monkeypatch.setattr("engraft.formats.records.MAX_RECORDS", 20_000)  # tracing makes each line slow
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


def test_a_read_only_folder_is_refused_before_any_work(demo, tmp_path, monkeypatch):
    tmp_path.chmod(0o555)
    if os.geteuid() == 0:  # who may write anywhere
        monkeypatch.setattr(os, "access", lambda path, _: os.stat(path).st_mode & 0o200)  # noqa: PTH116
    updates = []
    with pytest.raises(engraft.InputError, match="read-only"):
        engraft.write(demo.model.with_name("facts.jsonl"), demo.model, tmp_path / "o.ovl", progress=updates.append)
    assert updates == []
