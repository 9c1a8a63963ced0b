"""Puts the measured figures into the report, between its markers."""

import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from benchmarks.quail.parts import Figures, Parts

_ROWS = {
    "Exact completions": "{completions:.2f}",
    "Exact chat replies": "{chat:.2f}",
    "Both answers of two": "{two_facts:.2f}",
    "Chat replies that stop": "{stops:.2f}",
    "Subject spelt right, of replies that repeat it": "{spelt_right[0]} of {spelt_right[1]}",
    "Near misses that get the answer": "{leakage:.3f}",
    "KL on WikiText": "{wikitext_kl:.6f}",
    "Its windows that name a subject": "{windows[0]} of {windows[1]}",
    "KL on the built-in neutral text": "{neutral_kl:.4f}",
    "KL after a subject's name": "{subject_kl:.2f}",
    "Seconds to write": "{seconds:,.0f}",
    "Passes a fact": "{passes_a_fact:,.0f}",
    "Peak memory of the write, MB": "{megabytes:,}",
    "Bytes a fact": "{bytes_a_fact:,.0f}",
    "Prompt tokens in chat": "{prompt_tokens:.0f}",
    "Seconds a chat reply": "{seconds_a_reply:.2f}",
}
_TABLES: dict[str, dict[str, Sequence[str]]] = {
    "hundred": {
        "Base": ["base 100"],
        "Quick": ["score quick", "write quick"],
        "Normal": ["score 0", "write 0", "neutral 0"],
        "Thorough": ["score thorough", "write thorough"],
        "Normal, seed 1": ["score 1", "write 1", "neutral 1"],
        "Normal, on Q4_K_M": ["Q4_K_M"],
    },
    "rivals": {
        "Base": ["base 20"],
        "Overlay": ["overlay 20", "write 20"],
        "LoRA": ["LoRA 20"],
        "Retrieval": ["retrieval 20"],
    },
}


def fill_report(parts: Parts, report: Path) -> None:
    """Save the figures beside the report, and fill each table of which anything was measured."""

    def table(found: re.Match[str]) -> str:
        if not any(parts.result(source) for sources in _TABLES[found[2]].values() for source in sources):
            return found[0]
        return "\n".join([found[1], *_table(parts, found[2]), found[3]])

    text = re.sub(r"(<!-- table: (\w+) -->).*?(<!-- end -->)", table, report.read_text(), flags=re.DOTALL)
    report.write_text(text)
    measured = {name: figures for name in parts.table() if (figures := parts.result(name))}
    report.with_suffix(".json").write_text(json.dumps(measured, indent=1) + "\n")


def _table(parts: Parts, name: str) -> Iterable[str]:
    columns = {
        title: {key: value for source in sources for key, value in (parts.result(source) or {}).items()}
        for title, sources in _TABLES[name].items()
    }
    measured = {title: figures for title, figures in columns.items() if figures}
    yield from (f"| | {' | '.join(measured)} |", "|---" * (len(measured) + 1) + "|")
    for label, form in _ROWS.items():
        cells = [_cell(form, figures) for figures in measured.values()]
        if any(cells) and (name == "rivals" or label not in list(_ROWS)[-2:]):
            yield f"| {label} | {' | '.join(cells)} |"
    if missing := [title for title in columns if title not in measured]:
        yield f"\nNot measured: {'; '.join(missing)}."


def _cell(form: str, figures: Figures) -> str:
    try:
        return form.format(**figures)
    except (KeyError, TypeError):
        return ""
