"""The Hugging Face hub. Downloads go into the hub's own cache."""

import errno
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from engraft.errors import InputError
from engraft.model.info import SHARD


def choose_gguf(files: Sequence[str], quantisation: str) -> list[str]:
    """The repository's file of that quantisation, or all its shards. Empty if it has none."""
    tag = re.compile(rf"(?<![a-z0-9]){re.escape(quantisation)}(?![a-z0-9_])", re.IGNORECASE)
    matching = [name for name in files if name.endswith(".gguf") and "mmproj" not in name and tag.search(name)]
    plainest = min((SHARD.sub(".gguf", name) for name in matching), key=lambda name: (len(name), name), default=None)
    return sorted(name for name in matching if SHARD.sub(".gguf", name) == plainest)


def download(repository: str, quantisation: str) -> Path:
    """A GGUF file (the first, if it is split) or, where the repository has none, a folder of safetensors."""
    import huggingface_hub as hub

    with _explained(repository):
        files = list_files(repository)
        if chosen := choose_gguf(files, quantisation):
            paths = [hub.hf_hub_download(repository, name) for name in chosen]
            return Path(paths[0])
        if any(name.endswith(".safetensors") and "/" not in name for name in files):
            wanted = (".safetensors", ".json", ".txt", ".model", ".jinja", "README.md")
            names = [name for name in files if name.endswith(wanted) and "/" not in name]
            return Path(hub.snapshot_download(repository, allow_patterns=names))
    offered = ", ".join(name for name in files if name.endswith(".gguf")) or "none"
    raise InputError(
        f"{repository} has no {quantisation} GGUF and no safetensors. Choose --quant from its GGUF files: {offered}."
    )


def download_overlay(repository: str, file: str) -> Path:
    """With no `file`, the repository's only overlay."""
    import huggingface_hub as hub

    offered = [name for name in list_files(repository) if name.endswith(".ovl")]
    chosen = [name for name in offered if name == (file or name)]
    if len(chosen) != 1:
        cure = f"Choose from {', '.join(offered)}, as in hf:{repository}:{offered[0]}" if offered else "Check the name"
        raise InputError(
            f"{repository} has {'several overlays' if chosen else 'no overlay ' + file}".strip() + f". {cure}."
        )
    with _explained(repository):
        return Path(hub.hf_hub_download(repository, chosen[0]))


def list_files(repository: str) -> list[str]:
    """Where the hub cannot be reached, those that were downloaded before."""
    import huggingface_hub as hub

    with _explained(repository):
        try:
            return hub.list_repo_files(repository)
        except (hub.errors.RepositoryNotFoundError, hub.errors.HFValidationError):
            raise
        except Exception:
            home = Path(hub.constants.HF_HUB_CACHE) / f"models/{repository}".replace("/", "--")
            if not (home / "refs" / "main").is_file():
                raise
            kept = home / "snapshots" / (home / "refs" / "main").read_text()
            return [path.relative_to(kept).as_posix() for path in kept.rglob("*") if path.is_file()]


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
    repository: str, action: str = "download", cure: str = "Check the name and the network"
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
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        raise InputError(
            f"The hub has no model {repository!r}. Check its spelling, which is owner/name, or run `hf auth login`."
        ) from None
    except Exception as error:  # the hub's HTTP client, and so its errors, change between releases
        reason = str(error).strip().partition("\n")[0]
        cure = "Free space, or set HF_HOME" if getattr(error, "errno", None) == errno.ENOSPC else cure
        raise InputError(f"Could not {action} {repository} ({reason}). {cure}.") from error
