"""The OpenAI protocol for chat completions: what a request holds, and the JSON of its reply."""

import json
import secrets
import time
from collections.abc import Generator, Sequence
from contextlib import closing, suppress
from dataclasses import asdict, dataclass
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from engraft.api.memory_chat import Memory, Turn
from engraft.errors import InputError
from engraft.runtime.conversation import Sampling
from engraft.server.tool_calls import split_calls
from engraft.server.turns import Pause, Steps

_UNLIMITED = 1 << 31
_HARMLESS = {"model", "user", "metadata", "store", "chat_template_kwargs", "parallel_tool_calls"}

_Limit = Annotated[int | None, Field(ge=-1, le=_UNLIMITED, strict=True)]


class _Part(BaseModel):
    text: str


class _Function(BaseModel):
    name: str
    arguments: str | dict[str, Any] = "{}"


class _Call(BaseModel):
    id: str = ""
    function: _Function

    def plain(self) -> dict[str, Any]:
        """Chat templates take the arguments as an object."""
        arguments = self.function.arguments
        with suppress(ValueError, RecursionError):
            arguments = json.loads(arguments) if isinstance(arguments, str) else arguments
        return {"id": self.id, "type": "function", "function": {"name": self.function.name, "arguments": arguments}}


class _Message(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[_Part] | None = None
    name: str | None = None
    tool_calls: list[_Call] | None = None
    tool_call_id: str | None = None

    def plain(self) -> dict[str, Any]:
        text = self.content if isinstance(self.content, str) else "\n".join(part.text for part in self.content or ())
        others = self.model_dump(include={"name", "tool_call_id"}, exclude_none=True)
        calls = {"tool_calls": [call.plain() for call in self.tool_calls]} if self.tool_calls else {}
        return {"role": self.role.replace("developer", "system"), "content": text, **others, **calls}


class _Signature(BaseModel):
    model_config = ConfigDict(extra="allow")
    name: str


class _Tool(BaseModel):
    type: Literal["function"] = "function"
    function: _Signature


class _StreamOptions(BaseModel):
    include_usage: bool | None = None


class Chat(BaseModel):
    model_config = ConfigDict(extra="allow")
    messages: list[_Message]
    stream: Any = False
    stream_options: _StreamOptions | None = None
    max_tokens: _Limit = None
    max_completion_tokens: _Limit = None
    temperature: float | None = Field(None, ge=0, le=2, strict=True)
    seed: int | None = Field(None, ge=-1, le=1 << 64, strict=True)
    n: int | None = Field(None, ge=1, le=16, strict=True)
    stop: str | Annotated[list[str], Field(max_length=64)] | None = None
    tools: list[_Tool] | None = None
    tool_choice: Any = None


@dataclass
class _Choice:
    """A reply so far. Its text is `sent` up to where a stop sequence could start."""

    text: str = ""
    sent: int = 0
    tokens: int = 0
    finish_reason: str | None = None


def completion(memory: Memory, chat: Chat) -> Steps:
    """Yield the completion as JSON, or each of its chunks if it is streamed, with pauses between."""
    limit = chat.max_tokens if chat.max_completion_tokens is None else chat.max_completion_tokens
    if limit == 0:
        raise InputError('Check "max_tokens": give 1 or more, or -1 for no limit.')
    limit = _UNLIMITED if limit == -1 else limit or Sampling.max_tokens
    messages, streams = [message.plain() for message in chat.messages], chat.stream is True
    tools = [tool.model_dump() for tool in chat.tools or () if chat.tool_choice != "none" and memory.takes_tools]
    stops = [stop for stop in ([chat.stop] if isinstance(chat.stop, str) else chat.stop or ()) if stop]

    def start(index: int) -> Turn:
        seed = None if chat.seed in (None, -1) else (chat.seed or 0) + index
        return memory.stream(messages, max_tokens=limit, temperature=chat.temperature or 0, seed=seed, tools=tools)

    first, choices, tokens = start(0), [], 0
    about = _about(memory, chat, first)

    def chunk(index: int, delta: dict[str, Any], finish_reason: str | None = None) -> str:
        choice = {"index": index, "delta": delta, "finish_reason": finish_reason}
        return json.dumps(about | {"object": "chat.completion.chunk", "choices": [choice]})

    if first.is_generated:
        yield Pause.FOR_A_SLOT
    for index in range(chat.n or 1):
        role = {"role": "assistant"}
        # An instruction is carried out once, however many choices there are.
        if index == 0 or (first.is_generated and chat.temperature):
            own, turn = _Choice(), start(index) if index else first
            with closing(_drawn(turn, stops, own)) as drawn:
                for end in drawn:
                    if streams and not tools and end > own.sent:  # with tools, the text may turn out to be a call
                        yield chunk(index, role | {"content": own.text[own.sent : end]})
                        own.sent, role = end, {}
                    if turn.is_generated:
                        yield Pause.TOKEN
        else:
            own.sent = 0
        text, calls = split_calls(own.text, tools) if first.is_generated else (own.text, [])
        ending, tokens = "tool_calls" if calls else own.finish_reason, tokens + own.tokens
        if streams:
            numbered = {"tool_calls": [{"index": i, **call} for i, call in enumerate(calls)]} if calls else {}
            if role or text[own.sent :]:
                yield chunk(index, role | {"content": text[own.sent :]} | numbered)
            yield chunk(index, {}, ending)
        said = {"content": text or None, "tool_calls": calls} if calls else {"content": text}
        choices.append({"index": index, "message": {"role": "assistant", **said}, "finish_reason": ending})
    usage = {"prompt_tokens": first.prompt_tokens, "completion_tokens": tokens}
    usage["total_tokens"] = first.prompt_tokens + tokens
    if not streams:
        yield json.dumps(about | {"object": "chat.completion", "choices": choices, "usage": usage})
        return
    if chat.stream_options and chat.stream_options.include_usage:
        yield json.dumps(about | {"object": "chat.completion.chunk", "choices": [], "usage": usage})
    yield "[DONE]"


def _drawn(turn: Turn, stops: Sequence[str], choice: _Choice) -> Generator[int]:
    """Draw a turn's tokens into a choice. After each, yield how much of its text is sure to stay."""
    with closing(turn.pieces) as pieces:
        while True:
            try:
                choice.text += next(pieces)
            except StopIteration as end:
                choice.finish_reason = "stop" if end.value else "length"
                return
            choice.tokens, text = choice.tokens + 1, choice.text
            if found := [at for stop in stops if (at := text.find(stop)) >= 0]:
                choice.text, choice.finish_reason = text[: min(found)], "stop"
                return
            starts = range(max(len(text) - max(map(len, stops), default=0), choice.sent), len(text))
            yield next((at for at in starts if any(stop.startswith(text[at:]) for stop in stops)), len(text))


def _about(memory: Memory, chat: Chat, turn: Turn) -> dict[str, Any]:
    """What every chunk repeats. `ignored` names what the request asked for in vain."""
    ignored = [key for key, value in (chat.model_extra or {}).items() if key not in _HARMLESS and value is not None]
    ignored += ["tools"] * bool(chat.tools and not memory.takes_tools)
    ignored += ["tool_choice"] * (chat.tool_choice not in (None, "auto", "none"))
    items = {key: [asdict(item) for item in getattr(turn, key)] for key in ("sources", "stored", "erased")}
    about = {"id": f"chatcmpl-{secrets.token_hex(12)}", "created": int(time.time()), "model": memory.model_name}
    return about | {"basis": turn.basis, **items, "ignored": ignored}
