"""The whole job on the miniature model that comes with engraft."""

import filecmp
import shutil
from dataclasses import dataclass
from pathlib import Path

from engraft.api.evaluate import evaluate
from engraft.api.write import Written, write
from engraft.errors import InputError
from engraft.files import PathLike, make_folder, replacing
from engraft.measure.evaluation import Evaluation
from engraft.progress import Progress, silent

DEMO_FILES = Path(__file__).parents[1] / "demo"


@dataclass(frozen=True)
class Demo:
    model: Path
    written: Written
    evaluation: Evaluation


def run_demo(folder: PathLike = "demo", *, progress: Progress = silent) -> Demo:
    """Write and score the demo's facts in `folder`. Raises InputError if a file of yours there would be lost."""
    folder = Path(folder)
    make_folder(folder)
    model, facts, probes = copies = [folder / name for name in ("model.gguf", "facts.jsonl", "probes.jsonl")]
    for copy in copies:
        if copy.exists() and not filecmp.cmp(DEMO_FILES / copy.name, copy, shallow=False):
            raise InputError(f"{copy} is not the demo's own, and would be lost. Choose another folder with --dir.")
    ran_before = model.exists()
    for copy in copies:
        if not copy.exists():
            with replacing(copy) as temporary:
                shutil.copyfile(DEMO_FILES / copy.name, temporary)
    written = write(facts, model, folder / "out.ovl", force=ran_before, progress=progress)
    return Demo(model, written, evaluate(written.path, model, probes=probes, progress=progress))
