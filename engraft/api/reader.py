"""From a model to a reader for it."""

import random
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import numpy as np

from engraft.autodiff.gradient import Differentiator
from engraft.errors import InputError
from engraft.files import PathLike, make_folder, require_writable
from engraft.loading.session import Resources
from engraft.loading.sources import resolve_model
from engraft.memory.cases import Asked, prepare
from engraft.memory.embedders import open_embedder
from engraft.memory.features import AXES, COUNTS, Wording
from engraft.memory.gates import Gates, gate_site, random_gates
from engraft.memory.lexicon import Lexicon
from engraft.memory.lives import Life, invent_life, life_from_text
from engraft.memory.notes import read_notes
from engraft.memory.pointer import Pointer, random_weights
from engraft.memory.reader import Reader, load_reader, save_reader, trained_reader_file
from engraft.memory.training import GateTask, PointerTask, site_size
from engraft.model.info import ModelInfo, read_model_info
from engraft.overlay.overlay import Fingerprint
from engraft.progress import Progress, Update, silent
from engraft.runtime.build import build_engine
from engraft.runtime.devices import ANY
from engraft.runtime.model import Model
from engraft.training.checkpoint import Checkpoint
from engraft.training.loop import train

DEFAULT_LIVES = 440
FACTS_IN_A_LIFE = 32

_WORDS = 12_000  # of the model's vocabulary
_CASES_FOR_A_LIFE, _LIVES_FOR_A_GATE_STEP, _LIVES_FOR_AN_UNSEEN = 320, 5, 50
_LONGEST = 512  # tokens of a question with its reply


@dataclass(frozen=True)
class TrainedReader:
    """`success` is on invented lives that it was not trained on. They share its wordings, so it flatters."""

    path: Path
    success: float


def train_reader(
    model: PathLike,
    output: PathLike | None = None,
    *,
    texts: Sequence[PathLike] = (),
    lives: int | None = None,
    embedder: PathLike | None = None,
    seed: int = 0,
    threads: int | None = None,
    force: bool = False,
    progress: Progress = silent,
) -> TrainedReader:
    """Trains a reader for a model, on invented lives and on `texts`, which are files or folders of notes.

    With no `output` it goes into the cache, where `Memory` finds it. `embedder` is as for `add_memories`.
    """
    lives = DEFAULT_LIVES if lives is None else lives
    if seed < 0 or lives < 1:
        raise InputError(f"The seed is {seed} and the number of lives {lives}. Choose at least 0 and 1.")
    sentences = [note.text for path in texts for note in read_notes(Path(path), progress)]
    info = instruct_model(model, progress)
    with ExitStack() as stack:
        loaded = stack.enter_context(Model(info.path, trainable=True, hardware=ANY, size=info.size))
        label = Fingerprint(*loaded.fingerprint()).label
        path = _free_path(output, label, force)
        meaning = open_embedder(embedder, threads, progress, stack)
        lexicon, width, site = Lexicon(loaded, info), meaning.width if meaning else 0, gate_site(info)
        mean, axes = (array.astype(np.float16).astype(np.float32) for array in lexicon.principal_axes(AXES))
        wording, words = Wording(lexicon, mean, axes, meaning, width), lexicon.common_words(_WORDS)
        asked = _prepared(
            [*training_lives(words, lives, seed), *_text_lives(sentences, lives, seed)], wording, progress
        )
        unseen = _prepared(training_lives(words, lives // _LIVES_FOR_AN_UNSEEN + 1, -1 - seed), wording, silent)

        differentiator = Differentiator(loaded, info.architecture, [site], longest=_LONGEST, threads=threads)
        stack.enter_context(differentiator)
        rng, size = np.random.default_rng(seed), site_size(lexicon, differentiator)
        pointer = Pointer(random_weights(COUNTS + AXES + width, rng), stack.enter_context(differentiator.scheduler()))
        gates = Gates(random_gates(lexicon.width, info.site_width(site), rng), size, lexicon, differentiator)
        recipe, partner = {"lives": lives, "seed": seed, "sentences": len(sentences)}, meaning.label if meaning else ""
        checkpoint = Checkpoint(path, (version("engraft-overlay"), label, partner, recipe, sentences), progress)
        gating = GateTask(pointer, gates, asked, -(-lives // _LIVES_FOR_A_GATE_STEP), seed)
        pointing = PointerTask(pointer, asked, lives * _CASES_FOR_A_LIFE, seed)
        train([pointing, gating], seed, Resources(progress), checkpoint)
        success, copying = gating.validate([one for one in unseen if one.question.text])
    made = recipe | {"success": success, "licence": info.licence}
    reader = Reader(label, info.name, partner, site, size, copying, made, mean, axes, pointer.weights, gates.weights)
    save_reader(reader, path)
    checkpoint.discard()
    return TrainedReader(path, success)


def instruct_model(model: PathLike, progress: Progress) -> ModelInfo:
    info = read_model_info(resolve_model(model, progress))
    if not info.has_chat_template:
        raise InputError(f"{info.path} has no chat template. Use an instruct model.")
    build_engine(tools=False, progress=progress)
    return info


def training_lives(words: Sequence[str], count: int, seed: int) -> list[Life]:
    return [invent_life(words, random.Random(f"{seed} {number}"), FACTS_IN_A_LIFE) for number in range(count)]


def _text_lives(sentences: Sequence[str], most: int, seed: int) -> list[Life]:
    rng, starts = random.Random(seed), range(0, len(sentences), FACTS_IN_A_LIFE)
    chosen = rng.sample(starts, min(len(starts), most))
    return [life_from_text(sentences[start : start + FACTS_IN_A_LIFE], rng) for start in chosen]


def _prepared(lives: Sequence[Life], wording: Wording, progress: Progress) -> list[Asked]:
    asked: list[Asked] = []
    for done, life in enumerate(lives):
        progress(Update("Reading the lives", done, len(lives)))
        asked += prepare(life, wording)
    return asked


def _free_path(output: PathLike | None, label: str, force: bool) -> Path:
    path = trained_reader_file(label) if output is None else Path(output)
    if output is None:
        make_folder(path.parent)
    require_writable(path)
    if output is not None and path.exists():
        try:
            load_reader(path)
        except InputError:
            raise InputError(f"{path} exists and is no reader. Choose another name.") from None
    if path.exists() and not force:
        raise InputError(f"{path} exists. Add --force to replace it, or choose another name with --output.")
    return path
