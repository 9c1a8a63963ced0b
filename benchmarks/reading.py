"""How the time of `engraft facts check` grows from 10,000 facts to 100,000, in each format."""

import csv
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import openpyxl


def save(path: Path, count: int) -> Path:
    rows = [["subject", "relation", "answer", "statement"]]
    rows += [[f"Person {n}", "home town", f"Town {n}", f"Person {n} grew up in Town {n}."] for n in range(count)]
    if path.suffix == ".xlsx":
        book = openpyxl.Workbook(write_only=True)
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
        book.save(path)
        return path
    with path.open("w", newline="") as file:
        if path.suffix == ".csv":
            csv.writer(file).writerows(rows)
        else:
            file.writelines(json.dumps(dict(zip(rows[0], row, strict=True))) + "\n" for row in rows[1:])
    return path


def seconds(path: Path) -> float:
    started = time.perf_counter()
    subprocess.run([sys.executable, "-m", "engraft", "facts", "check", path], stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - started


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for suffix in (".jsonl", ".csv", ".xlsx"):
            few, many = (seconds(save(Path(folder) / f"facts{suffix}", count)) for count in (10_000, 100_000))
            print(f"{suffix}: {few:.2f} s and {many:.2f} s, {many / few:.1f} times")
