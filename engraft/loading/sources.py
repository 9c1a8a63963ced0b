"""Gets a model or an overlay as a file: from a path, from the hub, or by converting a checkpoint."""

import shutil
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from filelock import FileLock

from engraft.errors import InputError
from engraft.files import PathLike, cache_folder, replacing, require_room, require_writable
from engraft.loading.hub import download, download_overlay
from engraft.model.info import SHARD, read_model_info
from engraft.progress import Progress, Update, silent
from engraft.runtime.build import engine_source
from engraft.runtime.convert import convert
from engraft.runtime.model import quantisations, quantise

HUB_PREFIX = "hf:"
DEFAULT_QUANTISATION = "Q8_0"


def get_model(
    repository: PathLike, output: PathLike, *, quant: str = DEFAULT_QUANTISATION, progress: Progress = silent
) -> Path:
    """Saves a hub repository's model, or a local checkpoint folder's, as a GGUF. Returns the file to load.

    A split GGUF stays split: its files get `output`'s name with their numbers added.
    """
    output = Path(output)
    new_model_files([output], output)
    source = Path(repository)
    if not source.is_dir():
        progress(Update(f"Downloading {repository}"))
        source = download(str(repository).removeprefix(HUB_PREFIX), quant)
    if source.is_dir():
        convert_checkpoint(source, output, quant, Path(repository).resolve().name, progress=progress)
        return output
    shards = read_model_info(source).shards
    copies = new_model_files(shards, output)
    require_room(output, sum(shard.stat().st_size for shard in shards))
    with ExitStack() as stack:
        for shard, copy in zip(shards, copies, strict=True):
            shutil.copyfile(shard, stack.enter_context(replacing(copy)))
    return copies[0]


def new_model_files(shards: Sequence[Path], output: Path) -> list[Path]:
    """Where a copy of a model goes. A split one stays split, and its files get their numbers added to the name."""
    numbers = [found[0] for shard in shards if len(shards) > 1 and (found := SHARD.search(shard.name))]
    stem = SHARD.sub("", output.name).removesuffix(".gguf")
    files = [output.with_name(stem + number) for number in numbers] or [output]
    for file in files:
        require_writable(file)
        if file.exists():
            raise InputError(f"{file} exists, and engraft never overwrites a model. Remove it, or choose another name.")
    return files


def convert_checkpoint(
    checkpoint: Path, output: Path, quant: str, name: str, *, pre_tokenizer: str = "", progress: Progress = silent
) -> None:
    source = engine_source(progress)
    if quant.upper() not in quantisations():
        raise InputError(f"There is no quantisation {quant!r}. Choose one of {', '.join(sorted(quantisations()))}.")
    with replacing(output) as temporary, tempfile.TemporaryDirectory(prefix=".engraft-", dir=output.parent) as folder:
        progress(Update("Converting to GGUF"))
        whole = Path(folder) / "whole.gguf"
        convert(checkpoint, whole, source, name, pre_tokenizer)
        progress(Update(f"Quantising to {quant.upper()}"))
        quantise(whole, temporary, quant.upper())


def resolve_model(model: PathLike, progress: Progress = silent) -> Path:
    """The file behind a model's name, which is a path or hf:owner/repo:quant. What is fetched is kept."""
    if not str(model).startswith(HUB_PREFIX):
        return Path(model)
    repository, _, quant = str(model).removeprefix(HUB_PREFIX).partition(":")
    quant = (quant or DEFAULT_QUANTISATION).upper()
    converted = cache_folder() / "models" / f"{repository}-{quant}.gguf".replace("/", "--")
    converted.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(converted.parent / "lock"):
        if not converted.exists():
            progress(Update(f"Downloading {repository}"))
            source = download(repository, quant)
            if not source.is_dir():
                return source
            convert_checkpoint(source, converted, quant, Path(repository).name, progress=progress)
    return converted


def resolve_overlay(overlay: PathLike, progress: Progress = silent) -> Path:
    """The file behind an overlay's name, which is a path, hf:owner/repo or hf:owner/repo:file.ovl."""
    if not str(overlay).startswith(HUB_PREFIX):
        return Path(overlay)
    repository, _, file = str(overlay).removeprefix(HUB_PREFIX).partition(":")
    progress(Update(f"Downloading {repository}"))
    return download_overlay(repository, file)
