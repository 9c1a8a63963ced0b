"""Facts files that engraft makes."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from engraft.errors import InputError
from engraft.files import replacing, require_writable


def require_new_facts_file(path: Path, force: bool) -> None:
    require_writable(path)
    if path.suffix.lower() != ".jsonl":
        raise InputError(f"The facts are saved as JSON lines. Give {path} a name that ends in .jsonl.")
    if path.exists() and not force:
        raise InputError(f"{path} exists. Choose another name, or replace it with --force.")


def save_records(records: Sequence[Mapping[str, object]], path: Path) -> None:
    lines = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)
    with replacing(path) as temporary:
        temporary.write_text(lines, encoding="utf-8", errors="replace")
