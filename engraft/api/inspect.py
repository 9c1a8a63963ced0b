"""Describes a model or an overlay, without the engine."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from engraft.files import PathLike
from engraft.llama.header import read_header
from engraft.llama.hub import list_files
from engraft.llama.info import TABLE_SITE, layer_site, read_model_info
from engraft.llama.resolve import HUB_PREFIX, resolve_model, resolve_overlay
from engraft.overlay.format import load_overlay
from engraft.progress import Progress, silent


def inspect(file: PathLike, *, progress: Progress = silent) -> dict[str, Any]:
    """Describe a file, whose "kind" is "model" or "overlay". Raises InputError if it is neither."""
    path = (resolve_overlay if _is_hub_overlay(str(file)) else resolve_model)(file, progress)
    version = read_header(path).metadata.get("engraft.version")
    return _model(path) if version is None else _overlay(path, version)


def _is_hub_overlay(name: str) -> bool:
    repository, _, part = name.removeprefix(HUB_PREFIX).partition(":")
    return name.startswith(HUB_PREFIX) and any(f.endswith(".ovl") for f in ([part] if part else list_files(repository)))


def _model(path: Path) -> dict[str, Any]:
    info = read_model_info(path)
    table = info.table
    plain = (
        "name",
        "architecture",
        "quantisation",
        "licence",
        "layers",
        "width",
        "vocabulary",
        "experts",
        "experts_used",
    )
    return {
        "kind": "model",
        **{name: getattr(info, name) for name in plain},
        "chat_template": info.has_chat_template,
        "table": table
        and {
            "rows": table.row_count,
            "row_width": table.row_width,
            "heads": table.heads,
            "longest_ngram": table.longest_ngram,
        },
        "default_method": "graft" if table else "notes",
        "addresses": ["row"] * bool(table) + ["key"],
        "sites": [TABLE_SITE] * bool(table) + [layer_site(layer) for layer in range(info.layers - 1)],
        "bytes": sum(shard.stat().st_size for shard in info.shards),
    }


def _overlay(path: Path, version: int) -> dict[str, Any]:
    overlay = load_overlay(path)
    return {
        "kind": "overlay",
        "format_version": version,
        "model": asdict(overlay.origin) | {"fingerprint": overlay.origin.fingerprint.label},
        "facts": len(overlay.facts),
        "subjects": list(dict.fromkeys(fact.subject for fact in overlay.facts)),
        "sites": [*overlay.key_deltas, *([TABLE_SITE] if overlay.rows else [])],
        "notes": len(overlay.notes),
        "keys": len(overlay.keys),
        "rows": len(overlay.rows),
        "probes": len(overlay.probes),
        "recipe": overlay.recipe,
        "bytes": path.stat().st_size,
    }
