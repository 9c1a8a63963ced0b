"""Cuts prompts into tokens as the engine's server does, in the model's own chat template."""

import datetime
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from typing import NoReturn

import jinja2
from jinja2.sandbox import ImmutableSandboxedEnvironment

from engraft.errors import InputError
from engraft.llama.model import Model

# Some templates put the date into the prompt. A fixed one keeps overlays and scores the same from day to day.
_TODAY = datetime.date(2026, 6, 15)


def _mark(number: int) -> str:
    """Stands for a message until the template is rendered, so that users' text is never read as the template's own."""
    return f"\ue000text{number}\ue001"


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


@lru_cache(maxsize=64)
def _render(template: str, roles: tuple[str, ...], bos_token: str, eos_token: str) -> str:
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = lambda value, **options: json.dumps(value, **{"ensure_ascii": False} | options)
    variables = {
        "messages": [{"role": role, "content": _mark(number)} for number, role in enumerate(roles)],
        "add_generation_prompt": roles[-1] == "user",
        "enable_thinking": False,
        "bos_token": bos_token,
        "eos_token": eos_token,
        "raise_exception": _refuse,
        "strftime_now": _TODAY.strftime,
    }
    # {% generation %} only marks a span for transformers' trainers.
    return environment.from_string(re.sub(r"\{%-?\s*(end)?generation\s*-?%\}", "", template)).render(variables)


class Prompter:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._template = model.chat_template
        self._special_texts = model.special_texts
        self.can_chat = self._template is not None
        self._is_plain = lru_cache(16)(lambda text: model.tokenise(text) == model.tokenise(text, special=True))

    def tokens(self, text: str, question: str | None = None, earlier: Sequence[tuple[str, str]] = ()) -> list[int]:
        """Return plain text or, given a question, a chat whose reply starts with `text`.

        Each `earlier` message is a role and its text. A template that refuses a system prompt gets none.
        """
        start = self._model.start_tokens
        if question is None:
            return start + self._model.tokenise(text)
        roles, texts = zip(*earlier, ("user", question), strict=True)
        if roles[0] == "system" and not self._takes_system:
            return self.tokens(text, question, earlier[1:])
        filling = {_mark(number): one for number, one in enumerate((*texts, text))}
        tokens = self._tokenise(self._rendered(*roles) + _mark(len(roles)), filling)
        return tokens if tokens[: len(start)] == start else start + tokens

    @cached_property
    def _takes_system(self) -> bool:
        with suppress(InputError):
            return bool(self._rendered("system", "user"))
        return False

    def end_of_reply(self) -> list[int]:
        """What the template puts after a reply, up to the token that stops generation."""
        tokens = self._model.tokenise(self._rendered("user", "assistant").rpartition(_mark(1))[2], special=True)
        ends = [i for i, token in enumerate(tokens) if self._model.ends_text(token)]
        return tokens[: ends[0] + 1] if ends else self._model.tokenise(self._special_texts["eos_token"], special=True)

    def _rendered(self, *roles: str) -> str:
        if self._template is None:
            raise InputError('This model has no chat template. Use probes with "chat": false, or an instruct model.')
        try:
            return _render(self._template, roles, **self._special_texts)
        except (jinja2.TemplateError, TypeError, ValueError) as error:
            raise InputError(f"The model's chat template fails ({error}). Use a GGUF with a working one.") from error

    def _tokenise(self, frame: str, texts: dict[str, str]) -> list[int]:
        tokenise = self._model.tokenise
        pieces = re.split("(\ue000[a-z0-9]+\ue001)", frame)
        if all(map(self._is_plain, texts.values())):
            return tokenise("".join(texts.get(piece, piece) for piece in pieces), special=True)
        # Someone's text spells a special token. Cutting it apart from the template keeps it plain.
        return [token for piece in pieces for token in tokenise(texts.get(piece, piece), special=piece not in texts)]
