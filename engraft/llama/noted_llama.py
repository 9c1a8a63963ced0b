"""Has llama-cpp-python's `Llama` read notes. Import this only once the engine's library is loaded."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from llama_cpp import Llama

from engraft.llama.context import attach_overlays
from engraft.llama.notes import Notes, OpenNote

_TEMPLATE_TOKENS = 48  # allowed for what a template puts around the messages


class NotedLlama(Llama):
    """A `Llama` whose completions and chats start with the notes that they open."""

    def __init__(self, model: Path, overlays: Sequence[Path], **options: Any) -> None:
        super().__init__(str(model), **options)
        attach_overlays(self.model, self.ctx, overlays)
        self._notes, self._in_chat = Notes(self.model, overlays), False

    def create_completion(self, prompt: str | list[int], *arguments: Any, **options: Any) -> Any:
        text = prompt if isinstance(prompt, str) else self.detokenize(prompt).decode(errors="replace")
        if not self._in_chat and (notes := self._fitting([("user", text)], 0, options.get("max_tokens", 16))):
            before = f"{self._notes.text(notes)}\n\n"
            if isinstance(prompt, str):
                prompt = before + prompt
            else:
                start = int(prompt[0] == self.token_bos())
                prompt = [*prompt[:start], *self.tokenize(before.encode(), add_bos=False), *prompt[start:]]
        return super().create_completion(prompt, *arguments, **options)

    def create_chat_completion(self, messages: Any, *arguments: Any, **options: Any) -> Any:
        messages = [dict(message) for message in messages]
        spare = _TEMPLATE_TOKENS * len(messages) + self._count(str(options.get("tools") or ""))
        notes = self._fitting([(m["role"], _text_of(m)) for m in messages], spare, options.get("max_tokens"))
        users = [i for i, message in enumerate(messages) if message["role"] == "user"]
        for place in users:
            if here := [note for note in notes if place == next((i for i in users if i >= note.message), users[-1])]:
                _prepend(messages[place], f"{self._notes.text(here)}\n\n")
        self._in_chat = True
        try:
            return super().create_chat_completion(messages, *arguments, **options)
        finally:
            self._in_chat = False

    def _fitting(self, messages: Sequence[tuple[str, str]], spare: int, reply: int | None) -> list[OpenNote]:
        """The open notes that leave room for the reply, as in llama-server."""
        if not (notes := self._notes.opened(messages)):
            return []
        room = self.n_ctx() - spare - sum(self._count(text) for _, text in messages) - 4
        room -= reply if reply and 0 < reply <= room else room // 2
        while notes and self._count(self._notes.text(notes)) > room:
            warnings.warn("The context has no room for all the open notes. Give a larger n_ctx.", stacklevel=3)
            notes.pop()
        return notes

    def _count(self, text: str) -> int:
        return len(self.tokenize(text.encode(errors="replace"), add_bos=False))


def _prepend(message: dict[str, Any], text: str) -> None:
    content = message["content"] or ""
    message["content"] = text + content if isinstance(content, str) else [{"type": "text", "text": text}, *content]


def _text_of(message: Mapping[str, Any]) -> str:
    content = message.get("content") or ""
    return content if isinstance(content, str) else "\n".join(part.get("text", "") for part in content)
