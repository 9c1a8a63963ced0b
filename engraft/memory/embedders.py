"""Gets the embedder that a name stands for."""

import hashlib
from contextlib import ExitStack
from pathlib import Path

from filelock import FileLock

from engraft.errors import InputError
from engraft.files import PathLike, cache_folder, make_folder, replacing
from engraft.llama.bert import convert_encoder
from engraft.llama.build import build_engine
from engraft.llama.hub import download
from engraft.llama.resolve import HUB_PREFIX
from engraft.memory.embedder import Embedder
from engraft.progress import Progress, Update

DEFAULT_EMBEDDER = "hf:sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
NO_EMBEDDER = "none"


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
    return stack.enter_context(Embedder(path, threads))


def _file(name: str, progress: Progress) -> Path:
    """Find an embedder's GGUF. A checkpoint, from the hub or in a folder, is converted once into the cache."""
    if not name.startswith(HUB_PREFIX) and not Path(name).is_dir():
        return Path(name)
    stamps = [] if name.startswith(HUB_PREFIX) else [file.stat().st_mtime_ns for file in sorted(Path(name).iterdir())]
    make_folder(folder := cache_folder() / "embedders")
    converted = folder / f"{hashlib.sha256(ascii((name, stamps)).encode()).hexdigest()[:16]}.gguf"
    with FileLock(folder / "lock"):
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
