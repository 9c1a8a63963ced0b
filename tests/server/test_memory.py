import json
from concurrent.futures import ThreadPoolExecutor

import httpx
import openai
import pytest

import engraft
from tests import commands
from tests.memory.conftest import MODEL

CODE = [{"role": "user", "content": "What is my garage code?"}]
FRIEND = "http://localhost:3000"


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    store = tmp_path_factory.mktemp("served") / "s"
    engraft.add_memories(store, texts=["My cat's name is Pixel.", "My garage code is 7741."], embedder="none")
    options = "--memory", store, "--model", MODEL, "--cors-origins", FRIEND, "-c", 1024, "--alias", "mini"
    with commands.server(*commands.ENGRAFT, "serve", *options) as post:
        post.store = store
        yield post


def create(served, key="k", **options):
    http = openai.DefaultHttpxClient(trust_env=False)
    client = openai.OpenAI(base_url=f"{served.url}/v1", api_key=key, http_client=http, max_retries=0)
    return client.chat.completions.create(**{"model": "any", "messages": CODE, "max_tokens": 6} | options)


def test_a_request_and_its_reply_pass_through_with_the_notes(served):
    reply, chunks = create(served), list(create(served, stream=True, stream_options={"include_usage": True}))
    assert (reply.basis, reply.sources[0]["id"], reply.ignored, reply.model) == ("prompt", 2, [], "mini")
    assert [note["text"] for note in reply.engram_notes] == [item["text"] for item in reply.sources]
    assert "".join(c.choices[0].delta.content or "" for c in chunks[:-1]) == reply.choices[0].message.content
    assert (chunks[0].sources, chunks[-1].usage.prompt_tokens) == (reply.sources, reply.usage.prompt_tokens)

    schema = {"type": "json_schema", "json_schema": {"name": "n", "schema": {"enum": ["left"]}}}
    assert json.loads(create(served, response_format=schema, max_tokens=40).choices[0].message.content) == "left"
    drawn = create(served, n=2, temperature=2, seed=1, logprobs=True).choices
    assert ([one.index for one in drawn], bool(drawn[0].logprobs.content)) == ([0, 1], True)


def test_an_instruction_gets_a_receipt_in_either_form_and_is_carried_out_once(served):
    (chunk,) = create(served, messages=[{"role": "user", "content": "Note: bins on Monday"}], stream=True)
    id = chunk.stored[0]["id"]
    assert (chunk.choices[0].delta.content, chunk.basis) == (f"Stored [{id}] bins on Monday", "instruction")
    twice = create(served, messages=[{"role": "user", "content": [{"type": "text", "text": f"Forget note {id}"}]}], n=2)
    assert [one.message.content for one in twice.choices] == [f"Erased [{id}] bins on Monday"] * 2


def test_a_streamed_reply_from_a_note_is_cut_from_the_chat_once_that_is_forgotten(served):
    engraft.add_memories(served.store, texts="The zebra lives in Quito.")
    asked = {"role": "user", "content": "Where is the zebra?"}
    said = "".join(chunk.choices[0].delta.content or "" for chunk in create(served, messages=[asked], stream=True))
    engraft.forget_memories(served.store, "The zebra lives in Quito.")
    later = create(served, messages=[asked, {"role": "assistant", "content": said}, asked])
    assert later.usage.prompt_tokens == create(served, messages=[asked]).usage.prompt_tokens


def test_bad_requests_and_other_origins_are_refused(served):
    def chat(content, **options):
        return json.dumps({"messages": [{"role": "user", "content": content}], "max_tokens": 1, **options})

    with httpx.Client(base_url=served.url, trust_env=False, timeout=60) as client:
        with client.stream("POST", "/v1/chat/completions", content=chat("Hi", stream=True, max_tokens=-1)) as left:
            assert next(left.iter_lines()).startswith("data: {")
        for body in ("", "[]", "{", "{}", '{"messages": [5]}', chat(5), chat("Hello? " * 5000)):
            refused = client.post("/v1/chat/completions", content=body)
            assert (refused.status_code, bool(refused.json()["error"]["message"])) == (400, True)
        assert client.post("/chat/completions/", content=chat("Hi \ud800")).status_code == 200
        assert client.get("/").headers["Content-Type"].startswith("text/html")
        assert client.get("/v1/models").json()["data"][0]["id"] == "mini"
        assert [client.get(path).status_code for path in ("/slots", "/v1/chat/completions")] == [404, 404]
        assert client.get("/v1/models", headers={"Host": "other.example"}).status_code == 403
        for origin, status in ((FRIEND, 200), ("http://other.example", 403), (served.url, 200)):
            assert (
                client.post("/v1/chat/completions", content=chat("Hi"), headers={"Origin": origin}).status_code
                == status
            )


def test_the_key_guards_the_server_and_the_one_behind_it_has_its_own(served):
    command = *commands.ENGRAFT, "serve", "--memory", served.store, "--model", MODEL, "--api-key", "k", "-np", 1
    with commands.server(*command) as keyed:
        assert create(keyed).sources
        with pytest.raises(openai.AuthenticationError):
            create(keyed, "wrong")
    with engraft.Memory(served.store, MODEL) as memory:
        behind = f"{memory.server.url}/v1/chat/completions"
        assert httpx.post(behind, json={"messages": CODE}, trust_env=False).status_code == 401


def test_20_clients_get_their_own_notes_and_none_is_lost(served):
    def client(number):
        note = f"Locker{number} has the combination {number + 100}."
        create(served, messages=[{"role": "user", "content": f"Note: {note}"}])
        return create(served, messages=[{"role": "user", "content": f"Locker{number}?"}]).sources[0]["text"] == note

    with ThreadPoolExecutor(20) as pool:
        assert list(pool.map(client, range(20))) == [True] * 20
    assert len(engraft.list_memories(served.store, containing="combination")) == 20
