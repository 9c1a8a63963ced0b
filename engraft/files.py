"""Where engraft keeps things, and how it changes a file so that neither a failure nor another command harms it."""

import hashlib
import os
import secrets
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout
from platformdirs import user_cache_path

from engraft.errors import InputError
from engraft.progress import Progress, Update, silent

PathLike = str | os.PathLike[str]
Paths = PathLike | Sequence[PathLike]

_HIDDEN = ".engraft-"


def cache_folder() -> Path:
    return Path(os.environ.get("ENGRAFT_CACHE") or user_cache_path("engraft")).expanduser().absolute()


def listed(paths: Paths) -> list[PathLike]:
    """Return one path, or several, as a list."""
    return [paths] if isinstance(paths, str | os.PathLike) else list(paths)


def require_writable(path: Path) -> None:
    """Fail now rather than after a long job."""
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is a folder or a device. Give the name of a file to write.")
    if not path.parent.is_dir():
        raise InputError(f"Cannot write {path}: the folder {path.parent} does not exist. Create it first.")
    if not os.access(path.parent, os.W_OK):
        raise InputError(f"Cannot write {path}: its folder is read-only. Choose another place.")


def require_room(path: Path, size: int) -> None:
    free = shutil.disk_usage(path.parent).free
    if free < size:
        raise InputError(
            f"{path} needs {size / 1e6:,.0f} MB, and its disk has {free / 1e6:,.0f} MB free. Free space or choose "
            "another place."
        )


def require_size(path: Path, limit: int, kind: str) -> None:
    """Also fails if the file cannot be read."""
    try:
        size = path.stat().st_size
        if not path.is_fifo():  # opening a pipe twice would lose what is in it
            path.open("rb").close()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    if size > limit:
        raise InputError(f"{path} is larger than {limit >> 20:,} MiB, the limit for {kind}. Split it.")


def make_folder(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot make the folder {path}: {error.strerror}. Choose another place.") from error


@contextmanager
def locked(path: Path, progress: Progress = silent) -> Iterator[None]:
    """Hold a file for one read-change-write, after waiting for any other process or thread that holds it.

    The file need not exist, and a thread may nest the lock. Readers take none, since `replacing` is atomic.
    """
    require_writable(path)
    target = path.resolve()
    name = hashlib.sha256(os.fsencode(target.name.casefold())).hexdigest()[:16]  # a disk may ignore letter case
    lock = FileLock(target.with_name(f"{_HIDDEN}{name}.lock"), is_singleton=True)
    with _writing(path):
        try:
            lock.acquire(blocking=False)
        except Timeout:
            progress(Update(None, note=f"Waiting for another command that is changing {path}."))
            lock.acquire()
    try:
        yield
    finally:
        _release(lock)


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """Yield a hidden folder in `parent` that lasts for the block. Those that killed commands left there go first."""
    for left in parent.glob(f"{_HIDDEN}*.tmp"):
        with suppress(OSError), _owning(left):  # the Timeout of one that is in use is an OSError
            pass
    with _owning(folder := parent / f"{_HIDDEN}{secrets.token_hex(8)}.tmp"):
        folder.mkdir()
        yield folder


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which takes the place of `path` only if the block finishes.

    A link stays a link, and a file keeps its permissions.
    """
    target = path.resolve()
    with _writing(path), scratch_folder(target.parent) as folder:
        yield (temporary := folder / "unfinished")
        with temporary.open("rb") as file:
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, temporary)
        temporary.replace(target)


@contextmanager
def _owning(folder: Path) -> Iterator[None]:
    """Hold a scratch folder's lock, which the system frees if the process dies, and then remove the folder."""
    lock = FileLock(folder.with_suffix(".lock"))
    lock.acquire(blocking=False)
    try:
        yield
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        _release(lock)


def _release(lock: BaseFileLock) -> None:
    if lock.lock_counter == 1:
        with suppress(OSError):
            Path(lock.lock_file).unlink()  # a waiter that then locks the unlinked file notices, and starts again
    lock.release()


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror or error}. Free space or choose another place."
        ) from error
