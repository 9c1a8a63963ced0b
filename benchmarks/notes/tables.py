"""Counts the good replies of each kind, as a Markdown table."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any


def table(columns: Mapping[str, Sequence[Mapping[str, Any]]]) -> str:
    asked = Counter(reply["kind"] for reply in next(iter(columns.values())))
    good = [Counter(reply["kind"] for reply in replies if reply["good"]) for replies in columns.values()]
    rows = [["Kind", "Asked", *columns], ["---"] * (2 + len(columns))]
    rows += [[kind, str(count), *(str(own[kind]) for own in good)] for kind, count in asked.items()]
    rows += [["share of all", str(asked.total()), *(f"{own.total() / asked.total():.2f}" for own in good)]]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)
