"""Gets a model or an overlay as a file: from a path, from the hub, or by converting a checkpoint."""

from collections.abc import Sequence
from pathlib import Path

from engraft.errors import InputError
from engraft.files import (
    PathLike,
    cache_folder,
    locked,
    make_folder,
    replacing,
    require_room,
    require_writable,
    scratch_folder,
)
from engraft.llama.build import engine_source
from engraft.llama.convert import convert, require_converter
from engraft.llama.hub import commit_of, download, download_overlay, downloaded_gguf
from engraft.llama.info import SHARD, read_model_info
from engraft.llama.model import quantisations, quantise
from engraft.progress import Progress, Update, silent

HUB_PREFIX = "hf:"
DEFAULT_QUANTISATION = "Q8_0"


def get_model(
    repository: PathLike, output: PathLike, *, quant: str = DEFAULT_QUANTISATION, progress: Progress = silent
) -> Path:
    """Saves a hub repository's model, or a local checkpoint folder's, as a GGUF. Returns the file to load.

    A quantisation in the name, as in hf:owner/repo:Q4_K_M, takes the place of `quant`. A GGUF is linked from the hub's
    cache, and not copied. A split one stays split: its files get `output`'s name with their numbers added.
    """
    output = Path(output)
    new_model_files([output], output)
    source = Path(repository)
    if not source.is_dir():
        repository, _, named = str(repository).removeprefix(HUB_PREFIX).partition(":")
        if named and quant.upper() not in (named.upper(), DEFAULT_QUANTISATION):
            raise InputError(f"The name asks for {named}, and --quant for {quant}. Give only one of them.")
        progress(Update(f"Downloading {repository}"))
        source = _download(repository, quant := named or quant, output, progress)
    if source.is_dir():
        convert_checkpoint(source, output, quant, Path(repository).resolve().name, progress=progress)
        return output
    shards = read_model_info(source).shards
    links = new_model_files(shards, output)
    for shard, link in zip(shards, links, strict=True):
        _link(shard.resolve(), link, progress)
    return links[0]


def _link(file: Path, link: Path, progress: Progress) -> None:
    """A hard link outlives the cache's own name for the file, but cannot lead to another disk."""
    try:
        link.hardlink_to(file)
    except OSError:
        try:
            link.symlink_to(file)
        except OSError as error:
            raise InputError(f"Cannot link {link} ({error.strerror}). Use the model by its hf: name.") from error
        progress(Update(None, note=f"{link} is a link to {file}, and lasts as long as that does."))


def _download(repository: str, quant: str, converted: Path, progress: Progress) -> Path:
    def before_converting(size: int) -> None:
        require_converter()
        engine_source(progress)
        _require_quantisation(quant)
        require_room(converted, size * 3 // 2)  # for the converter's GGUF, and the quantised one beside it

    return download(repository, quant, before_converting, progress)


def _require_quantisation(quant: str) -> None:
    if quant.upper() not in quantisations():
        raise InputError(f"There is no quantisation {quant!r}. Choose one of {', '.join(sorted(quantisations()))}.")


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
    _require_quantisation(quant)
    with replacing(output) as temporary, scratch_folder(output.parent) as folder:
        progress(Update("Converting to GGUF"))
        whole = folder / "whole.gguf"
        convert(checkpoint, whole, source, name, pre_tokenizer)
        progress(Update(f"Quantising to {quant.upper()}"))
        quantise(whole, temporary, quant.upper())


def resolve_model(model: PathLike, progress: Progress = silent) -> Path:
    """The file behind a model's name, which is a path, hf:owner/repo:quant or hf:owner/repo@revision:quant.

    What is fetched is kept, and from then on the name means that file, with no use of the network.
    """
    if not str(model).startswith(HUB_PREFIX):
        return Path(model)
    repository, _, quant = str(model).removeprefix(HUB_PREFIX).partition(":")
    quant = (quant or DEFAULT_QUANTISATION).upper()
    converted = cache_folder() / "models" / f"{repository}-{quant}.gguf".replace("/", "--")
    if not converted.exists() and (found := downloaded_gguf(repository, quant)):
        return found
    make_folder(converted.parent)
    with locked(converted, progress):
        if not converted.exists():
            progress(Update(f"Downloading {repository}"))
            source = _download(repository, quant, converted, progress)
            if not source.is_dir():
                return source
            convert_checkpoint(source, converted, quant, Path(repository.partition("@")[0]).name, progress=progress)
    return converted


def pinned_name(model: PathLike, file: Path) -> str:
    """A hub name with the commit that its file came from. It is empty for a path."""
    if not str(model).startswith(HUB_PREFIX):
        return ""
    repository, colon, quant = str(model).removeprefix(HUB_PREFIX).partition(":")
    commit = commit_of(file)
    return f"{HUB_PREFIX}{repository.partition('@')[0]}@{commit}{colon}{quant}" if commit else str(model)


def own_overlay(overlay: PathLike) -> Path:
    """The file of an overlay that is to be changed in place. Raises InputError for one on the hub."""
    if str(overlay).startswith(HUB_PREFIX):
        raise InputError(f"{overlay} is on the hub and cannot be changed in place. Download it with `hf download`.")
    return Path(overlay)


def resolve_overlay(overlay: PathLike, progress: Progress = silent) -> Path:
    """The file behind an overlay's name, which is a path, hf:owner/repo or hf:owner/repo:file.ovl."""
    if not str(overlay).startswith(HUB_PREFIX):
        return Path(overlay)
    repository, _, file = str(overlay).removeprefix(HUB_PREFIX).partition(":")
    progress(Update(f"Downloading {repository}"))
    return download_overlay(repository, file)
