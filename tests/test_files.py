"""Locks and temporary files, with real processes."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from engraft.files import locked, replacing

HALF_WRITTEN = """
import sys, pathlib
from engraft.files import replacing
with replacing(pathlib.Path(sys.argv[1])) as temporary:
    temporary.write_text("half")
    print(flush=True)
    sys.stdin.read()
"""


def half_written(path):
    process = subprocess.Popen(
        [sys.executable, "-c", HALF_WRITTEN, path], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )
    process.stdout.readline()
    return process


def test_the_next_write_removes_what_a_killed_one_left_and_spares_a_running_one(tmp_path):
    with half_written(tmp_path / "running"), half_written(tmp_path / "model.gguf") as killed:
        killed.kill()
        killed.wait()
        with replacing(tmp_path / "next") as temporary:
            temporary.write_text("whole")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"running": "half", "next": "whole"}


def test_threads_take_turns_under_any_name_of_a_file_and_may_nest_the_lock(tmp_path):
    (path := tmp_path / "count").write_text("0")
    (link := tmp_path / "link").symlink_to(path)

    def count(name):
        with locked(name):
            with locked(name):
                number = int(name.read_text())
            with replacing(name) as temporary:
                temporary.write_text(str(number + 1))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(count, [path, link] * 16))
    assert (path.read_text(), set(tmp_path.iterdir())) == ("32", {path, link})
