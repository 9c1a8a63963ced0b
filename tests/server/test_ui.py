"""`engraft ui` in a real browser, on the miniature and on a real chat model."""

import json
import os
import re
import shutil
import signal
import subprocess
import threading
from contextlib import ExitStack, contextmanager

import httpx
import pytest
from playwright.sync_api import expect

from engraft import Fact, add_memories, list_memories, overlay_facts, read_facts, sync
from engraft.api.demo import DEMO_FILES
from engraft.augment.writers import DEFAULT_WRITER
from engraft.files import locked
from engraft.llama.resolve import resolve_model
from engraft.memory.embedder import DEFAULT_EMBEDDER
from engraft.progress import silent
from engraft.server.ui.routes import MAX_FILE_BYTES
from tests.browser import ask, browser, browser_page  # noqa: F401
from tests.commands import ENGRAFT, assert_refused, engraft, free_port
from tests.memory.conftest import bert, embedder  # noqa: F401
from tests.scripted_writer import chat_reply, scripted
from tests.stand_in_hub import Repository

pytestmark = pytest.mark.usefixtures("browser")

MODEL, CHAT_MODEL = DEMO_FILES / "model.gguf", "hf:HuggingFaceTB/SmolLM2-135M-Instruct:Q8_0"
STAFF = """subject,relation,answer,statement
Hugo Marlan,home town,Tromsø,Hugo Marlan grew up in Tromsø.
Hugo Marlan,pet,gecko,Hugo Marlan keeps a gecko.
"""
HANDBOOK = """# Clinic

## Fridge

The fridge code is 4471.

## Parking

Visitors park behind the bakery.
"""
MARKUP = "<img src=x onerror=alert(1)>"


@contextmanager
def ui(folder, port, ending=signal.SIGINT, options=(), model=MODEL, env=None):
    command = [*ENGRAFT, "ui", "--model", str(model), "--port", str(port), "--no-browser", "--threads", "1"]
    with subprocess.Popen([*command, *options], cwd=folder, env=env, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield re.search(rf"http://127.0.0.1:{port}/\w+/", process.stderr.readline())[0]
        finally:
            process.send_signal(ending)
        assert process.stderr.read() == ""  # which ends only when the jobs have ended too


def drop(page, files):
    expect(page.locator("#about")).to_contain_text("out.ovl")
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
        drop(page, {"staff.csv": STAFF})
        expect(page.locator(".status")).to_have_text(["New", "New"])
        press(page, "Write")
        expect(page.get_by_role("progressbar")).to_be_visible()
        page.reload()
        expect(page.locator(".status")).to_have_text(["Written", "Written"])

        turn = ask(page, question)
        assert "Tromsø" in turn.locator(".overlay p").inner_text()
        assert "grew up in" in (base := turn.locator(".base p").inner_text()) and "Tromsø" not in base
        expect(turn.locator(".grounds .said")).to_have_text(["✓ Hugo Marlan grew up in Tromsø.Editstaff.csv"])
        press(page, "Edit Hugo Marlan grew up in Tromsø.")
        page.keyboard.type("Quito\n")
        expect(page.locator(".status")).to_have_text(["Changed", "Written"])
        press(page, "Sync")
        expect(page.locator(".status")).to_have_text(["Written", "Written"])
        press(page, "New chat")
        expect(page.locator(".turn")).to_have_count(0)
        assert "Quito" in ask(page, question).locator(".overlay p").inner_text()
        expect(ask(page, MARKUP)).to_contain_text("Nothing in the overlay was read")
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


def test_a_real_chat_model_answers_from_a_dropped_document_and_shows_the_passage(tmp_path):
    model, question = resolve_model(CHAT_MODEL, silent), "What is the fridge code?"  # downloaded once, into the cache
    with ui(tmp_path, free_port(), model=model) as address, browser_page(address) as page:
        drop(page, {"clinic.md": HANDBOOK})
        expect(page.locator(".answer")).to_have_text(["The fridge code is 4471.", "Visitors park behind the bakery."])
        press(page, "Write")
        expect(page.locator(".status")).to_have_text(["Written"] * 2)

        page.get_by_label("Message", exact=True).fill(question)
        page.get_by_role("button", name="Send").click()
        expect(stop := page.get_by_role("button", name="Stop")).to_be_visible()
        stop.dispatch_event("click", {"detail": 2, "cancelable": True})  # the second half of a slow double click
        expect((turn := page.locator(".turn")).locator(".overlay p")).to_contain_text("4471")
        expect(turn.locator(".base p")).not_to_be_empty()  # so the reply ran to its end
        page.request.post(f"{page.url}api/cancel")  # the base model's guess is long
        expect(ground := turn.locator(".grounds li", has_text="The fridge code is 4471.")).to_contain_text(
            "clinic.md, line 5"
        )

        ground.get_by_role("button").click()
        page.get_by_label("Text", exact=True).fill("Clinic > Fridge\nThe fridge code is 9035.")
        press(page, "Save")
        press(page, "Sync")
        expect(page.locator(".status")).to_have_text(["Written"] * 2)
        press(page, "New chat")
        expect(page.locator(".turn")).to_have_count(0)
        page.get_by_label("Message", exact=True).fill(question)
        press(page, "Send")
        expect(page.locator(".overlay p")).to_contain_text("9035")


def test_files_dropped_together_during_a_write_all_get_their_turn_and_another_commands_change_stays(tmp_path):
    erased, added = Fact("a", "Ida Belval", "harp", "instrument"), Fact("b", "Otto Ranski", "judge", "job")
    sync([erased], overlay := tmp_path / "out.ovl", MODEL, method="notes")
    files = {"blank.csv": "", "terse.txt": "Wifi pw tern-44. VPN port 1194. Ops ext 52.", "clinic.md": HANDBOOK}
    with ui(tmp_path, free_port()) as address, browser_page(address) as page:
        drop(page, {"staff.csv": STAFF})
        expect(page.locator(".status")).to_have_text(["New", "New", "Written"])
        with locked(overlay):  # as another command does, so the write waits
            press(page, "Sync")
            expect(page.get_by_role("progressbar")).to_be_visible()
            drop(page, files)
            expect(page.locator(".file")).to_have_text([f"{name}: Waiting for its turn." for name in files])
            page.reload()
            sync([added], overlay)
        expect(page.locator(".file.done")).to_have_text(["terse.txt: Found 1 passage.", "clinic.md: Found 2 passages."])
        expect(page.locator(".file.error")).to_contain_text("blank.csv is empty")
        assert "/blank.csv" not in page.locator("#notices").inner_text()
        expect(page.locator(".written .answer")).to_have_text(["Tromsø", "gecko", "judge"])
        expect(page.locator(".new .answer").first).to_have_text(files["terse.txt"])
    assert {fact.answer for fact in overlay_facts(overlay)} == {"Tromsø", "gecko", "judge"}


def test_a_sentence_gives_no_twins_and_a_correction_outlives_files_and_restarts(tmp_path):
    offered = [
        ("Who runs the Amber Room?", "Amber Room", "Edda Rook"),
        ("Who is in charge of the Amber Room?", "Amber Room", "Edda Rook"),
        ("What does Edda Rook run?", "Edda Rook", "Amber Room"),
    ]
    facts = [dict(zip(("question", "subject", "answer"), row, strict=True)) for row in offered]
    port, rooms = free_port(), {"rooms.md": "The Amber Room is run by Edda Rook.\n"}
    with scripted(chat_reply(json.dumps({"facts": facts}))) as (writer, _), ExitStack() as running:
        options = ("--writer", f"{writer}/v1#scripted")
        with browser_page(running.enter_context(ui(tmp_path, port, options=options))) as page:
            drop(page, rooms)
            expect(page.locator(".answer")).to_have_text(["Edda Rook"])
            press(page, "Edit Amber Room, Who runs the Amber Room?")
            page.keyboard.type("Bo Linde\n")
            expect(page.locator(".answer")).to_have_text(["Bo Linde"])
            press(page, "Edit Amber Room, Who runs the Amber Room?")
            page.keyboard.type("Cy Holm")
            running.close()
            page.evaluate("sessionStorage.clear()")  # as in the tab that a restart opens
            page.goto(running.enter_context(ui(tmp_path, port, options=options)))
            expect(page.get_by_label("Answer", exact=True)).to_have_value("Cy Holm")
            page.keyboard.press("Escape")
            drop(page, rooms)
            expect(page.locator(".file.warning")).to_contain_text("Your correction stays")
            expect(page.locator(".answer")).to_have_text(["Bo Linde"])

            press(page, "Edit Amber Room, Who runs the Amber Room?")
            id = json.loads(page.request.get(f"{page.url}api/facts.jsonl").text())["id"]
            assert page.request.post(f"{page.url}api/facts/remove", data={"id": id}).ok  # as from another tab
            press(page, "Save")
            expect(page.locator("#editor-error")).to_contain_text("no longer in the list")
            page.keyboard.press("Escape")
            expect(page.locator(".fact")).to_have_count(0)


@pytest.fixture
def repositories():
    """The stand-in hub starts empty."""
    return {}


def offer(repositories, name, file):
    """Puts a default model on the stand-in hub. Its download stops half way until the returned event is set."""
    repository, _, quantisation = name.removeprefix("hf:").partition(":")
    repositories[repository] = Repository(
        {f"m-{quantisation or 'F16'}.gguf": file.read_bytes()}, held=threading.Event()
    )
    return repositories[repository].held


def test_the_first_download_of_the_writer_shows_its_progress_and_a_failure_is_explained(tmp_path, hub, repositories):
    del hub["ENGRAFT_WRITER"]
    with ui(tmp_path, free_port(), env=hub) as address, browser_page(address) as page:
        drop(page, {"clinic.md": HANDBOOK})
        expect(failure := page.locator(".file.error")).to_contain_text("The default writer could not be downloaded")
        assert "The hub has no model" in failure.inner_text() and "(" not in failure.inner_text()
        held = offer(repositories, DEFAULT_WRITER, MODEL)
        drop(page, {"clinic.md": HANDBOOK})
        expect(page.locator("#summary")).to_contain_text("Downloading HuggingFaceTB/")
        expect(page.locator("#left")).to_contain_text("of 4 MB")
        held.set()
        expect(page.locator("#summary")).to_contain_text("Finding facts")


def test_the_first_download_of_the_embedder_shows_its_progress_and_a_failure_is_explained(
    tmp_path,
    hub,
    repositories,
    embedder,  # noqa: F811
):
    options, port = ("--memory", "notes.db"), free_port()
    with ui(tmp_path, port, options=options, env=hub) as address, browser_page(address) as page:
        ask(page, "Remember that my vet is Bo.")
        expect(page.locator("#notices")).to_contain_text("matched by their words alone")
    held = offer(repositories, DEFAULT_EMBEDDER, embedder)
    with ui(tmp_path, port, options=options, env=hub) as address, browser_page(address) as page:
        press(page, "Close")
        page.get_by_label("Message", exact=True).fill("Who is my vet?")
        press(page, "Send")
        expect(page.locator("#summary")).to_contain_text("Downloading")
        held.set()
        expect(page.get_by_label("Sources")).to_contain_text("vet is Bo.")
        expect(page.locator("#notices")).to_be_hidden()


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
    assert [item.text for item in list_memories(store)] == ["My vet is Bo.", f"my gate code is {MARKUP}."]


def test_mistakes_a_cancel_and_a_kill_lose_nothing(tmp_path):
    port = free_port()
    with ui(tmp_path, port, signal.SIGKILL) as address, browser_page(address) as page:
        drop(page, {"staff.csv": STAFF})
        expect(page.locator(".fact")).to_have_count(2)
        press(page, "Add a fact")
        for text, key in (("Hugo Marlan", "Tab"), ("pet", "Tab"), ("crab", "Enter")):
            page.keyboard.type(text)
            page.keyboard.press(key)
        expect(page.locator("#editor-error")).to_contain_text("already has “Hugo Marlan, pet: gecko”")
        page.get_by_label("Relation").fill(MARKUP)
        page.reload()
        press(page, "Save")
        expect(page.locator(".cue")).to_have_text(["home town", "pet", MARKUP])
        press(page, "Remove Hugo Marlan, pet")
        expect(page.locator(".fact")).to_have_count(2)
        press(page, "Undo")
        expect(page.locator(".fact")).to_have_count(3)

        press(page, "Write")
        press(page, "Cancel")
        expect(page.locator("#notices")).to_contain_text("The write was stopped")
        press(page, "Write")
        expect(page.get_by_role("progressbar")).to_be_visible()
    assert not (tmp_path / "out.ovl").exists()

    with ui(tmp_path, port, options=["--browser"], env=os.environ | {"BROWSER": "true"}) as address:
        (tmp_path / "facts.jsonl").write_bytes(httpx.get(f"{address}api/facts.jsonl", trust_env=False).content)
        (opener,) = tmp_path.glob(".*/open.html")
        assert address in opener.read_text() and opener.stat().st_mode & 0o077 == 0
    kept = [(fact.answer, fact.source) for fact in read_facts(tmp_path / "facts.jsonl")]
    assert kept == [("Tromsø", "staff.csv"), ("gecko", "staff.csv"), ("crab", None)]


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


def test_a_request_without_the_printed_token_is_refused(running):
    _, client = running
    for path in ("/", "/api/facts.jsonl", "/api/events", f"/{'0' * 32}/api/facts.jsonl", "/é/"):
        assert "Open the whole address" in client.get(client.base_url.join(path)).json()["error"]
    assert client.post(client.base_url.join("/api/write")).status_code == 403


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
