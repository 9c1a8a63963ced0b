import os
import sys

import pytest

from engraft import EngineError, InputError, build_engine
from engraft.llama import build, host
from engraft.llama.build import LIBRARIES, TOOLS, engine_source
from engraft.llama.source import PIN, prepare_source, recipe_digest, unpack_pinned
from tests.commands import engraft, run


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


def test_an_engine_from_other_patches_is_never_used_and_a_damaged_one_is_named(tmp_path):
    def doctor():
        no_compiler = {"ENGRAFT_CACHE": str(tmp_path), "CXX": "absent"}
        result = engraft("doctor", env=os.environ | no_compiler)
        assert result.returncode == 1
        (line,) = result.stderr.splitlines()
        return line

    (tmp_path / "engine").mkdir()
    (tmp_path / "engine" / "0123456789ab").symlink_to(engine_source().parent)
    assert "needs a C and C++ compiler" in doctor()

    (folder := tmp_path / "engine" / recipe_digest() / "cpu").mkdir(parents=True)
    for target in LIBRARIES:
        (folder / f"{target}.built").touch()
    assert f"Remove {folder}" in doctor()


@pytest.fixture
def compiled(monkeypatch, tmp_path):
    """The CMake options of each build in an empty cache, where only the CPU's back end compiles."""

    def compile_targets(source, folder, targets, options, progress):
        calls.append(options)
        if "-DGGML_CUDA=ON" in options:
            raise EngineError("No cuBLAS.")

    calls = []
    monkeypatch.setenv("ENGRAFT_CACHE", str(tmp_path))
    monkeypatch.setattr(build, "compile_targets", compile_targets)
    (tmp_path / "engine" / recipe_digest() / "source").mkdir(parents=True)
    return calls


def test_cmake_options_are_passed_on_and_kept_until_others_are_given(compiled):
    for options in (["A=1", "B=x y"], [], ["A=1", "B=x y"], ["A=2"], []):
        build_engine(backend="cpu", options=options)
    assert [options[1:] for options in compiled] == [["-DA=1", "-DB=x y"], ["-DA=2"]]
    with pytest.raises(InputError, match="NAME=VALUE"):
        build_engine(options=["--fresh"])


@pytest.mark.skipif(sys.platform == "darwin", reason="every Mac has Metal")
def test_the_first_build_looks_for_a_gpu_and_says_so_if_it_falls_back(compiled, monkeypatch, tmp_path):
    for name in ("nvidiactl", "nvcc"):
        (tmp_path / name).touch(0o755)
    monkeypatch.setattr(host, "DEVICE_FILES", tmp_path)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    updates = []
    assert build_engine(progress=updates.append).parent.name == build_engine().parent.name == "cpu"
    assert compiled == [build.BACKENDS["cuda"], build.BACKENDS["cpu"]]
    assert "--backend cuda" in updates[-1].note


def test_an_abort_of_the_engine_shows_the_errors_that_led_to_it():
    """CUDA logs that memory ran out, and then aborts with the words "CUDA error" alone."""
    script = (
        "from engraft.llama.library import library; ggml = library().ggml; "
        "ggml.ggml_log_internal(4, b'CUDA error: out of memory'); ggml.ggml_abort(b'ggml-cuda.cu', 1, b'CUDA error')"
    )
    result = run(sys.executable, "-c", script)
    assert result.returncode < 0
    assert "out of memory\nggml-cuda.cu:1: CUDA error\n" in result.stderr
    assert "--gpu-layers" in result.stderr
