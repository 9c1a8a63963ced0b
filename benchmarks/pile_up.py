"""Plots how the first cases fare as edits pile up, as SVG, from the folders that `benchmarks.editing --keep` left."""

import argparse
import html
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

WIDTH, HEIGHT, LOWEST = 320, 240, 0.5
COLOURS = {"efficacy": "#2a7fd4", "generalization": "#d9730d", "generalization_exact": "#777"}


def panel(title: str, batches: list[dict[str, Any]]) -> Iterator[str]:
    def x(batch: dict[str, Any]) -> float:
        return round(40 + 250 * batch["facts"] / batches[-1]["facts"], 1)

    def y(share: float) -> float:
        return round(180 - 150 * (max(share, LOWEST) - LOWEST) / (1 - LOWEST), 1)

    yield f'<text x="165" y="16" font-weight="bold">{html.escape(title)}</text><text x="165" y="212">edits</text>'
    for tenth in range(round(10 * LOWEST), 11):
        yield f'<path d="M40 {y(tenth / 10)}H290" stroke="#ddd"/>'
        yield f'<text x="24" y="{y(tenth / 10) + 4}">{tenth / 10}</text>'
    yield from (f'<text x="{x(batch)}" y="196">{batch["facts"]}</text>' for batch in batches)
    for number, (measure, colour) in enumerate(COLOURS.items()):
        points = " ".join(f"{x(batch)},{y(batch['first_cases'][measure])}" for batch in batches)
        yield f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="{4 - number}"/>'
        yield f'<text x="{(55, 135, 250)[number]}" y="232" fill="{colour}">{measure}</text>'


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+", help="each one's name is its title")
    folders = parser.parse_args().folders
    size = f'width="{WIDTH * len(folders)}" height="{HEIGHT}"'
    print(f'<svg xmlns="http://www.w3.org/2000/svg" {size} style="font: 11px sans-serif" text-anchor="middle">')
    print(f'<rect {size} fill="white"/>')
    for place, folder in enumerate(folders):
        drawn = panel(folder.name, json.loads((folder / "batches.json").read_text()))
        print(f'<g transform="translate({place * WIDTH})">', *drawn, "</g>", sep="\n")
    print("</svg>")
