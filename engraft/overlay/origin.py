"""Records which model an overlay was written on, and finds that model again."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from engraft.errors import EngraftError, InputError
from engraft.files import PathLike, cache_folder, replacing
from engraft.llama.build import build_engine
from engraft.llama.context import Context
from engraft.llama.info import ModelInfo, read_model_info
from engraft.llama.model import Model
from engraft.llama.resolve import HUB_PREFIX, pinned_name, resolve_model, resolve_overlay
from engraft.overlay.format import load_overlay
from engraft.overlay.overlay import Fingerprint, Origin, Overlay
from engraft.progress import Progress, Update


def describe_origin(name: PathLike, info: ModelInfo, model: Model, overlay: Path) -> Origin:
    """Describe a model for the overlay at that path. `name` is the model as the user gave it."""
    hub = pinned_name(name, info.path)
    path = "" if hub else _relative(info.path, overlay)
    fingerprint = Fingerprint(*model.fingerprint())
    return Origin(info.name, info.architecture, info.quantisation, info.licence, fingerprint, path, hub)


def origin_for(name: PathLike, info: ModelInfo, overlay: Path, progress: Progress) -> Origin:
    """Describe a model that is not loaded yet. It is only mapped, which takes no time."""
    build_engine(tools=False, progress=progress)
    with Model(info.path, trainable=True) as model:
        return describe_origin(name, info, model, overlay)


def moved(origin: Origin, source: Path, destination: Path) -> Origin:
    """Correct the model's relative path, for an overlay that is read from one file and saved as another."""
    return replace(origin, path=origin.path and _relative(_beside(source, origin.path), destination))


def remember(origin: Origin, path: Path) -> None:
    """Notes in the user's cache where the model is, for overlays that have been moved away from it."""
    with contextlib.suppress(OSError, EngraftError):
        listing = _listing(origin)
        listing.parent.mkdir(parents=True, exist_ok=True)
        paths = dict.fromkeys([_real(path), *filter(Path.exists, _remembered(origin))])
        with replacing(listing) as temporary:
            temporary.write_bytes(b"\0".join(map(os.fsencode, paths)))


def model_for(overlay: Overlay, path: Path, model: PathLike | None, progress: Progress) -> ModelInfo:
    """Describe the given model, or else the overlay's own. Raises InputError unless the file at `path` fits it."""
    found = find_model(overlay.origin, path, progress) if model is None else resolve_model(model, progress)
    info = read_model_info(found)
    build_engine(tools=False, progress=progress)
    with Model(info.path, trainable=True) as loaded:
        check_overlay(loaded, path, progress)
    return info


def check_overlay(model: Model, path: Path, progress: Progress) -> None:
    """Have the engine load an overlay, and pass on its warnings. Raises InputError if it refuses."""
    with Context(model, cells=32) as context:
        for warning in context.set_overlays([path]):
            progress(Update(None, note=warning))


def open_together(
    overlays: PathLike | Sequence[PathLike], model: PathLike | None, progress: Progress
) -> tuple[list[Path], ModelInfo]:
    """Find the files of one overlay or several, and a model that all of them fit."""
    names = [overlays] if isinstance(overlays, str | os.PathLike) else overlays
    if not (paths := [resolve_overlay(name, progress) for name in names]):
        raise InputError("No overlay was given. Give one or more.")
    for path in paths:
        info = model_for(load_overlay(path), path, model, progress)
        model = info.path
    return paths, info


def find_model(origin: Origin, overlay: Path, progress: Progress) -> Path:
    """Find the very file that an overlay was written on, or else another quantisation of it."""
    build_engine(tools=False, progress=progress)
    fallback = None
    for path in _candidates(origin, overlay, progress):
        with contextlib.suppress(InputError):
            read_model_info(path)
            with Model(path, trainable=True) as model:  # as trainable it is only mapped, which takes no time
                found = Fingerprint(*model.fingerprint())
            if found == origin.fingerprint:
                return path
            if found.label == origin.fingerprint.label:
                fallback = fallback or path
    if fallback is None:
        raise InputError(f"Cannot find {origin.name}, the model that {overlay} was written on. Give it with --model.")
    return fallback


def _candidates(origin: Origin, overlay: Path, progress: Progress) -> Iterator[Path]:
    if origin.path:
        yield _beside(overlay, origin.path)
    yield from _remembered(origin)
    if origin.hub.startswith(HUB_PREFIX):
        yield resolve_model(origin.hub, progress)


def _relative(model: Path, overlay: Path) -> str:
    return Path(os.path.relpath(_real(model), overlay.resolve().parent)).as_posix().encode(errors="replace").decode()


def _beside(overlay: Path, relative: str) -> Path:
    return Path(os.path.normpath(overlay.resolve().parent / relative))


def _real(path: Path) -> Path:
    """Follow links to folders. A linked file keeps its name, by which a split model finds its other parts."""
    return path.parent.resolve() / path.name


def _listing(origin: Origin) -> Path:
    return cache_folder() / "fingerprints" / origin.fingerprint.label


def _remembered(origin: Origin) -> list[Path]:
    listing = _listing(origin)
    return [Path(os.fsdecode(path)) for path in listing.read_bytes().split(b"\0")] if listing.is_file() else []
