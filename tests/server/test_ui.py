"""`engraft ui` on the miniature, in a real browser."""

import json
import shutil
import signal
import subprocess
from contextlib import contextmanager

import httpx
import pytest
from playwright.sync_api import expect

from engraft import add_memories, list_memories, overlay_facts, read_facts
from engraft.api.demo import DEMO_FILES
from engraft.server.ui.routes import MAX_FILE_BYTES
from tests.browser import ask, browser_page
from tests.commands import ENGRAFT, assert_refused, engraft, free_port

MODEL = DEMO_FILES / "model.gguf"
STAFF = """subject,relation,answer,statement
Hugo Marlan,home town,Tromsø,Hugo Marlan grew up in Tromsø.
Hugo Marlan,pet,gecko,Hugo Marlan keeps a gecko.
"""
HANDBOOK = "# Staff\n\n| Name | Home town | Pet |\n|---|---|---|\n| Hugo Marlan | Tromsø | gecko |\n"
MARKUP = "<img src=x onerror=alert(1)>"


@contextmanager
def ui(folder, port, ending=signal.SIGINT, options=()):
    command = [*ENGRAFT, "ui", "--model", str(MODEL), "--port", str(port), "--no-browser", "--threads", "1"]
    with subprocess.Popen([*command, *options], cwd=folder, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert f"http://127.0.0.1:{port}" in process.stderr.readline()
            yield f"http://127.0.0.1:{port}"
        finally:
            process.send_signal(ending)
        assert process.stderr.read() == ""  # which ends only when the jobs have ended too


def drop(page, files):
    transfer = page.evaluate_handle(
        """files => {
            const transfer = new DataTransfer();
            for (const [name, text] of Object.entries(files)) transfer.items.add(new File([text], name));
            return transfer;
        }""",
        files,
    )
    page.dispatch_event("#facts-panel", "drop", {"dataTransfer": transfer})


def press(page, name):
    expect(button := page.get_by_role("button", name=name, exact=True)).to_be_enabled()
    button.press("Enter")


def test_a_dropped_file_leads_to_a_right_answer_which_is_corrected_and_outlives_a_restart(tmp_path):
    port, question = free_port(), "Where did Hugo Marlan grow up?"
    with ui(tmp_path, port) as address, browser_page(address) as page:
        expect(page.locator("#about")).to_contain_text("out.ovl")
        drop(page, {"staff.csv": STAFF})
        expect(page.locator(".status")).to_have_text(["New", "New"])
        press(page, "Write")
        expect(page.get_by_role("progressbar")).to_be_visible()
        page.reload()
        expect(page.locator(".status")).to_have_text(["Written", "Written"])

        turn = ask(page, question)
        assert "Tromsø" in turn.locator(".overlay p").inner_text()
        assert "grew up in" in (base := turn.locator(".base p").inner_text()) and "Tromsø" not in base
        press(page, "✓ home town: Tromsø")
        page.keyboard.type("Quito\n")
        expect(page.locator(".status")).to_have_text(["Changed", "Written"])
        press(page, "Sync")
        expect(page.locator(".status")).to_have_text(["Written", "Written"])
        press(page, "New chat")
        expect(page.locator(".turn")).to_have_count(0)
        assert "Quito" in ask(page, question).locator(".overlay p").inner_text()
        expect(ask(page, MARKUP)).to_contain_text("touched no fact")
        press(page, "Remove Hugo Marlan, pet")
        expect(page.locator(".status")).to_have_text(["Written", "Removed"])
        before = page.locator(".fact, .turn").all_inner_texts()
        assert MARKUP in before[-1]
    assert [fact.answer for fact in overlay_facts(tmp_path / "out.ovl")] == ["Quito", "gecko"]

    with ui(tmp_path, port) as address, browser_page(address) as page:
        expect(page.locator(".turn")).to_have_count(2)
        assert page.locator(".fact, .turn").all_inner_texts() == before
        page.set_viewport_size({"width": 320, "height": 600})
        for panel, control in (("Chat", "#send"), ("Facts", "#write")):
            press(page, panel)
            expect(page.locator(control)).to_be_in_viewport(ratio=1)
            assert page.evaluate("[...document.querySelectorAll('html, .scroller')].every(e => e.scrollWidth <= 320)")


def test_the_chat_takes_notes_before_any_write_and_answers_from_them_beside_a_later_overlay(tmp_path, demo):
    add_memories(store := tmp_path / "notes.db", texts="My vet is Bo.", embedder="none")
    with ui(tmp_path, free_port(), options=("--memory", store)) as address, browser_page(address) as page:
        expect(page.locator("#about")).to_contain_text("notes.db")
        expect(ask(page, f"Remember that my gate code is {MARKUP}.").locator(".overlay p")).to_contain_text("Stored")
        expect(ask(page, "What is my gate code?").get_by_label("Sources")).to_contain_text(MARKUP)
        press(page, "New chat")
        shutil.copyfile(demo.written.path, tmp_path / "new").replace(tmp_path / "out.ovl")
        expect(page.locator(".status")).to_have_count(20)
        expect(ask(page, "What does Rhea Wickfendel compete in?").locator(".overlay p")).to_contain_text("rowing")
    assert [item.text for item in list_memories(store)] == ["My vet is Bo.", f"My gate code is {MARKUP}."]


def test_mistakes_a_cancel_and_a_kill_lose_nothing(tmp_path):
    port = free_port()
    with ui(tmp_path, port, signal.SIGKILL) as address, browser_page(address) as page:
        expect(page.locator("#about")).to_contain_text("out.ovl")
        drop(page, {"blank.csv": "", "handbook.md": HANDBOOK})
        expect(page.locator("#notice.error p")).to_contain_text("blank.csv")
        assert "/blank.csv" not in page.locator("#notice").inner_text()
        press(page, "Close")
        expect(page.locator(".passage")).to_have_text(["Hugo Marlan | Tromsø | gecko"] * 2)

        press(page, "Add a fact")
        for text, key in (("Hugo Marlan", "Tab"), ("pet", "Tab"), ("crab", "Enter")):
            page.keyboard.type(text)
            page.keyboard.press(key)
        expect(page.locator("#editor-error")).to_contain_text("already has “Hugo Marlan, pet: gecko”")
        page.get_by_label("Relation").fill(MARKUP)
        page.reload()
        press(page, "Save")
        expect(page.locator(".cue")).to_have_text([MARKUP, "home town", "pet"])
        press(page, "Remove Hugo Marlan, pet")
        expect(page.locator(".fact")).to_have_count(2)
        press(page, "Undo")
        expect(page.locator(".fact")).to_have_count(3)

        press(page, "Write")
        press(page, "Cancel")
        expect(page.locator("#notice")).to_contain_text("The write was stopped")
        press(page, "Write")
        expect(page.get_by_role("progressbar")).to_be_visible()
    assert not (tmp_path / "out.ovl").exists()

    with ui(tmp_path, port) as address:
        (tmp_path / "facts.jsonl").write_bytes(httpx.get(f"{address}/api/facts.jsonl", trust_env=False).content)
    kept = [(fact.answer, fact.source) for fact in read_facts(tmp_path / "facts.jsonl")]
    assert kept == [("crab", None), ("Tromsø", "handbook.md, line 5"), ("gecko", "handbook.md, line 5")]


@pytest.fixture(scope="module")
def running(demo, tmp_path_factory):
    """The page on a copy of the demo's overlay: its folder, and a client."""
    shutil.copy(demo.written.path, folder := tmp_path_factory.mktemp("ui"))
    with ui(folder, free_port()) as address, httpx.Client(base_url=address, trust_env=False, timeout=60) as client:
        yield folder, client


def shown(client, until=lambda state: True):
    state = {}
    with client.stream("GET", "/api/events") as events:
        for line in events.iter_lines():
            if line.startswith("data: ") and until(state := state | json.loads(line.removeprefix("data: "))):
                return state


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "notes.example"},
        {"Host": "localhost.notes.example"},
        {"Origin": "http://notes.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "same-site"},
    ],
    ids=str,
)
def test_other_hosts_and_origins_are_refused(running, headers):
    _, client = running
    for method, route in (("GET", "/api/facts.jsonl"), ("POST", "/api/dismiss")):
        assert client.request(method, route).status_code == 200
        assert client.request(method, route, headers=headers).status_code == 403


def test_a_bad_request_is_told_why(running):
    _, client = running
    assert "default-src 'none'" in client.get("/").headers["Content-Security-Policy"]
    for route, options, reason in [
        ("files?name=../a.csv", {"content": STAFF}, "not a file's name"),
        ("files?name=a.csv", {"content": bytes(MAX_FILE_BYTES + 1)}, "64 MiB"),
        ("facts/save", {"json": {"subject": "Ida Belval", "answer": "harp"}}, "othing says what the answer answers"),
        ("facts/remove", {"json": {"id": "none"}}, "no longer in the list"),
        ("chat/ask", {"json": {}}, "malformed"),
    ]:
        assert reason in client.post(f"/api/{route}", **options).json()["error"]


def test_an_overlay_that_exists_is_shown_and_followed_when_another_command_changes_it(running, corrected):
    folder, client = running
    assert [fact["status"] for fact in shown(client)["facts"]] == ["written"] * 20
    ((old, new),) = corrected.changes.changed
    shutil.copyfile(corrected.path, folder / "new").replace(folder / "out.ovl")
    state = shown(client, lambda state: (old.id, new.answer) in [(f["id"], f["answer"]) for f in state["facts"]])
    assert [fact["status"] for fact in state["facts"]] == ["written"] * 20


def test_an_overlay_or_a_port_in_use_is_refused(running):
    folder, client = running
    assert_refused(engraft("ui", "--model", MODEL, "--port", 0, cwd=folder), "Another `engraft ui` has out.ovl open")
    taken = ("--port", client.base_url.port, "--overlay", "other.ovl")
    assert_refused(engraft("ui", "--model", MODEL, *taken, cwd=folder), "Choose another --port")
