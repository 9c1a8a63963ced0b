"""Write facts into a GGUF model's n-gram memory.

The names in `__all__` are the public interface, and stay. The modules behind them may change in any release.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from engraft.asking import Answer, Memory
    from engraft.baking import Baked, bake
    from engraft.benchmarking import evaluate_suite, evaluate_tasks
    from engraft.chatting import Comparison, Replies, load_llama
    from engraft.consolidating import Consolidated, consolidate
    from engraft.counting import Counted, count_ngrams
    from engraft.demonstrating import Demo, run_demo
    from engraft.diagnosing import doctor
    from engraft.errors import EngineError, EngraftError, InputError
    from engraft.evaluating import evaluate
    from engraft.exchanging import export_overlay, import_overlay
    from engraft.extracting import extract_facts
    from engraft.facts.changes import Changes
    from engraft.facts.fact import Fact, Probe
    from engraft.facts.read import read_facts
    from engraft.inspecting import inspect
    from engraft.measure.evaluation import Evaluation
    from engraft.memory.store import Item
    from engraft.memory_server import serve_memory
    from engraft.methods.forecast import Forecast
    from engraft.obtain import get_model
    from engraft.progress import Update
    from engraft.reader_training import TrainedReader, train_reader
    from engraft.remembering import Added, add_memories, forget_memories, list_memories
    from engraft.revising import Difference, Revised, diff_overlays, merge_overlays, overlay_facts, remove_facts, sync
    from engraft.rewording import reword_facts
    from engraft.runtime.build import build_engine
    from engraft.serving import chat, serve
    from engraft.sharing import push_overlay, strip_overlay
    from engraft.tracing import trace_text
    from engraft.writing import Written, forecast_write, write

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
    "asking": ("Answer", "Memory"),
    "baking": ("Baked", "bake"),
    "benchmarking": ("evaluate_suite", "evaluate_tasks"),
    "chatting": ("Comparison", "Replies", "load_llama"),
    "consolidating": ("Consolidated", "consolidate"),
    "counting": ("Counted", "count_ngrams"),
    "demonstrating": ("Demo", "run_demo"),
    "diagnosing": ("doctor",),
    "errors": ("EngineError", "EngraftError", "InputError"),
    "evaluating": ("evaluate",),
    "exchanging": ("export_overlay", "import_overlay"),
    "extracting": ("extract_facts",),
    "facts.changes": ("Changes",),
    "facts.fact": ("Fact", "Probe"),
    "facts.read": ("read_facts",),
    "inspecting": ("inspect",),
    "measure.evaluation": ("Evaluation",),
    "memory.store": ("Item",),
    "memory_server": ("serve_memory",),
    "methods.forecast": ("Forecast",),
    "obtain": ("get_model",),
    "progress": ("Update",),
    "reader_training": ("TrainedReader", "train_reader"),
    "remembering": ("Added", "add_memories", "forget_memories", "list_memories"),
    "revising": ("Difference", "Revised", "diff_overlays", "merge_overlays", "overlay_facts", "remove_facts", "sync"),
    "rewording": ("reword_facts",),
    "runtime.build": ("build_engine",),
    "serving": ("chat", "serve"),
    "sharing": ("push_overlay", "strip_overlay"),
    "tracing": ("trace_text",),
    "writing": ("Written", "forecast_write", "write"),
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(importlib.import_module(f"engraft.{module}"), name)
    raise AttributeError(f"module 'engraft' has no attribute {name!r}")
