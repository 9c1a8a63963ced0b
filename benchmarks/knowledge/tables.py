"""Puts the saved figures, and replies drawn at random, into the report between its markers."""

import html
import json
import random
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from benchmarks.knowledge.scores import OVERLAY, SETS, Figures
from engraft.files import replacing
from engraft.formats.conversations import KINDS, read_conversations

_DRAWN = 20
_COLUMNS = {
    "everyday": ("Everyday questions", "{:.2f}"),
    "completions": ("Completions", "{:.2f}"),
    "two-fact": ("Two facts", "{:.2f}"),
    "unwritten_answered": ("Unwritten, but answered", "{:.2f}"),
    "subject_kl": ("KL after a subject", "{:.2f}"),
    "fluency": ("Fluency", "{:.2f}"),
    "bytes_a_fact": ("Bytes a fact", "{:,.0f}"),
}
_PARTS = {"test": "The test set", "replies": "Replies"}


def save_rows(result: Figures, path: Path) -> None:
    """Save a run's rows, keeping those of earlier runs that it did not measure."""
    earlier = json.loads(path.read_text(encoding="utf-8"))["rows"] if path.exists() else {}
    path.parent.mkdir(exist_ok=True)
    _save(path, json.dumps(result | {"rows": earlier | result["rows"]}, ensure_ascii=False) + "\n")


def fill_report(reports: Path) -> None:
    """Fill `<!-- table: NAME -->` up to `<!-- end -->` for test and replies, the smallest model first."""
    saved = [json.loads(path.read_text(encoding="utf-8")) for path in (reports / "data").glob("knowledge-test-*.json")]
    saved.sort(key=lambda result: result["model_bytes"])
    parts = {"test": tables(saved), "replies": _replies([result for result in saved if OVERLAY in result["rows"]])}
    page = reports / "knowledge.md"
    text = page.read_text(encoding="utf-8") if page.exists() else "# Knowledge in conversation\n"
    for name, part in parts.items():
        marker = f"<!-- table: {name} -->"
        if marker not in text:
            text += f"\n## {_PARTS[name]}\n\n{marker}\n<!-- end -->\n"
        before, _, rest = text.partition(marker)
        text = f"{before}{marker}\n{part}\n{rest[rest.index('<!-- end -->') :]}"
    _save(page, text)


def tables(results: Sequence[Figures]) -> str:
    """Return two Markdown tables: the ten kinds, and the other figures."""
    rows = [(result["model"], name, row) for result in results for name, row in result["rows"].items()]
    if not rows:
        return "Not measured."
    kinds = _table(
        ["Model", "", *KINDS, "Mean"],
        (
            [model, name, *(f"{row['behaviour'][kind]:.2f}" for kind in KINDS), f"**{row['mean']:.2f}**"]
            for model, name, row in rows
        ),
    )
    columns = {key: column for key, column in _COLUMNS.items() if any(key in row for *_, row in rows)}
    others = _table(
        ["Model", "", *(title for title, _ in columns.values())],
        (
            [model, name, *(form.format(row[key]) if key in row else "" for key, (_, form) in columns.items())]
            for model, name, row in rows
        ),
    )
    return f"{kinds}\n\n{others}"


def _replies(results: Sequence[Figures]) -> str:
    if not results:
        return "Not measured."
    conversations = read_conversations(SETS / "test" / "conversations.jsonl")
    judged = list(zip(conversations, results[0]["rows"][OVERLAY]["replies"]["conversations"], strict=True))
    rows = (
        [
            conversation.kind,
            "<br>".join(f"*{role}:* {_literal(said)}" for role, said in conversation.messages),
            _literal(text),
            "good" if good else "bad",
        ]
        for conversation, (good, text) in random.Random(0).sample(judged, _DRAWN)
    )
    caption = (
        f"{results[0]['model']} with the overlay: {_DRAWN} of {len(judged)} test conversations, drawn with seed 0."
    )
    return f"{caption}\n\n{_table(['Kind', 'Messages', 'Reply', 'Verdict'], rows)}"


def _table(titles: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (titles, ["---"] * len(titles), *rows))


def _literal(text: str) -> str:
    """The text as a table's cell, in which nothing of it is markup."""
    return "<br>".join(re.sub(r"[\\`*_\[\]|~$]", r"\\\g<0>", html.escape(text, quote=False)).splitlines())


def _save(path: Path, text: str) -> None:
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8")
