"""The model's replies with the overlay and without it, in a chat whose history is kept elsewhere."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from engraft.api.chat import load_llama
from engraft.errors import InputError
from engraft.runtime.context import attach_overlays, default_threads
from engraft.runtime.library import library
from engraft.server.ui.state import Turn

_CONTEXT, _REPLY = 4096, 256  # tokens


class Replier:
    """One model, loaded on first use, that replies greedily and without thinking aloud."""

    def __init__(self, overlay: Path, model: Path, threads: int | None) -> None:
        self._overlay, self._model, self._threads = overlay, model, threads or default_threads()
        self._llama: Any = None

    def replies(self, earlier: Sequence[Turn], turn: Turn) -> Iterator[Turn]:
        """Yield the turn each time that a reply grows, the overlay's first. Each side has its own history.

        Raises InputError if the model cannot chat or the chat is too long.
        """
        llama = self._llama = self._llama or self._load()
        for side, overlays in (("overlay", [self._overlay]), ("base", [])):
            attach_overlays(llama.model, llama.ctx, overlays)
            llama.reset()
            messages = [
                {"role": role, "content": text}
                for past in earlier
                if getattr(past, side)
                for role, text in (("user", past.question), ("assistant", getattr(past, side)))
            ]
            messages.append({"role": "user", "content": turn.question})
            try:
                for chunk in llama.create_chat_completion(messages, temperature=0, max_tokens=_REPLY, stream=True):
                    (choice,) = chunk["choices"]
                    piece = " …" if choice["finish_reason"] == "length" else choice["delta"].get("content") or ""
                    turn = replace(turn, **{side: getattr(turn, side) + piece})
                    yield turn
            except ValueError as error:
                raise InputError(f"The chat cannot go on ({error}). Start a new one.") from None

    def unload(self) -> None:
        if self._llama:
            self._llama.close()
            self._llama = None

    def _load(self) -> Any:
        threads = self._threads
        llama = load_llama(self._overlay, self._model, n_ctx=_CONTEXT, n_threads=threads, n_threads_batch=threads)
        if not (template := llama.metadata.get("tokenizer.chat_template")):
            llama.close()
            raise InputError(f"{self._model} has no chat template. Use an instruct model.")
        end, start = (
            llama.detokenize([token], special=True).decode(errors="replace") if token >= 0 else ""
            for token in (llama.token_eos(), llama.token_bos())
        )
        formats = library().bindings.llama_chat_format
        formatter = formats.Jinja2ChatFormatter("{% set enable_thinking = false %}" + template, end, start)
        llama.chat_handler = formatter.to_chat_handler()
        return llama
