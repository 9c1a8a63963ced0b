"""Records which model an overlay was written on, and finds that model again."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from engraft.errors import EngraftError, InputError
from engraft.files import PathLike, cache_folder, replacing
from engraft.model.info import ModelInfo, read_model_info
from engraft.obtain import HUB_PREFIX, resolve_model
from engraft.overlay.overlay import Fingerprint, Origin
from engraft.progress import Progress
from engraft.runtime.model import Model


def describe_origin(name: PathLike, info: ModelInfo, model: Model, overlay: Path) -> Origin:
    """`name` is the model as the user gave it."""
    hub = str(name) if str(name).startswith(HUB_PREFIX) else ""
    path = "" if hub else Path(os.path.relpath(_real(info.path), _real(overlay).parent)).as_posix()
    fingerprint = Fingerprint(*model.fingerprint())
    path = path.encode(errors="replace").decode()
    return Origin(info.name, info.architecture, info.quantisation, info.licence, fingerprint, path, hub)


def remember(origin: Origin, path: Path) -> None:
    """Notes in the user's cache where the model is, for overlays that have been moved away from it."""
    with contextlib.suppress(OSError, EngraftError):
        listing = _listing(origin)
        listing.parent.mkdir(parents=True, exist_ok=True)
        paths = dict.fromkeys([_real(path), *filter(Path.exists, _remembered(origin))])
        with replacing(listing) as temporary:
            temporary.write_bytes(b"\0".join(map(os.fsencode, paths)))


def find_model(origin: Origin, overlay: Path, progress: Progress) -> Path:
    """The very file that the overlay was written on if it is to be had, or else another quantisation of it."""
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
        yield Path(os.path.normpath(_real(overlay).parent / origin.path))
    yield from _remembered(origin)
    if origin.hub.startswith(HUB_PREFIX):
        yield resolve_model(origin.hub, progress)


def _real(path: Path) -> Path:
    """Links to folders are followed. A linked file keeps its name, by which a split model finds its other parts."""
    return path.parent.resolve() / path.name


def _listing(origin: Origin) -> Path:
    return cache_folder() / "fingerprints" / origin.fingerprint.label


def _remembered(origin: Origin) -> list[Path]:
    listing = _listing(origin)
    return [Path(os.fsdecode(path)) for path in listing.read_bytes().split(b"\0")] if listing.is_file() else []
