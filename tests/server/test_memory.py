import json
from concurrent.futures import ThreadPoolExecutor

import httpx
import openai
import pytest

import engraft
from tests import commands
from tests.memory.conftest import MODEL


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
        for bad in ({"messages": []}, {"messages": [{"role": "user", "content": 5}]}, {"max_tokens": -1}):
            with pytest.raises(openai.BadRequestError):
                create(**bad)
        with ThreadPoolExecutor(4) as pool:
            assert {reply.choices[0].message.content for reply in pool.map(create, "kkkk")} == {"7741"}


def test_the_server_takes_plain_requests_and_outlives_bad_ones(store, reader):
    command = (*commands.ENGRAFT, "serve", "--memory", store, "--model", MODEL, "--reader", reader)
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
