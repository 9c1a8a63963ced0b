"""python -m benchmarks.limits [NAME ...]

Reads the largest file below each limit, and files past the limits, each in a process of its own. Prints the time and
the peak memory. Those past a limit run under a cap of 500 MB on the process's data.
"""

import json
import resource
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path

import engraft
import tests.formats.made as made
from benchmarks.peak import peak_megabytes
from engraft.formats.facts import read_contents
from engraft.progress import silent

SENTENCE = "The store room of depot {} holds the spare parts for the ferry."
CAP = 500 << 20


def lines(pattern: str, count: int) -> str:
    return "".join(pattern.replace("#", str(number)) for number in range(count))


def sheet(rows: str) -> bytes:
    with tempfile.TemporaryFile() as file:
        file.write(made.workbook([["x"]]))
        parts = {name: zipfile.ZipFile(file).read(name) for name in zipfile.ZipFile(file).namelist()}
    space = "http://schemas.openxmlformats.org/spreadsheetml/2006/main"
    return made.archive(
        parts | {"xl/worksheets/sheet1.xml": f'<worksheet xmlns="{space}"><sheetData>{rows}</sheetData></worksheet>'}
    )


def row(*cells: str) -> str:
    return "<row>" + "".join(f'<c t="inlineStr"><is><t>{cell}</t></is></c>' for cell in cells) + "</row>"


def files() -> Iterator[tuple[str, Callable[[], str | bytes]]]:
    said, header = SENTENCE.format("#"), "subject,relation,answer\n"
    yield "past-size.docx", lambda: made.word("<w:p/>" * 35_000_000)
    yield "past-elements.docx", lambda: made.word("<w:p/>" * 10_000_000)
    yield "past-size.xlsx", lambda: sheet("<row/>" * 35_000_000)
    yield "past-elements.xlsx", lambda: sheet("<row/>" * 10_000_000)
    yield "past-rows.csv", lambda: header + lines("Depot #,town,Port #\n", 1_000_001)
    yield "past-cells.csv", lambda: "name,a,b,c,d,e\n" + lines("Depot #,x,x,x,x,#\n", 999_999)
    yield (
        "past-records.json",
        lambda: "[" + lines('{"subject":"D#","relation":"r","answer":"a"},', 1_000_001)[:-1] + "]",
    )
    yield "facts.csv", lambda: header + lines(f"Depot #,town,Port # {'x' * 230}\n", 1_000_000)
    yield "table.csv", lambda: "name,town\n" + lines("Depot #,Port #\n", 499_999)
    yield "text.docx", lambda: made.word(lines(f"<w:p>{made.run(said)}</w:p>", 374_000))
    yield "empty.docx", lambda: made.word(f"<w:p>{made.run(said)}</w:p>" + "<w:p/>" * 1_499_000)
    yield (
        "facts.xlsx",
        lambda: sheet(row("subject", "relation", "answer") + lines(row("Depot #", "town", "Port #"), 149_000)),
    )
    yield "text.md", lambda: lines("- Depot #\n", 285_000)
    yield "text.html", lambda: lines("<p>Depot #", 285_000)
    yield (
        "text.pdf",
        lambda: made.pdf(*([SENTENCE.format(f"{page}-{line}") for line in range(45)] for page in range(1000))),
    )


def measure(path: Path) -> None:
    if path.name.startswith("past"):
        resource.setrlimit(resource.RLIMIT_DATA, (CAP, CAP))
    try:
        facts, passages = read_contents(path, silent, tables=False)
        result = f"{len(facts) + len(passages):,} read"
    except engraft.InputError as error:
        result = str(error).replace(str(path), "it")
    print(json.dumps([peak_megabytes(), result]))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--one"]:
        measure(Path(sys.argv[2]))
        sys.exit()
    for name, make in files():
        if not sys.argv[1:] or name in sys.argv[1:]:
            with tempfile.TemporaryDirectory() as scratch:
                (path := Path(scratch) / name).write_bytes(data.encode() if isinstance(data := make(), str) else data)
                del data
                started = time.perf_counter()
                printed = subprocess.check_output([sys.executable, "-m", "benchmarks.limits", "--one", path])
                peak, result = json.loads(printed)
                print(f"{name}: {time.perf_counter() - started:.1f} s, {peak} MB, {result}", flush=True)
