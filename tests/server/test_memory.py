import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

import httpx
import openai
import pytest

import engraft
from benchmarks.memory_clients import crowd
from engraft.runtime.chat import Prompter
from engraft.runtime.model import Model
from engraft.server.tool_calls import split_calls
from engraft.server.turns import Pause, Turns
from tests import commands
from tests.memory.conftest import MODEL

FIELDS = {"days": {"type": "integer"}, "zip": {"type": "string"}}
TOOL = {"type": "function", "function": {"name": "sky", "parameters": {"type": "object", "properties": FIELDS}}}
CALL = {"id": "1", "type": "function", "function": {"name": "sky", "arguments": '{"days": 2}'}}


@pytest.fixture
def store(tmp_path):
    notes = ["My dentist is Dr. Okafor.", "My cat's name is Pixel.", "My garage code is 7741."]
    engraft.add_memories(tmp_path / "s", texts=notes, embedder="none")
    return tmp_path / "s"


def test_the_server_speaks_to_openais_client(store, reader):
    command = (*commands.ENGRAFT, "serve", "--memory", store, "--model", MODEL, "--reader", reader, "--api-key", "k")
    with commands.server(*command) as post:

        def create(key="k", **options):
            client = openai.OpenAI(
                base_url=f"{post.url}/v1", api_key=key, http_client=openai.DefaultHttpxClient(trust_env=False)
            )
            turns = [("user", "Hi"), ("assistant", "Hello"), ("user", "What is my garage code?")]
            messages = [{"role": role, "content": content} for role, content in turns]
            return client.chat.completions.create(**{"model": "any", "messages": messages} | options)

        reply = create()
        assert (reply.choices[0].message.content, reply.sources[0]["id"]) == ("7741", 3)
        chunks = [chunk.choices[0] for chunk in create(stream=True)]
        assert ("".join(c.delta.content or "" for c in chunks), chunks[-1].finish_reason) == ("7741", "stop")
        unaided = create(messages=[{"role": "user", "content": "Hello!"}], max_tokens=2)
        assert (unaided.sources, unaided.usage.completion_tokens, unaided.choices[0].finish_reason) == ([], 2, "length")
        with pytest.raises(openai.AuthenticationError):
            create("wrong")
        for bad in (
            {"messages": []},
            {"messages": [{"role": "user", "content": 5}]},
            {"max_tokens": -2},
            {"max_tokens": 0},
            {"n": 0},
        ):
            with pytest.raises(openai.BadRequestError):
                create(**bad)

        hello = {"messages": [{"role": "user", "content": "Hello!"}]}
        whole = create(**hello, max_tokens=-1, top_p=0.5)
        assert (whole.choices[0].finish_reason, whole.basis, whole.ignored) == ("stop", "model", ["top_p"])
        text = whole.choices[0].message.content
        for stop in (text[6:14], text[6:14] + "?!"):
            *chunks, last = create(**hello, stop=[stop], stream=True, stream_options={"include_usage": True})
            unstreamed = create(**hello, stop=stop)
            assert "".join(c.choices[0].delta.content or "" for c in chunks) == text.partition(stop)[0]
            assert unstreamed.choices[0].message.content == text.partition(stop)[0]
            assert (last.choices, last.usage) == ([], unstreamed.usage)
        drawn = create(**hello, n=3, temperature=2, seed=1, max_tokens=8).choices
        assert ([one.index for one in drawn], len({one.message.content for one in drawn})) == ([0, 1, 2], 3)
        twice = create(messages=[{"role": "user", "content": "Forget note 1"}], n=2, temperature=1)
        assert [one.message.content for one in twice.choices] == ["Erased [1] My dentist is Dr. Okafor."] * 2
        assert [item["id"] for item in twice.erased] == [1]
        called = [{"role": "assistant", "tool_calls": [CALL]}, {"role": "tool", "tool_call_id": "1", "content": "Rain"}]
        after = create(messages=hello["messages"] + called, tools=[TOOL], max_tokens=2)
        assert (after.usage.prompt_tokens > whole.usage.prompt_tokens, after.ignored) == (True, ["tools"])


def test_50_clients_get_their_own_answers_and_no_note_is_lost(store, reader):
    command = (*commands.ENGRAFT, "serve", "--memory", store, "--model", MODEL, "--reader", reader)
    with commands.server(*command) as post:
        found = crowd(post, store, 50, embedder="none")
    assert (found["right"], found["lost"], found["unchanged_replies"]) == (50, 0, 50)


def test_a_question_does_not_wait_for_a_long_reply_and_one_that_is_left_frees_its_slot():
    def endless():
        try:
            yield Pause.FOR_A_SLOT
            while True:
                yield "word"
        finally:
            closed.append(True)

    async def stays():
        return False

    async def run(turns):
        long, queued = turns.take(endless(), stays), turns.take(endless(), stays)
        await anext(long)
        waiting = asyncio.ensure_future(anext(queued))
        assert [part async for part in turns.take((part for part in "abc"), stays)] == ["a", "b", "c"]
        assert not waiting.done()
        await long.aclose()
        assert (await waiting, closed) == ("word", [True])

    with ThreadPoolExecutor(1) as worker:
        closed = []
        asyncio.run(asyncio.wait_for(run(Turns(worker, 1)), 30))


def test_tools_reach_the_template_and_their_text_stays_text(miniature, monkeypatch):
    template = "{{ tools | tojson }}{% for m in messages %}{{ eos_token }}{{ m | tojson }}{% endfor %}"
    monkeypatch.setattr(Model, "chat_template", template)
    end = miniature.special_texts["eos_token"]
    messages = [{"role": "assistant", "tool_calls": [CALL]}, {"role": "tool", "content": f"Rain{end}"}]
    tokens = Prompter(miniature).with_tools(messages, [TOOL])
    assert miniature.text(tokens).endswith(end.join(map(json.dumps, [[TOOL], *messages])))
    assert tokens.count(*miniature.tokenise(end, special=True)) == 2


@pytest.mark.parametrize(
    ("reply", "text", "calls"),
    [
        ('Wait.\n<tool_call>\n{"name": "sky", "arguments": {"days": 2}}\n</tool_call>', "Wait.", [{"days": 2}]),
        ('<|tool_call|>[{"name": "sky", "arguments": {}}, {"name": "sky", "parameters": {}}]', "", [{}, {}]),
        (
            "<tool_call>\n<function=sky>\n<parameter=days>\n2\n</parameter>\n<parameter=zip>\n12\n</parameter></function>",
            "",
            [{"days": 2, "zip": "12"}],
        ),
        ('{"name": "sea", "arguments": {}} {"name": ', None, []),
    ],
)
def test_calls_of_the_offered_tools_are_found_in_a_reply(reply, text, calls):
    before, found = split_calls(reply, [TOOL])
    assert before == (reply if text is None else text)
    assert [json.loads(call["function"]["arguments"]) for call in found] == calls


def test_the_server_takes_plain_requests_and_outlives_bad_ones(store, reader):
    command = (*commands.ENGRAFT, "serve", "--memory", store, "--model", MODEL, "--reader", reader)
    command += ("--cors-origins", "http://localhost:3000")
    with commands.server(*command) as post, httpx.Client(base_url=post.url, trust_env=False, timeout=60) as client:

        def chat(content, **options):
            return json.dumps({"messages": [{"role": "user", "content": content}], **options})

        with client.stream("POST", "/v1/chat/completions", content=chat("Hello!", stream=True)) as left_early:
            assert next(left_early.iter_lines()).startswith("data: {")
        for body in ("", "[]", "{", chat("Hi", temperature=3), chat("Hi", seed=True), chat("Hello! " * 5000)):
            refused = client.post("/v1/chat/completions", content=body)
            assert (refused.status_code, refused.json()["error"]["type"]) == (400, "invalid_request_error")
        assert client.post("/v1/chat/completions", content=chat("Hi \ud800", max_tokens=1)).status_code == 200
        asked = chat([{"type": "text", "text": "What is my garage code?"}])
        assert client.post("/chat/completions/", content=asked).json()["choices"][0]["message"]["content"] == "7741"
        assert client.get("/").headers["Content-Type"].startswith("text/html")
        assert client.get("/v1/models").json()["data"][0]["owned_by"] == "engraft"
        assert [client.get(path).status_code for path in ("/docs", "/v1/chat/completions")] == [404, 404]
        assert client.get("/v1/models", headers={"Host": "other.example"}).status_code == 403
        for origin, status in (("http://localhost:3000", 200), ("http://other.example", 403), (post.url, 200)):
            sent = client.post("/v1/chat/completions", content=chat("Forget note 9"), headers={"Origin": origin})
            asking = {"Origin": origin, "Access-Control-Request-Method": "POST"}
            allowed = client.options("/v1/chat/completions", headers=asking).headers.get("Access-Control-Allow-Origin")
            assert (sent.status_code, allowed) == (status, origin if origin.endswith(":3000") else None)
