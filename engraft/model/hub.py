"""Downloads a model from the Hugging Face hub, into the hub's own cache."""

import re
from collections.abc import Iterator, Sequence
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
        files = hub.list_repo_files(repository)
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


@contextmanager
def _explained(repository: str) -> Iterator[None]:
    from huggingface_hub import errors

    try:
        yield
    except errors.GatedRepoError:
        raise InputError(f"{repository} is gated. Accept its terms on the hub, then run `hf auth login`.") from None
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        raise InputError(f"The hub has no model {repository!r}. Check its spelling, which is owner/name.") from None
    except Exception as error:  # the hub's HTTP client, and so its errors, change between releases
        reason = str(error).strip().partition("\n")[0]
        raise InputError(f"Could not download {repository} ({reason}). Check the name and the network.") from error
