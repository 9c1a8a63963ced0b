"""Describes a model or an overlay, without the engine."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from engraft.files import PathLike
from engraft.model.header import read_header
from engraft.model.info import TABLE_SITE, layer_site, read_model_info
from engraft.obtain import resolve_model
from engraft.overlay.format import load_overlay
from engraft.progress import Progress, silent


def inspect(file: PathLike, *, progress: Progress = silent) -> dict[str, Any]:
    """What `engraft inspect --json` prints. Its "kind" is "model" or "overlay"."""
    path = resolve_model(file, progress)
    version = read_header(path).metadata.get("engraft.version")
    return _model(path) if version is None else _overlay(path, version)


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
            "rows": sum(table.head_sizes),
            "row_width": table.row_width,
            "heads": table.heads,
            "longest_ngram": table.longest_ngram,
        },
        "addresses": ["row", "key"] if table else ["key"],
        "sites": [TABLE_SITE] if table else [layer_site(layer) for layer in range(info.layers - 1)],
        "bytes": info.file_bytes,
    }


def _overlay(path: Path, version: int) -> dict[str, Any]:
    overlay = load_overlay(path)
    return {
        "kind": "overlay",
        "format_version": version,
        "model": asdict(overlay.origin) | {"fingerprint": overlay.origin.fingerprint.label},
        "facts": len(overlay.facts),
        "subjects": list(dict.fromkeys(fact.subject for fact in overlay.facts)),
        "sites": list(dict.fromkeys([*overlay.key_deltas, *([TABLE_SITE] if overlay.rows else [])])),
        "keys": len(overlay.keys),
        "rows": len(overlay.rows),
        "probes": len(overlay.probes),
        "recipe": overlay.recipe,
        "bytes": path.stat().st_size,
    }
