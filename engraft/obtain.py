"""Gets a model as a GGUF file: from a path, from the hub, or by converting a checkpoint."""

import shutil
import tempfile
from pathlib import Path

from filelock import FileLock

from engraft.errors import InputError
from engraft.files import PathLike, cache_folder, replacing, require_writable
from engraft.model.hub import download
from engraft.model.info import SHARD, read_model_info, shards_of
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
    require_writable(output)
    if output.exists():
        raise InputError(f"{output} exists, and engraft never overwrites a model. Remove it, or choose another name.")
    source = Path(repository)
    if not source.is_dir():
        progress(Update(f"Downloading {repository}"))
        source = download(str(repository).removeprefix(HUB_PREFIX), quant)
    if source.is_dir():
        convert_checkpoint(source, output, quant, Path(repository).resolve().name, progress=progress)
        return output
    read_model_info(source)
    suffix = SHARD.search(source.name)
    first = output.with_name(output.stem + suffix[0]) if suffix else output
    for shard, destination in zip(shards_of(source), shards_of(first) if suffix else [first], strict=True):
        with replacing(destination) as temporary:
            shutil.copyfile(shard, temporary)
    return first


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
