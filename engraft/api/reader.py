"""From a model to a reader for it."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import numpy as np

from engraft.errors import InputError
from engraft.files import PathLike, make_folder, require_writable
from engraft.loading.session import Resources, Session
from engraft.memory.embedders import open_embedder
from engraft.memory.lexicon import Lexicon
from engraft.memory.notes import read_notes
from engraft.memory.reader.cases import Asked, prepare
from engraft.memory.reader.features import AXES, COUNTS, Wording
from engraft.memory.reader.file import Reader, load_reader, save_reader, trained_reader_file
from engraft.memory.reader.inference import pointer_scheduler
from engraft.memory.reader.pointer import Pointer, random_weights
from engraft.memory.reader.training import PointerTask
from engraft.memory.synthetic.profiles import Profile, invent_profile, profile_from_text
from engraft.overlay.overlay import Fingerprint
from engraft.progress import Progress, Update, silent
from engraft.training.checkpoint import Checkpoint
from engraft.training.loop import train

DEFAULT_PROFILES = 1000
FACTS_IN_A_PROFILE = 32
TRAINING_COST = "That took about an hour on one core for a small model, and a model's size matters little."

_WORDS = 12_000  # of the model's vocabulary
_CASES_FOR_A_PROFILE, _PROFILES_FOR_AN_UNSEEN = 320, 50


@dataclass(frozen=True)
class TrainedReader:
    """A saved reader. `success` is on unseen synthetic profiles, which share its wordings, so it flatters."""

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
    """Train a model's reader on `lives` synthetic profiles, and on `texts`, which are files or folders of notes.

    With no `output` it goes into the cache, where `Memory` finds it. `embedder` is as for `add_memories`.
    Raises InputError if the model has no chat template, or the reader exists and there is no `force`.
    """
    profiles = DEFAULT_PROFILES if lives is None else lives
    if seed < 0 or profiles < 1:
        raise InputError(f"The seed is {seed} and the number of profiles {profiles}. Choose at least 0 and 1.")
    sentences = [note.text for path in texts for note in read_notes(Path(path), progress)]
    with instruct_session(model, Resources(progress, threads)) as session:
        info, loaded = session.info, session.model
        label = Fingerprint(*loaded.fingerprint()).label
        path = _free_path(output, label, force)
        meaning = open_embedder(embedder, threads, progress, session)
        lexicon, width = Lexicon(loaded, info), meaning.width if meaning else 0
        mean, axes = (array.astype(np.float16).astype(np.float32) for array in lexicon.principal_axes(AXES))
        wording, words = Wording(lexicon, mean, axes, meaning, width), lexicon.common_words(_WORDS)
        asked = _prepared(
            [*training_profiles(words, profiles, seed), *_text_profiles(sentences, profiles, seed)], wording, progress
        )
        unseen = _prepared(
            training_profiles(words, profiles // _PROFILES_FOR_AN_UNSEEN + 1, -1 - seed), wording, silent
        )

        pointer = Pointer(
            random_weights(COUNTS + AXES + width, np.random.default_rng(seed)), pointer_scheduler(session)
        )
        recipe, partner = (
            {"lives": profiles, "seed": seed, "sentences": len(sentences)},
            meaning.label if meaning else "",
        )
        checkpoint = Checkpoint(path, (version("engraft-overlay"), label, partner, recipe, sentences), progress)
        pointing = PointerTask(pointer, asked, profiles * _CASES_FOR_A_PROFILE, seed)
        train([pointing], seed, session.resources, checkpoint)
        success = pointing.validate([one for one in unseen if one.question.text])
    made = recipe | {"success": success, "licence": info.licence}
    save_reader(Reader(label, info.name, partner, made, mean, axes, pointer.weights), path)
    checkpoint.discard()
    return TrainedReader(path, success)


def instruct_session(model: PathLike, resources: Resources, *, trainable: bool = True) -> Session:
    session = Session(model, resources, trainable=trainable)
    if not session.info.has_chat_template:
        raise InputError(f"{session.info.path} has no chat template. Use an instruct model.")
    return session


def training_profiles(words: Sequence[str], count: int, seed: int) -> list[Profile]:
    return [invent_profile(words, random.Random(f"{seed} {number}"), FACTS_IN_A_PROFILE) for number in range(count)]


def _text_profiles(sentences: Sequence[str], most: int, seed: int) -> list[Profile]:
    rng, starts = random.Random(seed), range(0, len(sentences), FACTS_IN_A_PROFILE)
    chosen = rng.sample(starts, min(len(starts), most))
    return [profile_from_text(sentences[start : start + FACTS_IN_A_PROFILE], rng) for start in chosen]


def _prepared(profiles: Sequence[Profile], wording: Wording, progress: Progress) -> list[Asked]:
    asked: list[Asked] = []
    for done, profile in enumerate(profiles):
        progress(Update("Reading the profiles", done, len(profiles)))
        asked += prepare(profile, wording)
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
