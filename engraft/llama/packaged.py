"""The engine that a platform wheel holds ready built. A source install has none.

It is laid out as a build in the cache is: BACKEND/bin/ has the libraries and tools, and source/ the converter. Beside
them, python/ has llama-cpp-python's bindings, since pip could install those only with a compiler.
"""

import ctypes
import importlib.util
import os
import shutil
import sys
from pathlib import Path
from typing import Any

from engraft.errors import EngineError

PACKAGED = Path(__file__).absolute().with_name("built")


def packaged_backend() -> str | None:
    """Return the back end that the wheel was built for, or None in a source install."""
    return next((folder.parent.name for folder in PACKAGED.glob("*/bin")), None)


def packaged_engine(backend: str) -> Path | None:
    """Return the folder with the wheel's libraries and tools, or None if `backend` has to be compiled.

    Raises EngineError if it has to be, and the wheel was installed without the build tools.
    """
    held = packaged_backend()
    if held == backend:
        return PACKAGED / backend / "bin"
    if held and not all(importlib.util.find_spec(tool) or shutil.which(tool) for tool in ("cmake", "ninja")):
        raise EngineError(
            f"This wheel holds the {held} engine. To compile one for {backend}, run `pip install cmake ninja` first; "
            f"to use the wheel's, run `engraft engine build --backend {held}`."
        )
    return None


def open_packaged(folder: Path, loader: Any, kernels: Any) -> Any:
    """Load what a wheel leaves to run time, and return the kernels that suit this processor.

    `folder` is the engine in use, `loader` its libggml and `kernels` its plain kernels. An engine that was compiled
    here needs only the wheel's bindings, if there is a wheel.
    """
    if packaged_backend():
        sys.path.insert(0, str(PACKAGED / "python"))
    if not folder.is_relative_to(PACKAGED):
        return kernels
    loader.ggml_backend_load_all_from_path(os.fsencode(folder))
    # Back ends are modules here, so libggml does not bring their symbols along.
    loader.ggml_backend_rpc_add_server = ctypes.CDLL(str(folder / "libggml-rpc.so")).ggml_backend_rpc_add_server
    tuned = next(folder.glob(f"libengraft-kernels-{processor_variant(folder)}.*"), None)
    return kernels if tuned is None else ctypes.CDLL(str(tuned))


def processor_variant(folder: Path) -> str:
    """Return the name of the CPU back end in `folder` that ggml takes on this processor: the one that scores best."""
    best = max(folder.glob("libggml-cpu-*.so"), key=lambda path: ctypes.CDLL(str(path)).ggml_backend_score())
    return best.stem.removeprefix("libggml-cpu-")
