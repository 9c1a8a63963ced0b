"""Puts the measured figures into the report, between its markers, and draws the routing."""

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
        "Seed 0": ["score 0", "write 0", "neutral 0"],
        "Seed 1": ["score 1", "write 1", "neutral 1"],
        "Seed 0 on Q4_K_M": ["Q4_K_M"],
    },
    "rivals": {
        "Base": ["base 20"],
        "Overlay": ["overlay 20", "write 20"],
        "LoRA": ["LoRA 20"],
        "Retrieval": ["retrieval 20"],
    },
    "routing": {
        "Pinned, then released": ["capacity 24"],
        "Pinned": ["routing pinned"],
        "Free": ["routing free"],
        "Keys, not rows": ["keys"],
    },
    "capacity": {f"{count:,} facts": [f"capacity {count}"] for count in (10, 24, 100, 300, 1000)},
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
    if "capacity 100" in measured:
        report.with_name("routing.svg").write_text(_drawing({"The miniature": measured["capacity 100"]["flips"]}))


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


def _drawing(flips: dict[str, dict[str, float]]) -> str:
    drawn, left = [], 40
    for title, shares in flips.items():
        drawn.append(f'<text x="{left}" y="16" font-weight="bold">{title}</text>')
        for layer, share in shares.items():
            drawn.append(
                f'<rect x="{left}" y="{150 - 120 * share:.0f}" width="16" height="{120 * share:.0f}" fill="#2a7fd4"/>'
            )
            drawn.append(f'<text x="{left + 8}" y="164" text-anchor="middle">{layer}</text>')
            left += 19
        left += 50
    scale = [f'<text x="8" y="{154 - 120 * share:.0f}">{share}</text>' for share in (0, 0.5, 1)]
    caption = '<text x="40" y="184">By layer, the share of tokens from a subject\'s name on whose experts change</text>'
    size = f'width="{left + 30}" height="192"'
    start = f'<svg xmlns="http://www.w3.org/2000/svg" {size} style="font: 11px sans-serif"><rect {size} fill="white"/>'
    return "\n".join([start, *scale, *drawn, caption, "</svg>\n"])
