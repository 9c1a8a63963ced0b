"""The store: one SQLite file with the items, an index of their n-grams, and their meanings. docs/memory.md has its
format."""

import datetime
import os
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from engraft.errors import InputError
from engraft.files import require_writable
from engraft.formats.passages import Passage
from engraft.memory.words import stems, tidy

VERSION = 1

Gram = tuple[str, ...]

_APPLICATION = int.from_bytes(b"EGft")
_PATIENCE = 120  # seconds to wait for another writer
_SCHEMA = (
    "CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL)",
    "CREATE TABLE items (id INTEGER PRIMARY KEY AUTOINCREMENT, text TEXT NOT NULL UNIQUE, source TEXT, added TEXT)",
    "CREATE VIRTUAL TABLE grams USING fts5(stems, tokenize = 'ascii')",
    "CREATE TABLE meanings (number INTEGER PRIMARY KEY AUTOINCREMENT, item INTEGER NOT NULL UNIQUE, vector BLOB)",
    f"PRAGMA application_id = {_APPLICATION}",
    f"PRAGMA user_version = {VERSION}",
)


@dataclass(frozen=True)
class Item:
    """A stored note, with its `source` file and line if any, and when it was last `added`, in UTC. Ids never recur."""

    id: int
    text: str
    source: str
    added: str


def oldest_first(items: Iterable[Item]) -> list[Item]:
    return sorted(items, key=lambda item: (item.added, item.id))


class Store(AbstractContextManager["Store"]):
    """An open store. Every change is one transaction, which is on disk when its method returns."""

    def __init__(self, path: Path, *, create: bool = False) -> None:
        self.path = path
        if not path.is_file():
            if not create:
                raise InputError(f"There is no store {path}. Check the path, or make one with `engraft memory add`.")
            require_writable(path)
        elif path.stat().st_size == 1:  # SQLite would take that for an empty database
            raise self._foreign()
        with self._explained():
            uri = f"{path.absolute().as_uri()}?mode={'rwc' if create else 'rw'}"
            self._db = sqlite3.connect(uri, _PATIENCE, isolation_level=None, check_same_thread=False, uri=True)
        try:
            self._prepare()
        except BaseException:
            self._db.close()
            raise

    def __exit__(self, *_: object) -> None:
        self._db.close()

    def add(self, notes: Iterable[Passage]) -> tuple[list[Item], int]:
        """Add notes, and return them as items with the number that were new."""
        now, items, new = datetime.datetime.now(datetime.UTC).isoformat(timespec="milliseconds"), {}, 0
        tidied = (Passage(tidy(note.in_context), (), tidy(note.source)) for note in notes)
        indexed = [(note, " ".join(stems(note.text))) for note in tidied]
        with self._writing() as run:
            for note, words in indexed:
                if known := run("SELECT id, source FROM items WHERE text = ?", (note.text,)).fetchone():
                    run("UPDATE items SET added = ? WHERE id = ?", (now, known[0]))
                    items[note.text] = Item(known[0], note.text, known[1], now)
                    continue
                id = run("INSERT INTO items VALUES (NULL, ?, ?, ?)", (note.text, note.source, now)).lastrowid
                run("INSERT INTO grams (rowid, stems) VALUES (?, ?)", (id, words))
                items[note.text], new = Item(id, note.text, note.source, now), new + 1
        return list(items.values()), new

    def forget(self, ids: Sequence[int]) -> None:
        with self._writing() as run:
            for table, column in (("items", "id"), ("grams", "rowid"), ("meanings", "item")):
                self._db.executemany(f"DELETE FROM {table} WHERE {column} = ?", [(id,) for id in ids])
            run("INSERT INTO grams (grams) VALUES ('rebuild')")  # until then the index only marks its words as gone
        self._rows("VACUUM")  # pages that were split or merged can keep old copies of a row

    def items(self, ids: Iterable[int] | None = None) -> list[Item]:
        chosen = "" if ids is None else f"WHERE id IN ({', '.join(str(int(id)) for id in ids)})"
        return [Item(*row) for row in self._rows(f"SELECT id, text, source, added FROM items {chosen} ORDER BY id")]

    def count(self) -> int:
        return int(self._rows("SELECT count(*) FROM items")[0][0])

    def holders(self, gram: Gram, most: int) -> list[int]:
        """The newest items that hold the n-gram. It is quoted, so that no word is read as an operator."""
        phrase = '"' + " ".join(gram).replace('"', '""') + '"'
        found = self._rows("SELECT rowid FROM grams WHERE grams MATCH ? ORDER BY rowid DESC LIMIT ?", phrase, most)
        return [id for (id,) in found]

    def setting(self, name: str, initial: str | None = None) -> str | None:
        """Return a setting. One that has no value yet gets `initial` for good."""
        found = self._rows("SELECT value FROM settings WHERE name = ?", name)
        if found or initial is None:
            return str(found[0][0]) if found else None
        self._rows("INSERT OR IGNORE INTO settings VALUES (?, ?)", name, initial)
        return self.setting(name)

    @property
    def overlay(self) -> Path | None:
        """The overlay that items were moved to. It is kept relative to the store, so that the two can be moved."""
        found = self.setting("overlay")
        return None if found is None else Path(os.path.normpath(self.path.resolve().parent / found))

    @overlay.setter
    def overlay(self, path: Path) -> None:
        relative = os.path.relpath(path.resolve(), self.path.resolve().parent)
        self._rows("INSERT OR REPLACE INTO settings VALUES ('overlay', ?)", relative)

    def without_meaning(self, most: int = -1) -> list[int]:
        """The ids of the items that are not embedded yet, the newest first."""
        query = "SELECT id FROM items WHERE id NOT IN (SELECT item FROM meanings) ORDER BY id DESC LIMIT ?"
        return [id for (id,) in self._rows(query, most)]

    def set_meanings(self, ids: Sequence[int], vectors: np.ndarray) -> None:
        """Store the items' vectors. One that was forgotten meanwhile gets none."""
        with self._writing() as run:
            for id, vector in zip(ids, vectors, strict=True):
                stored = np.round(vector * 127 / max(np.abs(vector).max(), 1e-12)).astype(np.int8).tobytes()
                run("INSERT OR IGNORE INTO meanings SELECT NULL, id, ? FROM items WHERE id = ?", (stored, id))

    def meanings_after(self, number: int, width: int) -> tuple[int, np.ndarray, np.ndarray]:
        """The meanings set since then: the last one's number, their items' ids, and the vectors at any scale."""
        query = "SELECT number, item, vector FROM meanings WHERE number > ? AND length(vector) = ? ORDER BY number"
        rows = self._rows(query, number, width)
        vectors = np.frombuffer(b"".join(row[2] for row in rows), np.int8).reshape(-1, width)
        return rows[-1][0] if rows else number, np.array([row[1] for row in rows], np.int64), vectors

    def ids(self) -> np.ndarray:
        return np.array(self._rows("SELECT id FROM items"), np.int64).reshape(-1)

    @property
    def state(self) -> tuple[int, int]:
        """A value that differs after any change, by any process."""
        return self._rows("PRAGMA data_version")[0][0], self._db.total_changes

    def _prepare(self) -> None:
        self._rows("PRAGMA secure_delete = ON")
        self._rows("PRAGMA synchronous = EXTRA")
        if not self._rows("SELECT 1 FROM sqlite_master") and not self._rows("PRAGMA application_id")[0][0]:
            with self._writing() as run:
                for statement in () if run("SELECT 1 FROM sqlite_master").fetchall() else _SCHEMA:
                    run(statement)
        if self._rows("PRAGMA application_id")[0][0] != _APPLICATION:
            raise self._foreign()
        if (version := self._rows("PRAGMA user_version")[0][0]) != VERSION:
            raise InputError(f"{self.path} is a store of format {version}, from a later engraft. Upgrade engraft.")

    def _rows(self, query: str, *values: object) -> list[Any]:
        with self._explained():
            return self._db.execute(query, values).fetchall()

    @contextmanager
    def _writing(self) -> Iterator[Any]:
        with self._explained(), self._db:
            self._db.execute("BEGIN IMMEDIATE")
            yield self._db.execute

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            name = getattr(error, "sqlite_errorname", "")
            if name == "SQLITE_NOTADB":
                raise self._foreign() from None
            hints = {"BUSY": "Try again when the other program is done", "CORRUPT": "Put back a copy of it"}
            hint = hints.get(name.partition("_")[2].partition("_")[0], "Check its permissions and its disk's space")
            raise InputError(f"Cannot use the store {self.path}: {error}. {hint}.") from error

    def _foreign(self) -> InputError:
        return InputError(f"{self.path} is not a memory store. Name the store first, and the files of notes after it.")
