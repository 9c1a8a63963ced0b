"""The Hugging Face hub. Downloads go into the hub's own cache."""

import errno
import io
import itertools
import re
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from filelock import FileLock

from engraft.errors import InputError
from engraft.llama.info import SHARD, shards_of
from engraft.progress import Progress, Update, silent

# Files that lie beside a model in its repository: draft heads, projectors for images, and importance matrices.
_NO_MODEL = re.compile(r"(?:^|/)(?:mtp|dflash|eagle3?|draft)[-_./]|mmproj|(?:^|/)imatrix[^/]*$|imatrix\.gguf$", re.I)
_CHECKPOINT = (".safetensors", ".json", ".txt", ".model", ".jinja", "README.md")


def model_files(files: Iterable[str]) -> list[str]:
    """Those of a repository's files that are a model in GGUF, or a part of one."""
    return [name for name in files if name.endswith(".gguf") and not _NO_MODEL.search(name)]


def choose_gguf(files: Iterable[str], quantisation: str) -> list[str]:
    """The repository's file of that quantisation, or all its shards. Empty if it has none."""
    tag = re.compile(rf"(?<![a-z0-9]){re.escape(quantisation)}(?![a-z0-9_])", re.IGNORECASE)
    matching = [name for name in model_files(files) if tag.search(name)]
    plainest = min((SHARD.sub(".gguf", name) for name in matching), key=lambda name: (len(name), name), default=None)
    return sorted(name for name in matching if SHARD.sub(".gguf", name) == plainest)


def downloaded_gguf(name: str, quantisation: str) -> Path | None:
    """The first file of a whole model in the hub's cache, found without the network. `name` is as for `download`."""
    for snapshot, files in _snapshots(name).items():
        chosen = choose_gguf(files, quantisation)
        if chosen and all(shard.is_file() for shard in shards_of(snapshot / chosen[0])):
            return snapshot / chosen[0]
    return None


def download(
    name: str, quantisation: str, before_converting: Callable[[int], None] | None = None, progress: Progress = silent
) -> Path:
    """A GGUF file (the first, if it is split) or, where the repository has none, a folder of safetensors.

    `name` is owner/repo, or owner/repo@revision. All files come from one commit. Before safetensors are fetched,
    `before_converting` is called with their bytes, so that it can refuse. Raises InputError if they cannot be had.
    """
    import huggingface_hub as hub

    if found := downloaded_gguf(name, quantisation):
        return found
    (repository, _, revision), sizes = name.partition("@"), list_files(name)
    chosen = choose_gguf(sizes, quantisation)
    wanted = chosen or [file for file in sizes if file.endswith(_CHECKPOINT) and "/" not in file]
    if not chosen and not any(file.endswith(".safetensors") for file in wanted):
        offered = ", ".join(dict.fromkeys(SHARD.sub(".gguf", file) for file in model_files(sizes))) or "none"
        raise InputError(
            f"{repository} has no {quantisation} GGUF and no safetensors. Choose --quant from its models: {offered}."
        )
    if not chosen and before_converting:
        before_converting(sum(sizes[file] for file in wanted))
    with _explained(repository):
        _remove_abandoned(repository)
        cached = {file: hub.try_to_load_from_cache(repository, file, revision=revision or None) for file in wanted}
        lacking = {file: 0 if isinstance(cached[file], str) else sizes[file] for file in wanted}
        _require_room(repository, total := sum(lacking.values()))
        # snapshot_download would ask for the repository's commit, which on a mirror can be newer than its files.
        commit, paths = revision or None, list[Path]()
        for file, done in zip(wanted, itertools.accumulate(lacking.values(), initial=0), strict=False):
            bar = _reporting(Update(f"Downloading {repository}", done, total), progress)
            paths.append(Path(hub.hf_hub_download(repository, file, revision=commit, tqdm_class=bar)))
            commit = commit_of(paths[0])
    return paths[0] if chosen else paths[0].parent


def _reporting(start: Update, progress: Progress) -> Any:
    """A class of progress bar for the hub's client, which draws nothing and reports the bytes after `start`."""
    from tqdm import tqdm

    furthest = 0  # the client may count a file with two bars, one for the network and one for the disk

    class Bar(tqdm):
        def __init__(self, **options: Any) -> None:
            super().__init__(**options | {"file": io.StringIO(), "disable": False})

        def display(self, *_: object, **__: object) -> None:
            nonlocal furthest
            furthest = max(furthest, int(self.n))
            done = start.done + furthest
            progress(replace(start, done=done, note=f"{done / 1e6:,.0f} MB"))

    return Bar


def commit_of(path: Path) -> str | None:
    """The commit that a file in the hub's cache came from."""
    found = re.search(r"/snapshots/([0-9a-f]{40})(?:/|$)", path.as_posix())
    return found and found[1]


def download_overlay(repository: str, file: str) -> Path:
    """With no `file`, the repository's only overlay."""
    import huggingface_hub as hub

    offered = [name for name in list_files(repository) if name.endswith(".ovl")]
    chosen = [name for name in offered if name == (file or name)]
    if len(chosen) != 1:
        hint = f"Choose from {', '.join(offered)}, as in hf:{repository}:{offered[0]}" if offered else "Check the name"
        raise InputError(
            f"{repository} has {'several overlays' if chosen else 'no overlay ' + file}".strip() + f". {hint}."
        )
    with _explained(repository):
        _remove_abandoned(repository)
        return Path(hub.hf_hub_download(repository, chosen[0]))


def list_files(name: str) -> dict[str, int]:
    """Return each file's bytes. Where the hub cannot be reached, those of the files that were downloaded before."""
    import huggingface_hub as hub
    from huggingface_hub import errors

    repository, _, revision = name.partition("@")
    with _explained(repository):
        try:
            entries = hub.list_repo_tree(repository, recursive=True, revision=revision or None)
            return {entry.path: entry.size for entry in entries if hasattr(entry, "size")}
        except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError, errors.HFValidationError):
            raise
        except Exception:
            if not (kept := _snapshots(name)):
                raise
            return next(iter(kept.values()))


def _snapshots(name: str) -> dict[Path, dict[str, int]]:
    """The cached commits that the name can mean, the last one fetched first, each with its files' bytes."""
    import huggingface_hub as hub

    (repository, _, revision), found = name.partition("@"), list[Any]()
    with suppress(hub.CacheNotFound, OSError):
        repos = [repo for repo in hub.scan_cache_dir().repos if (repo.repo_type, repo.repo_id) == ("model", repository)]
        found = sorted((kept for repo in repos for kept in repo.revisions), key=lambda kept: -kept.last_modified)
    return {
        kept.snapshot_path: {f.file_path.relative_to(kept.snapshot_path).as_posix(): f.size_on_disk for f in kept.files}
        for kept in found
        if revision in kept.refs or kept.commit_hash.startswith(revision)
    }


def _remove_abandoned(repository: str) -> None:
    """The hub's client starts a file afresh in each run, and leaves the part that a killed run had fetched.

    It holds a file's lock while it downloads, so a part whose lock is free belongs to nobody.
    """
    from huggingface_hub import constants

    home = Path(constants.HF_HUB_CACHE, f"models/{repository}".replace("/", "--"))
    for part in home.glob("blobs/*.incomplete"):
        lock = home.parent / ".locks" / home.name / f"{part.name.partition('.')[0]}.lock"
        with suppress(OSError), FileLock(lock, blocking=False):
            part.unlink()


def _require_room(repository: str, size: int) -> None:
    from huggingface_hub import constants

    home = Path(constants.HF_HUB_CACHE)
    free = shutil.disk_usage(next(folder for folder in (home, *home.parents) if folder.exists())).free
    if free < size:
        raise InputError(
            f"{repository} needs {size / 1e9:,.1f} GB more in {home}, whose disk has {free / 1e9:,.1f} GB free. "
            "Free space, or set HF_HOME to a folder with room."
        )


def upload(repository: str, file: Path, card: Callable[[str], str], *, public: bool) -> str:
    """Adds a file and a README in one commit. `card` makes that from the repository's full name, which is returned."""
    import huggingface_hub as hub

    with _explained(repository, "upload to", "Check the network, and log in with `hf auth login`"):
        name = hub.create_repo(repository, private=not public, exist_ok=True).repo_id
        if not public and not hub.model_info(name).private:
            raise InputError(f"{name} is public, so anyone could read the facts. Add --public if that is meant.")
        added = [hub.CommitOperationAdd(file.name, file), hub.CommitOperationAdd("README.md", card(name).encode())]
        hub.create_commit(name, added, commit_message="Upload an engraft overlay")
    return name


@contextmanager
def _explained(
    repository: str, action: str = "download", hint: str = "Check the name and the network"
) -> Iterator[None]:
    from huggingface_hub import errors
    from huggingface_hub.utils import disable_progress_bars

    if not sys.stderr.isatty():
        disable_progress_bars()
    try:
        yield
    except InputError:
        raise
    except errors.GatedRepoError:
        raise InputError(f"{repository} is gated. Accept its terms on the hub, then run `hf auth login`.") from None
    except errors.RevisionNotFoundError:
        raise InputError(f"{repository} has no such revision. Leave out the part from @ on for its newest.") from None
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        raise InputError(
            f"The hub has no model {repository!r}. Check its spelling, which is owner/name, or run `hf auth login`."
        ) from None
    except Exception as error:  # the hub's HTTP client, and so its errors, change between releases
        reason = str(error).strip().partition("\n")[0]
        hint = "Free space, or set HF_HOME" if getattr(error, "errno", None) == errno.ENOSPC else hint
        raise InputError(f"Could not {action} {repository} ({reason}). {hint}.") from error
