"""Has the model write replies, several of which may be under way at once."""

from collections.abc import Generator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from engraft.memory.written import InForce
from engraft.runtime.context import Context
from engraft.runtime.conversation import Conversation, Sampling
from engraft.runtime.model import Model


@dataclass
class _Slot:
    context: Context
    conversation: Conversation
    overlays: InForce | None = None


class Speaker:
    """Each reply has a context to itself, so no other can change it. Contexts close with the stack."""

    def __init__(self, model: Model, cells: int, threads: int | None, stack: ExitStack) -> None:
        self._model, self._cells, self._threads, self._stack = model, cells, threads, stack
        self._free: list[_Slot] = []

    def reply(self, prompt: Sequence[int], sampling: Sampling, overlays: InForce) -> Generator[str, None, bool]:
        """As `Conversation.reply`. The context is free for the next reply once this one ends or is closed."""
        if not self._free:
            context = self._stack.enter_context(Context(self._model, cells=self._cells, threads=self._threads))
            self._free.append(_Slot(context, Conversation(context)))
        slot = self._free.pop()
        try:
            if slot.overlays is not overlays:
                slot.context.set_overlays(overlays.paths)
                slot.conversation, slot.overlays = Conversation(slot.context), overlays
            return (yield from slot.conversation.reply(prompt, sampling))
        finally:
            self._free.append(slot)
