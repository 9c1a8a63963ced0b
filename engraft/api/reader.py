"""From a model to a reader for it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from engraft.api.serve import serving
from engraft.autodiff.gradient import Differentiator
from engraft.errors import InputError
from engraft.files import PathLike, cache_folder, make_folder, require_writable, scratch_folder
from engraft.formats.passages import read_passages
from engraft.memory.reader.file import Reader, Scores, load_reader, save_reader, trained_reader_file
from engraft.memory.reader.training import (
    CELLS,
    SLOTS,
    ReaderTask,
    held_out_scores,
    initial_matrices,
    training_examples,
)
from engraft.overlay.overlay import Fingerprint
from engraft.progress import Progress, Update, silent
from engraft.session import Resources, Session
from engraft.training.checkpoint import Checkpoint
from engraft.training.loop import train

DEFAULT_PROFILES = 240

_PROFILES_FOR_A_HELD_OUT = 25


@dataclass(frozen=True)
class TrainedReader:
    """A saved reader, with its `scores` on held-out topics and the `base` model's. One that `helps` is a default."""

    path: Path
    scores: Scores
    base: Scores
    helps: bool


def train_reader(
    model: PathLike,
    output: PathLike | None = None,
    *,
    texts: Sequence[PathLike] = (),
    profiles: int | None = None,
    seed: int = 0,
    threads: int | None = None,
    force: bool = False,
    progress: Progress = silent,
) -> TrainedReader:
    """Train a model's reader on invented `profiles`, with passages of the files `texts` as notes that answer nothing.

    With no `output` it goes into the cache, where `Memory` finds it.
    Raises InputError if the model has no chat template, or the reader exists and there is no `force`.
    """
    profiles = DEFAULT_PROFILES if profiles is None else profiles
    if seed < 0 or profiles < 1:
        raise InputError(f"The seed is {seed} and the number of profiles {profiles}. Choose at least 0 and 1.")
    passages = [passage.text for path in texts for passage in read_passages(Path(path), progress)]
    make_folder(cache_folder())
    with instruct_session(model, Resources(progress, threads)) as session, scratch_folder(cache_folder()) as folder:
        info, loaded, draft = session.info, session.model, folder / "reader.gguf"
        reader = Reader(Fingerprint(*loaded.fingerprint()).label, info.name, profiles, seed)
        path, flags = _free_path(output, reader.model, force), ["-c", "4096", "-np", str(SLOTS)]
        with serving(info, [], session.resources, flags) as server:
            examples = training_examples(server, loaded, profiles, seed, passages, progress)

        matrices, rates = initial_matrices(info, seed)
        save_reader(reader, info.architecture, matrices, draft)
        first = examples[0][0].line  # whose prompt shows how the engine words notes
        checkpoint = Checkpoint(path, (reader, rates, first.tokens[: first.outputs[0]], passages), progress)
        longest = max(len(example.line.tokens) for own in examples for example in own)
        with Differentiator(
            loaded, info.architecture, (), longest=longest, threads=threads, cells=CELLS, adapter=draft
        ) as differentiator:
            train(ReaderTask(differentiator, examples, matrices, rates), seed, session.resources, checkpoint)

        halves = {name: values.astype(np.float16) for name, values in matrices.items()}
        save_reader(reader, info.architecture, halves, draft)
        with serving(info, [], session.resources, [*flags, "--lora", str(draft)]) as server:
            progress(Update("Trying the reader on held-out topics"))
            base, scores = (held_out_scores(server, profiles // _PROFILES_FOR_A_HELD_OUT + 1, on) for on in (0, 1))
    save_reader(reader := replace(reader, scores=scores, base=base), info.architecture, halves, path)
    checkpoint.discard()
    return TrainedReader(path, scores, base, reader.helps)


def instruct_session(model: PathLike, resources: Resources, *, trainable: bool = True) -> Session:
    session = Session(model, resources, trainable=trainable)
    if not session.info.has_chat_template:
        raise InputError(f"{session.info.path} has no chat template. Use an instruct model.")
    return session


def _free_path(output: PathLike | None, label: str, force: bool) -> Path:
    path = trained_reader_file(label) if output is None else Path(output)
    if output is None:
        make_folder(path.parent)
    require_writable(path)
    if output is not None and path.exists():
        try:
            load_reader(path)
        except InputError:
            raise InputError(f"{path} exists and is no reader of this engraft's. Choose another name.") from None
    if path.exists() and not force:
        raise InputError(f"{path} exists. Add --force to replace it, or choose another name with --output.")
    return path
