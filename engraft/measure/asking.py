"""Asks llama-server probes and conversations, several at a time, and judges its greedy replies."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, TypeVar

from engraft.facts.fact import Probe, word_gap
from engraft.formats.conversations import Conversation, Message, message_records
from engraft.llama.batch import common_length
from engraft.llama.server import Server
from engraft.measure.judge import Verdict, is_exact, judge_reply, siblings_in
from engraft.measure.pasting import Pasting
from engraft.measure.subjects import Subjects
from engraft.progress import Progress, Update, silent

Asked = TypeVar("Asked")
Judged = TypeVar("Judged")

REPLY_TOKENS, LONG_REPLY_TOKENS = 64, 96
AT_ONCE = 4  # requests; give the server as many slots
NO_OVERLAY: Mapping[str, Any] = {"engram_overlays": []}

_LONG_KINDS = ("task", "use", "prose", "infer", "join")
_GREEDY = {"temperature": 0, "chat_template_kwargs": {"enable_thinking": False}}


@dataclass(frozen=True)
class Reply:
    """The reply to a probe.

    `first_token` says whether the answer's first token ranked first, and is None where no place is fixed for it.
    `siblings` are the ids of the subject's other facts whose answers a failed reply gave.
    """

    text: str
    exact: bool
    stopped: bool
    first_token: bool | None
    siblings: tuple[str, ...] = ()


@dataclass(frozen=True)
class Column:
    """One way of asking a server, which gives one column of a score.

    `subjects` hold the facts that replies are judged against. `options` are added to every request, and `pasting`
    puts facts into its prompt.
    """

    server: Server
    subjects: Subjects
    options: Mapping[str, Any] = field(default_factory=dict)
    pasting: Pasting | None = None
    title: str = "Asking"
    progress: Progress = silent

    def probes(self, probes: Sequence[Probe]) -> list[Reply]:
        return self._each(self._probe, probes, "probes")

    def conversations(self, conversations: Sequence[Conversation]) -> list[Verdict]:
        return self._each(self._conversation, conversations, "conversations")

    def _each(self, ask: Callable[[Asked], Judged], asked: Sequence[Asked], what: str) -> list[Judged]:
        pool, judged = ThreadPoolExecutor(AT_ONCE), []
        try:
            for one in pool.map(ask, asked):
                judged.append(one)
                self.progress(Update(f"{self.title}: {what}", len(judged), len(asked)))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)  # after Ctrl-C or an error, the rest are not asked
        return judged

    def _conversation(self, conversation: Conversation) -> Verdict:
        limit = LONG_REPLY_TOKENS if conversation.kind in _LONG_KINDS else REPLY_TOKENS
        return judge_reply(conversation, self._chat(conversation.messages, limit)[0], self.subjects)

    def _probe(self, probe: Probe) -> Reply:
        text, stopped, first = self._chat([("user", probe.prompt)], REPLY_TOKENS) if probe.chat else self._go_on(probe)
        exact = is_exact(probe, text, self.subjects)
        return Reply(text, exact, stopped, first, () if exact else siblings_in(probe, text, self.subjects))

    def _chat(self, messages: Sequence[Message], limit: int) -> tuple[str, bool, None]:
        shown = self.pasting.in_chat(messages) if self.pasting else messages
        body = {"messages": message_records(shown), "max_tokens": limit, **_GREEDY, **self.options}
        (choice,) = self.server.post("/v1/chat/completions", body)["choices"]
        return choice["message"]["content"] or "", choice["finish_reason"] != "length", None

    def _go_on(self, probe: Probe) -> tuple[str, bool, bool | None]:
        """Complete the prompt, with room for a single answer and for what shows that its last word has ended."""
        limit, wanted = REPLY_TOKENS, None
        if len(probe.answers) == 1:
            texts = probe.prompt, probe.prompt + word_gap(probe.prompt) + probe.answers[0]
            before, whole = (tokenise(self.server, text) for text in texts)
            start = min(common_length(before, whole), len(whole) - 1)
            limit, wanted = len(whole) - start + 4, whole[start]
        prompt = self.pasting.in_completion(probe.prompt) if self.pasting else probe.prompt
        body = {"prompt": prompt, "n_predict": limit, "return_tokens": True, **_GREEDY, **self.options}
        reply = self.server.post("/completion", body)
        first = None if wanted is None else reply["tokens"][:1] == [wanted]
        return reply["content"], reply["stop_type"] != "limit", first


def tokenise(server: Server, text: str) -> list[int]:
    return list(server.post("/tokenize", {"content": text, "parse_special": False})["tokens"])


def three_columns(
    server: Server,
    subjects: Subjects,
    pasting: Pasting | None,
    options: Mapping[str, Any] | None = None,
    progress: Progress = silent,
) -> dict[str, Column]:
    """Return the columns `base`, `overlay` and, with `pasting`, `prompt`, for a server that holds the overlay."""
    on, off = {**(options or {})}, {**(options or {}), **NO_OVERLAY}
    columns = {
        "base": Column(server, subjects, off, None, "Asking the base model", progress),
        "overlay": Column(server, subjects, on, None, "Asking with the overlay", progress),
    }
    if pasting:
        columns["prompt"] = Column(server, subjects, off, pasting, "Asking with the facts in the prompt", progress)
    return columns
