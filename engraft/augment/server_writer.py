"""A writer behind an OpenAI-compatible server."""

import json
import os
from collections.abc import Iterator, Sequence
from typing import Any

import httpx
import tenacity

from engraft.augment.requests import Reply, Request, Task, without_thinking
from engraft.errors import InputError

KEY_VARIABLE = "ENGRAFT_WRITER_KEY"

_PATIENCE = httpx.Timeout(600, connect=15)  # seconds
_BUSY, _ATTEMPTS, _LONGEST_WAIT = (429, 502, 503, 504), 7, 60
_THINKING_TOKENS = 4096
_LONGEST_RESPONSE = 1 << 20  # bytes


class ServerWriter:
    """Its name is the server's base address, with the model's name after a "#" where the server has several."""

    def __init__(self, name: str) -> None:
        address, _, self._model = name.partition("#")
        address = address.rstrip("/").removesuffix("/chat/completions")
        self._url = address + ("/v1" if address.count("/") == 2 else "") + "/chat/completions"
        self._identity, self._dialect, self._thinking = "", 0, 0

    def identity(self) -> str:
        """Return the address and the model that answers there, which one short request finds out."""
        if not self._identity:
            with self._client() as client:
                self._identity = self._complete(client, Request("Say OK."), Task(1), 16).model
        return self._identity

    def replies(self, requests: Sequence[Request], task: Task) -> Iterator[Reply]:
        with self._client() as client:
            for request in requests:
                reply = self._complete(client, request, task, task.limit + self._thinking)
                if reply.cut and not reply.text.strip() and not self._thinking:
                    self._thinking = _THINKING_TOKENS  # it thinks although it was asked not to
                    reply = self._complete(client, request, task, task.limit + self._thinking)
                if reply.cut and not reply.text.strip():
                    raise InputError(
                        f"The writer at {self._url} thought for {task.limit + self._thinking:,} tokens and gave no "
                        "reply. Switch its thinking off, or use another model."
                    )
                yield reply

    def _client(self) -> httpx.Client:
        """It follows no redirect, so that the facts and the key go to the address that the user named alone."""
        key = os.environ.get(KEY_VARIABLE, "").strip()
        if not (key.isascii() and key.isprintable()):
            raise InputError(f"{KEY_VARIABLE} holds characters that no key has. Set it again.")
        return httpx.Client(headers={"Authorization": f"Bearer {key}"} if key else {}, timeout=_PATIENCE)

    def _complete(self, client: httpx.Client, request: Request, task: Task, limit: int) -> Reply:
        text = f"{request.text}\n\nStart your reply with: {request.start}" if request.start else request.text
        body: dict[str, Any] = {"messages": [{"role": role, "content": said} for role, said in task.messages(text)]}
        body |= {"model": self._model} if self._model else {}
        plain = {"max_tokens": limit, "temperature": 0}
        extras = {"chat_template_kwargs": {"enable_thinking": False}}
        grammar = {"grammar": request.grammar} if request.grammar and not self._thinking else {}
        # llama.cpp's, the plain protocol, and that of OpenAI's reasoning models. A server refuses what it lacks.
        dialects: list[dict[str, Any]] = [plain | extras | grammar, plain, {"max_completion_tokens": limit}]
        for dialect in range(self._dialect, len(dialects)):
            response, content = self._post(client, body | dialects[dialect])
            if response.status_code not in (400, 422):
                self._dialect = dialect
                break
        if not response.is_success:
            raise self._refusal(response, content)
        try:
            answer = json.loads(content)
            choice = answer["choices"][0]
            said = without_thinking(choice["message"].get("content") or "")
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            raise InputError(
                f"{self._url} gave no chat reply ({_error_text(content)}). Use an OpenAI-compatible server."
            ) from None
        return Reply(said, choice.get("finish_reason") == "length", f"{self._url}#{answer.get('model') or self._model}")

    def _post(self, client: httpx.Client, body: dict[str, Any]) -> tuple[httpx.Response, bytes]:
        def once() -> tuple[httpx.Response, bytes]:
            with client.stream("POST", self._url, json=body) as response:
                return response, next(response.iter_bytes(_LONGEST_RESPONSE), b"")

        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_result(lambda result: result[0].status_code in _BUSY),
            wait=_wait,
            stop=tenacity.stop_after_attempt(_ATTEMPTS),
            retry_error_callback=lambda state: state.outcome and state.outcome.result(),
        )
        try:
            return retrying(once)
        except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
            raise InputError(f"Cannot reach the writer at {self._url} ({error}). Start it, or check that.") from error

    def _refusal(self, response: httpx.Response, content: bytes) -> InputError:
        status, cure = response.status_code, "Check it, and any #model after it"
        if status in (401, 403):
            cure = f"Set {KEY_VARIABLE} to its key"
        elif status in _BUSY:
            cure = f"It was asked {_ATTEMPTS} times. Try again later: the replies so far are kept"
        reason = _error_text(content) or response.reason_phrase
        return InputError(f"The writer at {self._url} answered {status} ({reason}). {cure}.")


def _wait(state: tenacity.RetryCallState) -> float:
    """Return the seconds that the server asks for, or else twice as many as the last time."""
    asked = state.outcome.result()[0].headers.get("Retry-After", "") if state.outcome else ""
    return min(int(asked), _LONGEST_WAIT) if asked.isdecimal() else tenacity.wait_exponential_jitter()(state)


def _error_text(content: bytes) -> str:
    """Return what a server says went wrong, as one short line."""
    try:
        said = json.loads(content)
    except (ValueError, RecursionError):
        said = content.decode(errors="replace")
    for key in ("error", "detail", "message"):
        said = said.get(key, said) if isinstance(said, dict) else said
    return "".join(filter(str.isprintable, " ".join(str(said).split())))[:300]
