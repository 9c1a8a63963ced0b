# The public names. `X as X` marks each as exported, for type checkers.
# ruff: noqa: I001
from .api.bake import Baked as Baked, bake as bake
from .api.serve import Comparison as Comparison, Replies as Replies, load_llama as load_llama
from .api.consolidate import Consolidated as Consolidated, consolidate as consolidate
from .api.demo import Demo as Demo, run_demo as run_demo
from .api.doctor import doctor as doctor
from .api.evaluate import evaluate as evaluate
from .api.exchange import export_overlay as export_overlay, import_overlay as import_overlay
from .api.facts import extract_facts as extract_facts
from .api.facts import read_facts as read_facts
from .api.frequency import Counted as Counted, count_ngrams as count_ngrams
from .api.inspect import inspect as inspect
from .api.memory import Added as Added, add_memories as add_memories, forget_memories as forget_memories
from .api.memory import list_memories as list_memories
from .api.memory_chat import Answer as Answer, Memory as Memory
from .api.overlays import Difference as Difference, Revised as Revised, diff_overlays as diff_overlays
from .api.overlays import merge_overlays as merge_overlays, overlay_facts as overlay_facts, remove_facts as remove_facts
from .api.overlays import sync as sync
from .api.reader import TrainedReader as TrainedReader, train_reader as train_reader
from .api.facts import reword_facts as reword_facts
from .api.serve import chat as chat, serve as serve
from .api.share import push_overlay as push_overlay, strip_overlay as strip_overlay
from .api.inspect import trace_text as trace_text
from .api.upgrade import upgrade_overlay as upgrade_overlay
from .api.write import Written as Written, forecast_write as forecast_write, write as write
from .errors import EngineError as EngineError, EngraftError as EngraftError, InputError as InputError
from .facts.changes import Changes as Changes
from .facts.fact import Fact as Fact, Probe as Probe
from .llama.resolve import get_model as get_model
from .measure.evaluation import Evaluation as Evaluation
from .memory.store import Item as Item
from .progress import Update as Update
from .llama.build import build_engine as build_engine
from .server.memory import serve_memory as serve_memory
from .training.forecast import Forecast as Forecast
