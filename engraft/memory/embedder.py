"""The sentence embedder, which gives a text a vector for what it means, and how one is found by its name."""

import hashlib
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from engraft.errors import InputError
from engraft.files import PathLike, cache_folder, locked, make_folder, replacing
from engraft.llama.bert import convert_encoder
from engraft.llama.build import build_engine
from engraft.llama.context import Context
from engraft.llama.header import read_header
from engraft.llama.hub import download
from engraft.llama.model import Model
from engraft.llama.resolve import HUB_PREFIX
from engraft.overlay.overlay import Fingerprint
from engraft.progress import Progress, Update

DEFAULT_EMBEDDER = "hf:sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
NO_EMBEDDER = "none"
LONGEST = 256  # tokens of a text

_BATCH = 64  # tokens, unless one text has more: attention costs the square of it
_CHARACTERS = 16 * LONGEST  # of a text, which are more than enough to fill the encoder


class Embedder:
    """A sentence encoder, which stays loaded as long as `stack`. Those with one `label` give the same vectors."""

    def __init__(self, path: Path, threads: int | None, stack: ExitStack) -> None:
        metadata = read_header(path).metadata
        if metadata.get(f"{metadata.get('general.architecture')}.attention.causal", True):
            raise InputError(f"{path} is no sentence encoder. Give a BERT-like embedder, or leave --embedder out.")
        self._model = model = stack.enter_context(Model(path))
        context = Context(model, cells=LONGEST, sequences=_BATCH, threads=threads, flash_attention=True, embeds=True)
        self._context = stack.enter_context(context)
        self.width, self.label = model.width, Fingerprint(*model.fingerprint()).label

    def meanings(self, texts: Sequence[str]) -> np.ndarray:
        """Return the unit vectors [texts, width] of the texts, or of the start of one that is too long."""
        start, end, batches = self._model.start_tokens, self._model.end_tokens, list[list[list[int]]]()
        for text in texts:
            tokens = [*start, *self._model.tokenise(text[:_CHARACTERS])[: LONGEST - len(start) - len(end)], *end] or [0]
            if not batches or sum(map(len, batches[-1])) + len(tokens) > _BATCH:
                batches.append([])
            batches[-1].append(tokens)
        return unit(np.array([row for batch in batches for row in self._context.embed(batch)]).reshape(-1, self.width))


def unit(vectors: np.ndarray) -> np.ndarray:
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12))


def embedder_name(name: PathLike | None) -> str:
    """The name as it is kept in a store, where it must hold in any working folder."""
    text = DEFAULT_EMBEDDER if name is None else str(name)
    return text if text == NO_EMBEDDER or text.startswith(HUB_PREFIX) else str(Path(text).absolute())


def open_embedder(name: PathLike | None, threads: int | None, progress: Progress, stack: ExitStack) -> Embedder | None:
    """Open an embedder on the stack. If the default one cannot be had, say so and return None."""
    if (name := embedder_name(name)) == NO_EMBEDDER:
        return None
    try:
        path = _file(name, progress)
    except InputError as error:
        if name != DEFAULT_EMBEDDER:
            raise
        progress(Update(None, note=f"{error} Until the embedder is there, items are matched by their words alone."))
        return None
    build_engine(tools=False, progress=progress)
    return Embedder(path, threads, stack)


def _file(name: str, progress: Progress) -> Path:
    """Find an embedder's GGUF. A checkpoint, from the hub or in a folder, is converted once into the cache."""
    if not name.startswith(HUB_PREFIX) and not Path(name).is_dir():
        return Path(name)
    stamps = [] if name.startswith(HUB_PREFIX) else [file.stat().st_mtime_ns for file in sorted(Path(name).iterdir())]
    make_folder(folder := cache_folder() / "embedders")
    converted = folder / f"{hashlib.sha256(ascii((name, stamps)).encode()).hexdigest()[:16]}.gguf"
    with locked(converted, progress):
        if not converted.exists():
            progress(Update("Getting the embedder"))
            repository, _, quant = name.removeprefix(HUB_PREFIX).partition(":")
            source = (
                download(repository, quant or "F16", progress=progress) if name.startswith(HUB_PREFIX) else Path(name)
            )
            if not source.is_dir():
                return source
            with replacing(converted) as temporary:
                convert_encoder(source, temporary)
    return converted
