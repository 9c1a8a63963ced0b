"""Write facts into a GGUF model's n-gram memory.

The names in `__all__` are the public interface, and stay. The modules behind them may change in any release.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from engraft.demonstrating import Demo, run_demo
    from engraft.errors import EngineError, EngraftError, InputError
    from engraft.evaluating import evaluate
    from engraft.facts.fact import Fact, Probe
    from engraft.facts.read import read_facts
    from engraft.inspecting import inspect
    from engraft.measure.evaluation import Evaluation
    from engraft.obtain import get_model
    from engraft.progress import Update
    from engraft.runtime.build import build_engine
    from engraft.serving import chat, serve
    from engraft.writing import Written, write

__all__ = [
    "Demo",
    "EngineError",
    "EngraftError",
    "Evaluation",
    "Fact",
    "InputError",
    "Probe",
    "Update",
    "Written",
    "build_engine",
    "chat",
    "evaluate",
    "get_model",
    "inspect",
    "read_facts",
    "run_demo",
    "serve",
    "write",
]

# Imported on first use, so that `engraft --help` loads neither NumPy nor the engine.
_MODULES = {
    "demonstrating": ("Demo", "run_demo"),
    "errors": ("EngineError", "EngraftError", "InputError"),
    "evaluating": ("evaluate",),
    "facts.fact": ("Fact", "Probe"),
    "facts.read": ("read_facts",),
    "inspecting": ("inspect",),
    "measure.evaluation": ("Evaluation",),
    "obtain": ("get_model",),
    "progress": ("Update",),
    "runtime.build": ("build_engine",),
    "serving": ("chat", "serve"),
    "writing": ("Written", "write"),
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(importlib.import_module(f"engraft.{module}"), name)
    raise AttributeError(f"module 'engraft' has no attribute {name!r}")
