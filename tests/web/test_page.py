import pytest
from playwright.sync_api import expect

from engraft import add_memories
from engraft.api.demo import DEMO_FILES
from engraft.web.page import page_arguments
from tests.browser import ask, browser, browser_page  # noqa: F401
from tests.commands import ENGRAFT, server

pytestmark = pytest.mark.usefixtures("browser")


def test_the_address_of_engraft_serve_gives_a_chat_even_behind_an_api_key(demo):
    result = next(r for r in demo.evaluation.results if r.probe.chat and r.overlay.exact and not r.base.exact)
    question, (answer,) = result.probe.prompt, result.probe.answers
    command = (*ENGRAFT, "serve", "--overlay", demo.written.path, "--api-key", "sesame")
    with server(*command) as post, browser_page(post.url) as page:
        expect(page.get_by_label("API key")).to_be_visible()
        expect(ask(page, "<b>Hello</b>")).to_contain_text("<b>Hello</b>This server needs its API key")
        page.get_by_label("API key").fill("sesame")
        page.keyboard.press("Tab")
        page.get_by_label("Compare with the base model").check()
        turn = ask(page, question)
        assert answer in turn.locator(".overlay p").inner_text()
        assert (base := turn.locator(".base p").inner_text()) and answer not in base
        page.reload()
        expect(page.locator(".overlay p")).to_contain_text(answer)


def test_a_memorys_reply_shows_its_source(tmp_path):
    add_memories(tmp_path / "s", texts=["My garage code is 7741."], embedder="none")
    command = (*ENGRAFT, "serve", "--memory", tmp_path / "s", "--model", DEMO_FILES / "model.gguf")
    with server(*command) as post, browser_page(post.url) as page:
        turn = ask(page, "What is my garage code?")
        expect(turn.locator(".sources li")).to_have_text(["[1] My garage code is 7741."])


def test_a_page_of_the_users_own_is_left_in_place(monkeypatch):
    assert page_arguments(["--path", "site"]) == []
    monkeypatch.setenv("LLAMA_ARG_STATIC_PATH", "site")
    assert page_arguments([]) == []
