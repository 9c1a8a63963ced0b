"""Finds the calls of tools in a model's reply: JSON objects, or Qwen's <function=…> tags."""

import json
import re
import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

_TAGGED = re.compile(r"<function=([^>\n]+)>(.*?)</function>", re.DOTALL)
_PARAMETER = re.compile(r"<parameter=([^>\n]+)>\n?(.*?)\n?</parameter>", re.DOTALL)
_OPENING = re.compile(r"(?:<tool_call>|<\|tool_call\|>|<\|python_tag\|>|\[TOOL_CALLS\]|```json|[\[\s])*\Z")

_Found = tuple[int, str, Any]  # where a call starts, its tool's name, and its arguments


def split_calls(reply: str, tools: Sequence[Mapping[str, Any]]) -> tuple[str, list[dict[str, Any]]]:
    """Return the text before the first call, and the calls in OpenAI's shape. Only those of these `tools` count."""
    functions = {tool["function"]["name"]: tool["function"] for tool in tools}
    if not functions or not (found := list(_tagged(reply, functions)) or list(_objects(reply, functions))):
        return reply, []
    calls = [
        {"id": secrets.token_hex(5)[:9], "type": "function", "function": {"name": name, "arguments": json.dumps(given)}}
        for _, name, given in found
    ]
    return _OPENING.sub("", reply[: found[0][0]]), calls


def _objects(reply: str, functions: Mapping[str, Any]) -> Iterator[_Found]:
    end = 0
    while (start := reply.find("{", end)) >= 0:
        end = start + 1
        with suppress(ValueError, RecursionError):
            value, end = json.JSONDecoder().raw_decode(reply, start)
            name, arguments = value.get("name"), value.get("arguments", value.get("parameters", {}))
            if isinstance(name, str) and name in functions and isinstance(arguments, dict):
                yield start, name, arguments


def _tagged(reply: str, functions: Mapping[str, Any]) -> Iterator[_Found]:
    for call in _TAGGED.finditer(reply):
        if function := functions.get(call[1]):
            yield call.start(), call[1], {key: _typed(function, key, text) for key, text in _PARAMETER.findall(call[2])}


def _typed(function: Mapping[str, Any], key: str, text: str) -> Any:
    """A tag holds bare text, so only the tool's schema can tell 12 from "12"."""
    with suppress(LookupError, TypeError, ValueError, RecursionError):
        if function["parameters"]["properties"][key]["type"] != "string":
            return json.loads(text)
    return text
