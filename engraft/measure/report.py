"""Scores as files: JSON, and one page of HTML that loads nothing."""

import json
from pathlib import Path
from typing import Any

import jinja2

from engraft.files import replacing

_PAGE = Path(__file__).with_name("report.html")


def save_report(scores: dict[str, Any], overlay: str, folder: Path) -> None:
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    texts = {
        "report.json": json.dumps(scores, indent=1, ensure_ascii=False) + "\n",
        "report.html": environment.from_string(_PAGE.read_text(encoding="utf-8")).render(scores=scores, name=overlay),
    }
    for name, text in texts.items():
        with replacing(folder / name) as temporary:
            temporary.write_text(text, encoding="utf-8", errors="replace")
