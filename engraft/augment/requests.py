"""A model that writes text for engraft, behind a chat endpoint: the user's own, or a llama-server that we start."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from engraft.errors import InputError
from engraft.formats.conversations import message_records
from engraft.llama.info import read_model_info
from engraft.llama.server import llama_server
from engraft.progress import Progress

KEY_VARIABLE = "ENGRAFT_WRITER_KEY"

_RETRIES = 6
_THINKING_TOKENS = 4096
_SLOTS, _SLOT_TOKENS = 4, 3072


@dataclass(frozen=True)
class Task:
    """What a batch of requests shares. A reply lists, under `key`, at most `count` values of the JSON schema `item`.

    It ends after `limit` tokens. The `shots` are requests with their lists, and come before each request.
    """

    title: str
    system: str
    key: str
    item: Mapping[str, Any]
    count: int
    limit: int
    shots: Sequence[tuple[str, Sequence[Any]]] = ()

    def body(self, text: str) -> dict[str, Any]:
        chat = [("system", self.system)]
        for asked, listed in self.shots:
            chat += [("user", asked), ("assistant", json.dumps({self.key: listed}, ensure_ascii=False))]
        schema = object_schema({self.key: {"type": "array", "items": self.item, "maxItems": self.count}})
        return {
            "messages": message_records([*chat, ("user", text)]),
            "response_format": {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}},
        }


def object_schema(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}


@dataclass(frozen=True)
class Reply:
    """A writer's text, whether the token limit `cut` it off, and the identity of the `model` that gave it."""

    text: str
    cut: bool
    model: str


class Writer:
    """An instruct model that decodes greedily. A GGUF is served only while it has requests to answer.

    `name` is the GGUF's path, or a server's base address, with the model's name after a "#" where it has several.
    """

    def __init__(self, name: Path | str, threads: int | None, progress: Progress) -> None:
        self._name, self._threads, self._progress = name, threads, progress
        self._identity, self._dialect, self._thinking = "", 0, 0
        if isinstance(name, Path):
            if not read_model_info(name).has_chat_template:
                raise InputError(f"{name} has no chat template, so it cannot be the writer. Use an instruct model.")
            self._identity = f"{name.resolve()} {name.stat().st_size} {name.stat().st_mtime_ns}"

    def identity(self) -> str:
        """Return a text that differs wherever the replies may. One short request finds out a server's model."""
        if not self._identity:
            with self._client(1) as client:
                self._identity = self._complete(client, {"messages": message_records([("user", "Say OK.")])}, 16).model
        return self._identity

    def replies(self, requests: Sequence[str], task: Task) -> Iterator[Reply]:
        """Yield a reply to each request, in order. Raises InputError if a server cannot be reached or refuses."""
        # Each slot reads the shots anew, which only pays where it then has several requests.
        slots = min(_SLOTS, 1 + len(requests) // 8) if isinstance(self._name, Path) else 1
        with self._client(slots) as client:
            pool = ThreadPoolExecutor(slots)
            try:
                yield from (pool.map if slots > 1 else map)(
                    lambda request: self._reply(client, request, task), requests
                )
            finally:
                pool.shutdown(wait=False, cancel_futures=True)

    @contextmanager
    def _client(self, slots: int) -> Iterator[Any]:
        if isinstance(self._name, Path):
            flags = ["-np", str(slots), "-c", str(slots * _SLOT_TOKENS), "--reasoning", "off", "--cache-ram", "0"]
            with (
                llama_server(self._name, threads=self._threads, arguments=flags, progress=self._progress) as server,
                _connect(f"{server.url}/v1", server.key, is_ours=True) as client,
            ):
                yield client
            return
        address, key = self._name.partition("#")[0], os.environ.get(KEY_VARIABLE, "").strip()
        address = address.rstrip("/").removesuffix("/chat/completions")
        if not (key.isascii() and key.isprintable()):
            raise InputError(f"{KEY_VARIABLE} holds characters that no key has. Set it again.")
        try:
            parts = urlsplit(address)
            parts.port  # noqa: B018  it raises if the port is no number
        except ValueError as error:
            raise InputError(f"The writer {address} is no address ({error}). Correct it.") from None
        with _connect(address + "/v1" * (not parts.path), key, is_ours=False) as client:
            yield client

    def _reply(self, client: Any, request: str, task: Task) -> Reply:
        reply = self._complete(client, task.body(request), task.limit + self._thinking)
        if reply.cut and not reply.text.strip() and not self._thinking:
            self._thinking = _THINKING_TOKENS  # it thinks although it was asked not to
            return self._reply(client, request, task)
        if reply.cut and not reply.text.strip():
            raise InputError(
                f"The writer {self._name} only thought, and gave no reply. Switch its thinking off, or use another."
            )
        return reply

    def _complete(self, client: Any, body: dict[str, Any], limit: int) -> Reply:
        import openai

        named = self._name.partition("#")[2] if isinstance(self._name, str) else ""
        plain = {"max_tokens": limit, "temperature": 0}
        unthinking = {"extra_body": {"chat_template_kwargs": {"enable_thinking": False}}}
        # llama.cpp's, the plain protocol, and that of OpenAI's reasoning models. A server refuses what it lacks.
        dialects: list[dict[str, Any]] = [plain | unthinking, plain, {"max_completion_tokens": limit}]
        try:
            answer = client.chat.completions.create(model=named, **body, **dialects[self._dialect])
            choice = answer.choices[0]
            text = (choice.message.content or "").rpartition("</think>")[2].partition("<think>")[0]
        except openai.APIStatusError as error:
            if error.status_code in (400, 422) and isinstance(self._name, str) and self._dialect + 1 < len(dialects):
                self._dialect += 1
                return self._complete(client, body, limit)
            hints = {401: f"Set {KEY_VARIABLE} to its key", 429: "Try again later: the replies so far are kept"}
            hint = hints.get(error.status_code, "Check it, and any #model after it")
            said = "".join(filter(str.isprintable, str(error.body or error.message)))[:300]
            raise InputError(f"The writer {self._name} answered {error.status_code} ({said}). {hint}.") from None
        except openai.APIConnectionError as error:
            raise InputError(
                f"Cannot reach the writer {self._name} ({error.__cause__ or error}). Start it, or check that."
            ) from None
        except (ValueError, LookupError, TypeError, AttributeError):
            raise InputError(f"{self._name} gave no chat reply. Use an OpenAI-compatible server.") from None
        model = self._identity if isinstance(self._name, Path) else f"{client.base_url}#{answer.model or named}"
        return Reply(text, choice.finish_reason == "length", model)


def _connect(address: str, key: str, *, is_ours: bool) -> Any:
    """The text and the key go to that address alone: no redirect is followed, and OpenAI's variables are not sent."""
    import openai  # it is slow to import

    unsent: dict[str, Any] = dict.fromkeys(("OpenAI-Organization", "OpenAI-Project"), openai.Omit())
    return openai.OpenAI(
        base_url=address,
        api_key=key or "none",
        default_headers=unsent,
        max_retries=0 if is_ours else _RETRIES,
        timeout=None if is_ours else openai.Timeout(600, connect=15),
        http_client=openai.DefaultHttpxClient(follow_redirects=False, trust_env=not is_ours),
    )
