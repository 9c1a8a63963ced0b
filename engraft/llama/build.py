"""Builds the engine into the user's cache: once, under a lock, and only the parts that are asked for."""

import os
import re
import shutil
import subprocess
import sysconfig
from collections.abc import Sequence
from pathlib import Path

from engraft.errors import EngineError, InputError
from engraft.files import PathLike, cache_folder, locked, make_folder, replacing
from engraft.llama.host import compiler_path, suitable_backend
from engraft.llama.packaged import packaged_backend, packaged_engine
from engraft.llama.source import prepare_source, recipe_digest
from engraft.progress import Progress, Update, silent

LIBRARIES = ("llama", "engraft-kernels")
TOOLS = ("llama-server", "llama-cli", "llama-perplexity", "llama-bench", "ggml-rpc-server")

BACKENDS = {
    "cpu": ["-DGGML_METAL=OFF"],
    "vulkan": ["-DGGML_VULKAN=ON"],
    "rocm": ["-DGGML_HIP=ON"],
    "cuda": ["-DGGML_CUDA=ON"],
    "metal": ["-DGGML_METAL=ON"],
}
CMAKE_OPTIONS = [
    "-DCMAKE_BUILD_TYPE=Release",
    "-DCMAKE_UNITY_BUILD_RELOCATABLE=ON",  # so that ccache serves a build in another folder
    *(f"-DLLAMA_{name}=OFF" for name in ("BUILD_TESTS", "BUILD_EXAMPLES", "BUILD_APP", "BUILD_UI", "USE_PREBUILT_UI")),
    "-DLLAMA_OPENSSL=OFF",
    "-DGGML_RPC=ON",
    "-DGGML_RPC_RDMA=OFF",
]


def build_engine(
    *,
    backend: str | None = None,
    source: PathLike | None = None,
    tools: bool = True,
    options: Sequence[str] = (),
    progress: Progress = silent,
) -> Path:
    """Builds whatever is missing of the engine, and returns the folder with its libraries and tools.

    A `backend` that is given becomes the one that later commands use; "auto" looks for a GPU, as does the very first
    build. `source` is a llama.cpp checkout to build from in place of the pinned download; it is copied, not changed.
    `options` are CMake's, each NAME=VALUE. They replace those that this back end had, and are kept for later builds.

    Raises InputError for an unknown back end or a malformed option, and EngineError if the build fails.
    """
    backend = suitable_backend() if backend == "auto" else backend
    if backend is not None and backend not in BACKENDS:
        raise InputError(f"There is no back end {backend!r}. Choose one of auto, {', '.join(BACKENDS)}.")
    for option in options:
        if not re.fullmatch(r"\w[\w:]*=.*", option):
            raise InputError(f"{option!r} is no CMake option. Write NAME=VALUE, as in CMAKE_CUDA_ARCHITECTURES=90.")
    targets, checkout = LIBRARIES + TOOLS if tools else LIBRARIES, None if source is None else Path(source)
    if backend is None and not options:
        return _build_chosen(targets, checkout, progress)
    backend = backend or _chosen_backend() or suitable_backend()
    folder = _build(targets, backend, options or _kept_options(backend), checkout, progress)
    _keep("backend", backend)
    if options:
        _keep(f"{backend}.options", "\n".join(options))
    return folder


def engine_tool(name: str, progress: Progress = silent) -> Path:
    """One of TOOLS, built on first use."""
    return _build_chosen((*LIBRARIES, name), None, progress) / name


def engine_source(progress: Progress = silent) -> Path:
    """The patched source tree, which also holds the converter."""
    return build_engine(tools=False, progress=progress).parents[1] / "source"


def _keep(name: str, text: str) -> None:
    make_folder(cache_folder() / "engine")
    with replacing(cache_folder() / "engine" / name) as temporary:
        temporary.write_text(text)


def _read(path: Path) -> str:
    return path.read_text() if path.is_file() else ""


def _kept_options(backend: str) -> list[str]:
    return _read(cache_folder() / "engine" / f"{backend}.options").splitlines()


def _chosen_backend() -> str | None:
    chosen = _read(cache_folder() / "engine" / "backend")
    return chosen if chosen in BACKENDS else packaged_backend()


def _build_chosen(targets: Sequence[str], checkout: Path | None, progress: Progress) -> Path:
    """With none chosen yet, a GPU's back end is tried before the CPU's, and the one that builds is kept."""
    chosen = _chosen_backend()
    if chosen or (found := suitable_backend()) == "cpu":
        return _build(targets, chosen or "cpu", _kept_options(chosen or "cpu"), checkout, progress)
    try:
        folder = _build(targets, found, (), checkout, progress)
    except EngineError as error:
        hint = f"`engraft engine build --backend {found}` tries again"
        progress(Update(None, note=f"Building for the CPU alone, since {found} failed; {hint}. {error}"))
        folder = _build(targets, found := "cpu", (), checkout, progress)
    _keep("backend", found)
    return folder


def _build(
    targets: Sequence[str], backend: str, options: Sequence[str], checkout: Path | None, progress: Progress
) -> Path:
    if checkout is None and not options and (packaged := packaged_engine(backend)):
        return packaged
    home = cache_folder() / "engine" / recipe_digest()
    build = home / backend

    def has_other_options() -> bool:
        return _read(build / "options").splitlines() != list(options)

    def missing() -> list[str]:
        return [target for target in targets if has_other_options() or not (build / f"{target}.built").exists()]

    if missing():
        _require_compilers()
        try:
            build.mkdir(parents=True, exist_ok=True)
            with locked(home / "build", progress):
                if not (home / "source").is_dir():
                    prepare_source(home / "source", checkout, progress)
                if has_other_options():
                    for stale in (*build.glob("*.built"), build / "build.ninja", build / "CMakeCache.txt"):
                        stale.unlink(missing_ok=True)
                    (build / "options").write_text("\n".join(options))
                if wanted := missing():
                    defined = [*BACKENDS[backend], *(f"-D{option}" for option in options)]
                    compile_targets(home / "source", build, wanted, defined, progress)
                    for target in wanted:
                        (build / f"{target}.built").touch()
        except OSError as error:
            raise EngineError(f"Cannot build in {home}: {error}. Set ENGRAFT_CACHE to a folder with room.") from error
    return build / "bin"


def compile_targets(
    source: Path, build: Path, targets: Sequence[str], options: Sequence[str], progress: Progress
) -> None:
    if not (build / "build.ninja").exists():
        progress(Update("Configuring the engine"))
        _cmake(["-S", str(source), "-B", str(build), "-G", "Ninja", *CMAKE_OPTIONS, *options], build, progress)
    jobs = os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL") or str(os.cpu_count() or 1)
    _cmake(["--build", str(build), "--parallel", jobs, "--target", *targets], build, progress)


def _cmake(arguments: list[str], build: Path, progress: Progress) -> None:
    # CMake and Ninja are installed with this package, beside an interpreter that need not be on PATH.
    path = os.pathsep.join([sysconfig.get_path("scripts"), compiler_path()])
    build.mkdir(parents=True, exist_ok=True)
    log = build / "build.log"
    with (
        log.open("a") as file,
        subprocess.Popen(
            ["cmake", *arguments],
            env=os.environ | {"PATH": path, "NINJA_STATUS": "[%f/%t] "},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        ) as process,
    ):
        for line in process.stdout or ():
            file.write(line)
            if step := re.match(r"\[(\d+)/(\d+)\]", line):
                progress(Update("Compiling the engine", int(step[1]), int(step[2])))
    if process.returncode:
        raise EngineError(f"The engine did not build. The end of {log} says why; put that right and run this again.")


def _require_compilers() -> None:
    for variable, usual in (("CC", ("cc", "gcc", "clang")), ("CXX", ("c++", "g++", "clang++"))):
        if not any(shutil.which(name) for name in os.environ.get(variable, "").split()[:1] or usual):
            raise EngineError(
                "The engine needs a C and C++ compiler: install build-essential (Debian, Ubuntu), gcc-c++ (Fedora) "
                "or the Xcode command line tools (macOS)."
            )
