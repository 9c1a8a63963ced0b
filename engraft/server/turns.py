"""Shares one thread among many replies, a step of each by turns."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from concurrent.futures import Executor
from enum import Enum


class Pause(Enum):
    """What a reply yields in place of a part, to let others go first."""

    TOKEN = "after a token"
    FOR_A_SLOT = "before the model writes, which takes a context"


Steps = Generator[str | Pause, None, None]


class Turns:
    """At most `slots` replies have the model write at a time. One that needs no slot never waits for one."""

    def __init__(self, worker: Executor, slots: int) -> None:
        self._worker, self._slots = worker, asyncio.Semaphore(slots)

    async def take(self, steps: Steps, has_left: Callable[[], Awaitable[bool]]) -> AsyncGenerator[str]:
        """Yield a reply's parts, until it ends or its client has left."""
        loop, has_slot = asyncio.get_running_loop(), False
        try:
            while (step := await loop.run_in_executor(self._worker, next, steps, None)) is not None:
                if isinstance(step, str):
                    yield step
                elif step is Pause.FOR_A_SLOT:
                    has_slot = has_slot or await self._slots.acquire()
                if isinstance(step, Pause) and await has_left():
                    return
        finally:
            self._worker.submit(steps.close)  # which runs before any step of the reply that gets the slot
            if has_slot:
                self._slots.release()
