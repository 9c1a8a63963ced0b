"""Builds a wheel for this platform that holds the engine and its tools, so that installing it needs no compiler.

`engraft/llama/packaged.py` describes what is added to the package, and loads it.
"""

import argparse
import os
import platform
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
from pathlib import Path
from typing import Any

import tomlkit

from engraft.cli.display import showing_progress
from engraft.errors import EngraftError
from engraft.files import cache_folder
from engraft.llama.build import BACKENDS, LIBRARIES, TOOLS, compile_targets
from engraft.llama.packaged import PACKAGED
from engraft.llama.source import PIN, pinned_archive, prepare_source, recipe_digest
from engraft.progress import Progress, Update

PROJECT = Path(__file__).absolute().parents[1]
IS_MAC = sys.platform == "darwin"
OLDEST_MAC = "13.0"

# Of ggml's fourteen: any x86-64, AVX2, AVX-VNNI, AVX-512 with VNNI, then with VBMI, then with BF16. Arm gets all.
X86_VARIANTS = ("x64", "haswell", "alderlake", "cascadelake", "icelake", "zen4")

_CONVERTER = ("convert_hf_to_gguf.py", "conversion", "gguf-py/gguf", "gguf-py/LICENSE")
_LICENCES = ("LICENSE", "licenses/*", "vendor/**/LICENSE*")
_NEEDLESS = ("llama-cpp-python", "cmake", "ninja")  # of the project's dependencies
_BINDINGS_NEED = ("diskcache>=5.6.1", "typing-extensions>=4.5")  # beside NumPy and Jinja


def build_wheel(backend: str, output: Path, progress: Progress) -> Path:
    """Build the wheel into the folder `output`, and return its path. The engine's build is kept in the cache."""
    source, binaries = _compile(backend, progress)
    progress(Update("Packing the wheel"))
    with tempfile.TemporaryDirectory() as temporary:
        project, plain, final = (Path(temporary) / name for name in ("project", "plain", "final"))
        _copy(PROJECT, project, "engraft", "engine", "README.md", "LICENSE")
        (project / "pyproject.toml").write_text(wheel_project(backend), encoding="utf-8")
        built = project / PACKAGED.relative_to(PROJECT)
        _copy(binaries, built / backend / "bin", "lib*", *TOOLS)
        _copy(source, built / "source", *_CONVERTER, *_LICENCES)
        _unpack_bindings(built / "python" / "llama_cpp", progress)
        _run("build", "--wheel", "--outdir", plain, project)
        if IS_MAC:
            tag = f"macosx_{OLDEST_MAC.replace('.', '_')}_{platform.machine()}"
            _run("wheel", "tags", "--remove", "--platform-tag", tag, *plain.iterdir())
            plain.rename(final)
        else:
            # It adds OpenMP's library, and finds the oldest manylinux that fits. Vulkan's loader is the system's.
            _run("wheel", "tags", "--remove", "--platform-tag", f"linux_{platform.machine()}", *plain.iterdir())
            _run("auditwheel", "repair", "--exclude", "libvulkan.so.1", "--wheel-dir", final, *plain.iterdir())
        (wheel,) = final.iterdir()
        output.mkdir(parents=True, exist_ok=True)
        return Path(shutil.move(wheel, output / wheel.name))


def wheel_project(backend: str) -> str:
    """Return pyproject.toml as the wheel needs it: with no dependency that pip would have to compile."""
    document: Any = tomlkit.parse((PROJECT / "pyproject.toml").read_text(encoding="utf-8"))
    project = document["project"]
    needed = [line for line in project["dependencies"] if not line.startswith(_NEEDLESS)]
    project["dependencies"] = [*needed, *_BINDINGS_NEED]
    project["license"] = f"{project['license']} AND MIT"
    if backend not in ("cpu", "metal"):
        project["version"] = f"{project['version']}+{backend}"
    return tomlkit.dumps(document)


def _compile(backend: str, progress: Progress) -> tuple[Path, Path]:
    home = cache_folder() / "engine" / recipe_digest()
    source, build = home / "source", home / f"wheel-{backend}"
    if not source.is_dir():
        prepare_source(source, None, progress)
    settings = {
        "GGML_NATIVE": "OFF",
        "GGML_BACKEND_DL": "ON",
        "GGML_CPU_ALL_VARIANTS": "ON",
        "ENGRAFT_VARIANTS": ";".join(X86_VARIANTS if platform.machine() == "x86_64" else ()),
        "CMAKE_PROJECT_llama.cpp_INCLUDE": Path(__file__).absolute().with_name("variants.cmake"),
        # A wheel holds no links, and is installed anywhere.
        "CMAKE_PLATFORM_NO_VERSIONED_SONAME": "ON",
        "CMAKE_BUILD_WITH_INSTALL_RPATH": "ON",
        "CMAKE_INSTALL_RPATH": "@loader_path" if IS_MAC else "$ORIGIN",
    }
    if IS_MAC:
        settings |= {"GGML_OPENMP": "OFF", "CMAKE_OSX_DEPLOYMENT_TARGET": OLDEST_MAC}
    else:
        settings |= {f"CMAKE_{kind}_LINKER_FLAGS": "-s" for kind in ("EXE", "SHARED", "MODULE")}
    options = [*BACKENDS[backend], *(f"-D{name}={value}" for name, value in settings.items())]
    compile_targets(source, build, [*LIBRARIES, *TOOLS, "engraft-variants"], options, progress)
    return source, build / "bin"


def _copy(folder: Path, destination: Path, *patterns: str) -> None:
    for pattern in patterns:
        if not (paths := list(folder.glob(pattern))):
            raise EngraftError(f"{folder} has no {pattern}, which the wheel needs.")
        for path in paths:
            (copy := destination / path.relative_to(folder)).parent.mkdir(parents=True, exist_ok=True)
            if path.is_dir():
                shutil.copytree(path, copy, ignore=shutil.ignore_patterns("__pycache__"))
            else:
                shutil.copy(path, copy)


def _unpack_bindings(destination: Path, progress: Progress) -> None:
    """Take llama-cpp-python's modules and licence from the pinned archive."""
    destination.mkdir(parents=True)
    root = Path(Path(PIN["folder"]).parts[0])
    with tarfile.open(pinned_archive(progress)) as archive:
        for member in archive:
            name = Path(member.name)
            is_wanted = name.parent == root / "llama_cpp" or name == root / "LICENSE.md"
            if is_wanted and (content := archive.extractfile(member)):
                (destination / name.name).write_bytes(content.read())


def _run(module: str, *arguments: object) -> None:
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")])  # for patchelf
    command = [sys.executable, "-m", module, *map(str, arguments)]
    result = subprocess.run(command, env=os.environ | {"PATH": path}, capture_output=True, text=True, check=False)
    if result.returncode:
        raise EngraftError(f"{module} failed:\n{result.stdout}{result.stderr}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", choices=("cpu", "vulkan", "metal"), default="metal" if IS_MAC else "cpu")
    parser.add_argument("--output", type=Path, default=PROJECT / "dist")
    given = parser.parse_args()
    try:
        with showing_progress() as shown:
            made = build_wheel(given.backend, given.output, shown)
    except EngraftError as error:
        sys.exit(f"error: {error}")
    print(made)
