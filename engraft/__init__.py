"""Write facts into a GGUF model's n-gram memory.

The names in `__all__` are the public interface, and stay. The modules behind them may change in any release.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from engraft.api.bake import Baked, bake
    from engraft.api.chat import Comparison, Replies, load_llama
    from engraft.api.consolidate import Consolidated, consolidate
    from engraft.api.demo import Demo, run_demo
    from engraft.api.doctor import doctor
    from engraft.api.evaluate import evaluate
    from engraft.api.exchange import export_overlay, import_overlay
    from engraft.api.extract import extract_facts
    from engraft.api.facts import read_facts
    from engraft.api.frequency import Counted, count_ngrams
    from engraft.api.inspect import inspect
    from engraft.api.memory import Added, add_memories, forget_memories, list_memories
    from engraft.api.memory_chat import Answer, Memory
    from engraft.api.overlays import (
        Difference,
        Revised,
        diff_overlays,
        merge_overlays,
        overlay_facts,
        remove_facts,
        sync,
    )
    from engraft.api.reader import TrainedReader, train_reader
    from engraft.api.reword import reword_facts
    from engraft.api.serve import chat, serve
    from engraft.api.share import push_overlay, strip_overlay
    from engraft.api.suites import evaluate_suite, evaluate_tasks
    from engraft.api.trace import trace_text
    from engraft.api.write import Written, forecast_write, write
    from engraft.errors import EngineError, EngraftError, InputError
    from engraft.facts.changes import Changes
    from engraft.facts.fact import Fact, Probe
    from engraft.loading.sources import get_model
    from engraft.measure.evaluation import Evaluation
    from engraft.memory.store import Item
    from engraft.progress import Update
    from engraft.runtime.build import build_engine
    from engraft.server.memory import serve_memory
    from engraft.training.forecast import Forecast

__all__ = [
    "Added",
    "Answer",
    "Baked",
    "Changes",
    "Comparison",
    "Consolidated",
    "Counted",
    "Demo",
    "Difference",
    "EngineError",
    "EngraftError",
    "Evaluation",
    "Fact",
    "Forecast",
    "InputError",
    "Item",
    "Memory",
    "Probe",
    "Replies",
    "Revised",
    "TrainedReader",
    "Update",
    "Written",
    "add_memories",
    "bake",
    "build_engine",
    "chat",
    "consolidate",
    "count_ngrams",
    "diff_overlays",
    "doctor",
    "evaluate",
    "evaluate_suite",
    "evaluate_tasks",
    "export_overlay",
    "extract_facts",
    "forecast_write",
    "forget_memories",
    "get_model",
    "import_overlay",
    "inspect",
    "list_memories",
    "load_llama",
    "merge_overlays",
    "overlay_facts",
    "push_overlay",
    "read_facts",
    "remove_facts",
    "reword_facts",
    "run_demo",
    "serve",
    "serve_memory",
    "strip_overlay",
    "sync",
    "trace_text",
    "train_reader",
    "write",
]

# Imported on first use, so that `engraft --help` loads neither NumPy nor the engine.
_MODULES = {
    "api.memory_chat": ("Answer", "Memory"),
    "api.bake": ("Baked", "bake"),
    "api.suites": ("evaluate_suite", "evaluate_tasks"),
    "api.chat": ("Comparison", "Replies", "load_llama"),
    "api.consolidate": ("Consolidated", "consolidate"),
    "api.frequency": ("Counted", "count_ngrams"),
    "api.demo": ("Demo", "run_demo"),
    "api.doctor": ("doctor",),
    "errors": ("EngineError", "EngraftError", "InputError"),
    "api.evaluate": ("evaluate",),
    "api.exchange": ("export_overlay", "import_overlay"),
    "api.extract": ("extract_facts",),
    "facts.changes": ("Changes",),
    "facts.fact": ("Fact", "Probe"),
    "api.facts": ("read_facts",),
    "api.inspect": ("inspect",),
    "measure.evaluation": ("Evaluation",),
    "memory.store": ("Item",),
    "server.memory": ("serve_memory",),
    "training.forecast": ("Forecast",),
    "loading.sources": ("get_model",),
    "progress": ("Update",),
    "api.reader": ("TrainedReader", "train_reader"),
    "api.memory": ("Added", "add_memories", "forget_memories", "list_memories"),
    "api.overlays": (
        "Difference",
        "Revised",
        "diff_overlays",
        "merge_overlays",
        "overlay_facts",
        "remove_facts",
        "sync",
    ),
    "api.reword": ("reword_facts",),
    "runtime.build": ("build_engine",),
    "api.serve": ("chat", "serve"),
    "api.share": ("push_overlay", "strip_overlay"),
    "api.trace": ("trace_text",),
    "api.write": ("Written", "forecast_write", "write"),
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(importlib.import_module(f"engraft.{module}"), name)
    raise AttributeError(f"module 'engraft' has no attribute {name!r}")
