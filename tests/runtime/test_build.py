import os

import pytest

from engraft import InputError, build_engine
from engraft.runtime.build import LIBRARIES, TOOLS, engine_source
from engraft.runtime.source import PIN, prepare_source, recipe_digest, unpack_pinned
from tests.commands import engraft


def test_the_engine_is_built_once_and_has_every_tool():
    folder = build_engine()
    updates = []
    assert build_engine(progress=updates.append) == folder
    assert updates == []
    assert all(os.access(folder / tool, os.X_OK) for tool in TOOLS)
    assert engraft("engine", "path").stdout == f"{folder}\n"


def test_a_missing_compiler_is_one_sentence_on_what_to_install(tmp_path):
    environment = {key: value for key, value in os.environ.items() if key not in ("CC", "CXX")}
    result = engraft("engine", "build", env=environment | {"PATH": str(tmp_path), "ENGRAFT_CACHE": str(tmp_path)})
    assert result.returncode == 1
    (line,) = result.stderr.splitlines()
    assert "install build-essential" in line


def test_an_archive_with_another_hash_is_never_unpacked(tmp_path):
    (tmp_path / "downloads").mkdir()
    (tmp_path / "downloads" / PIN["archive"]).write_bytes(b"not the pinned source")
    offline = {"ENGRAFT_CACHE": str(tmp_path), "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(tmp_path / "downloads")}
    result = engraft("engine", "build", env=os.environ | offline)
    assert result.returncode == 1
    assert f"Could not fetch {PIN['archive']}" in result.stderr
    assert not list(tmp_path.glob("engine/*/source"))


def test_a_checkout_is_patched_in_a_copy_and_one_that_does_not_fit_is_refused(tmp_path):
    checkout, hooked = tmp_path / "checkout", "src/llama-graph.cpp"
    unpack_pinned(checkout)
    prepare_source(tmp_path / "patched", checkout, lambda _: None)
    assert "llama_engram_apply" not in (checkout / hooked).read_text()
    assert (tmp_path / "patched" / hooked).read_text() == (engine_source() / hooked).read_text()

    (checkout / hooked).write_text("// another commit\n" * 3000)
    with pytest.raises(InputError, match=PIN["commit"]):
        prepare_source(tmp_path / "unfit", checkout, lambda _: None)
    assert not (tmp_path / "unfit").exists()


def test_an_engine_from_other_patches_is_never_used_and_a_damaged_one_is_named(demo, tmp_path):
    def evaluate():
        no_compiler = {"ENGRAFT_CACHE": str(tmp_path), "CXX": "absent"}
        result = engraft("eval", "--overlay", demo.written.path, env=os.environ | no_compiler)
        assert result.returncode == 1
        (line,) = result.stderr.splitlines()
        return line

    (tmp_path / "engine").mkdir()
    (tmp_path / "engine" / "0123456789ab").symlink_to(engine_source().parent)
    assert "needs a C and C++ compiler" in evaluate()

    (build := tmp_path / "engine" / recipe_digest() / "cpu").mkdir(parents=True)
    for target in LIBRARIES:
        (build / f"{target}.built").touch()
    assert f"Remove {build}" in evaluate()
