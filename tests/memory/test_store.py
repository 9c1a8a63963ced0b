import json
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from pathlib import Path

import pytest

import engraft
from engraft.formats.passages import Passage
from engraft.memory.recall import Recall
from engraft.memory.store import Store
from tests import commands

KEPT = Path(__file__).with_name("kept")


def add(store, *texts, **options):
    return engraft.add_memories(store, texts=texts, **{"embedder": "none"} | options)


def texts(store):
    return [item.text for item in engraft.list_memories(store)]


def recalled(store, question):
    with Store(store) as opened:
        return [item.text for item in Recall(opened, None).recall(question).considered]


def test_a_note_is_stored_once_and_its_id_is_never_used_again(tmp_path):
    store = tmp_path / "a b?#%.db"
    assert [item.id for item in add(store, "One.", "Two.", "One.").items] == [1, 2]
    engraft.forget_memories(store, "Two.")
    added = add(store, "One.", "Three.")
    assert ([item.id for item in added.items], added.new, added.total) == ([1, 3], 1, 2)
    assert list(tmp_path.iterdir()) == [store]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("n.txt", b"My cat is Zo\xc3\xa9.\n\n  Rent is 5. \n"),
        ("n.txt", "My cat is Zoe\u0301.\r\nRent is 5.".encode("utf-16")),
        ("n", b"My cat is Zo\xe9.\rRent is 5."),
        ("n.jsonl", b'\xef\xbb\xbf{"text": "My cat is Zo\\u00e9.", "x": 1}\r\n\r\n{"Note": "Rent is 5."}'),
        ("n.json", b'[{"statement": "My cat is Zo\\u00e9."}, {"prompt": "Rent is", "answer": "5."}]'),
    ],
)
def test_files_as_people_save_them_give_the_same_notes(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    engraft.add_memories(tmp_path / "s", tmp_path / name, embedder="none")
    assert texts(tmp_path / "s") == ["My cat is Zoé.", "Rent is 5."]


def test_a_folder_gives_its_notes_with_their_lines_and_a_long_one_is_cut_whole(tmp_path):
    for name, text in {"a.txt": "\nOne.", "b/c.md": "Two. It leans.", ".git/d.txt": "No.", "e.png": "No."}.items():
        (tmp_path / "in" / name).parent.mkdir(exist_ok=True, parents=True)
        (tmp_path / "in" / name).write_text(text)
    items = engraft.add_memories(tmp_path / "s", tmp_path / "in", embedder="none").items
    assert [(item.text, Path(item.source).name) for item in items] == [
        ("One.", "a.txt, line 2"),
        ("Two. It leans.", "c.md, line 1"),
    ]
    long = " ".join(f"w{number}" for number in range(200))
    assert " ".join(item.text for item in add(tmp_path / "s", long).items) == long


def test_a_documents_passages_are_stored_in_their_own_words_under_their_headings(tmp_path):
    (tmp_path / "n.md").write_text("# Ada Lusk\n## Diet\nShe eats no nuts. I do.\n")
    engraft.add_memories(tmp_path / "s", tmp_path / "n.md", embedder="none")
    assert texts(tmp_path / "s") == ["Ada Lusk > Diet\nShe eats no nuts. I do."]


def test_bad_lines_are_all_named_and_nothing_is_added(tmp_path):
    (tmp_path / "n.jsonl").write_text('{"text": "Good."}\n{"txet": "a"}\n{"text": \n')
    result = commands.engraft("memory", "add", tmp_path / "s", tmp_path / "n.jsonl", "--embedder", "none")
    commands.assert_refused(result, "n.jsonl, line 2", "n.jsonl, line 3")
    assert not (tmp_path / "s").exists()


@pytest.mark.parametrize("kind", ["text", "one byte", "another database", "later format"])
def test_a_file_that_is_no_store_is_left_as_it_is(tmp_path, kind):
    path = tmp_path / "s"
    if kind == "later format":
        add(path, "One.")
    if kind in ("text", "one byte"):
        path.write_text("x" if kind == "one byte" else "My notes.\n" * 100)
    else:
        with sqlite3.connect(path) as database:
            database.execute("PRAGMA user_version = 2" if kind == "later format" else "CREATE TABLE t (x)")
    before = path.read_bytes()
    with pytest.raises(engraft.InputError, match="Upgrade" if kind == "later format" else "not a memory store"):
        add(path, "Two.")
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    "text", ['say "hi', "a AND b", "NEAR(x y)", "col:x*", "-x ^y", "'; DROP TABLE items; --", "猫的名字"]
)
def test_quotes_and_operators_are_plain_text(tmp_path, text):
    add(tmp_path / "s", "Something else entirely.", f"Then {text} came.")
    assert recalled(tmp_path / "s", f"{text}?") == [f"Then {text} came."]
    assert [item.id for item in engraft.list_memories(tmp_path / "s", containing=text)] == [2]


def test_a_rare_word_finds_an_old_item_among_thousands_with_the_common_ones(tmp_path):
    add(tmp_path / "s", "The code of my kayak is 7.", *(f"The code of my box {n} is {n}." for n in range(3000)))
    assert recalled(tmp_path / "s", "What is the code of my kayaks?")[0] == "The code of my kayak is 7."


def test_a_forgotten_item_is_gone_from_the_files_bytes(tmp_path, embedder):
    store, secret = tmp_path / "s", "The vault word is qzxjv, says wkpfy."
    add(store, secret, embedder=embedder)
    with Store(store) as opened:
        (vector,) = opened.meanings_after(0, 32)[2]
        for start in range(0, 900, 30):  # many transactions, so that pages split and the index merges
            opened.add(Passage(f"Filler {number}.") for number in range(start, start + 30))
    traces = [b"qzxjv", b"wkpfy", b"vault", vector.tobytes()]
    assert all(trace in store.read_bytes() for trace in traces)
    with pytest.raises(engraft.InputError, match="nothing was forgotten"):
        engraft.forget_memories(store, [1, 5000])
    assert [item.text for item in engraft.forget_memories(store, 1)] == [secret]
    assert [trace for trace in traces if trace in store.read_bytes()] == []
    assert (recalled(store, "qzxjv"), len(texts(store)), list(tmp_path.iterdir())) == ([], 900, [store])


WRITER = """
import itertools, sys, engraft
for number in itertools.islice(itertools.count(), int(sys.argv[3]) or None):
    batch = [f"{sys.argv[2]} {number} {part}" for part in range(40)]
    engraft.add_memories(sys.argv[1], texts=batch, embedder="none")
    print(number, flush=True)
"""


def writer(store, name, batches):
    return subprocess.Popen([sys.executable, "-c", WRITER, store, name, str(batches)], stdout=subprocess.PIPE)


def test_two_writers_at_once_lose_nothing(tmp_path):
    writers = [writer(tmp_path / "s", name, 25) for name in "ab"]
    assert [(len(process.communicate()[0].split()), process.returncode) for process in writers] == [(25, 0)] * 2
    assert len(texts(tmp_path / "s")) == 2 * 25 * 40


def test_a_kill_during_add_loses_nothing_that_was_acknowledged(tmp_path):
    for name, delay in zip("abcd", (0, 0.003, 0.007, 0.02), strict=True):
        with writer(tmp_path / "s", name, 0) as process:
            process.stdout.readline()
            time.sleep(delay)
            process.send_signal(signal.SIGKILL)
            acknowledged = 1 + len(process.stdout.read().split())
        assert sum(text[0] == name for text in texts(tmp_path / "s")) in (40 * acknowledged, 40 * acknowledged + 40)
    with sqlite3.connect(tmp_path / "s") as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        database.execute("INSERT INTO grams (grams) VALUES ('integrity-check')")


def test_the_commands_add_list_and_forget(tmp_path):
    def memory(command, *arguments, **options):
        return commands.engraft("memory", command, tmp_path / "s", *arguments, **options)

    commands.assert_refused(memory("list"), "no store")
    assert "Added 3 items" in memory("add", "-", "--text", "Red.", "--embedder", "none", input="Green.\nBlue.").stdout
    commands.assert_refused(memory("forget"), "--all")
    assert "Forgot 2 items" in memory("forget", "1", "--containing", "RED").stdout
    assert [(item["id"], item["text"]) for item in json.loads(memory("list", "--json").stdout)] == [(2, "Blue.")]


def test_a_store_of_format_1_opens_whole(tmp_path):
    store = Path(shutil.copy(KEPT / "v1.store", tmp_path))
    assert [(item.id, item.text) for item in engraft.list_memories(store)] == [
        (1, "My dentist is Dr. Okafor."),
        (3, "Zoë's lockers are 12 and 14."),
    ]
    assert recalled(store, "zoe locker") == ["Zoë's lockers are 12 and 14."]
    assert add(store, "New.").items[0].id == 4
