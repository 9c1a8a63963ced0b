"""What a user would do with no overlay: paste the facts into the prompt."""

from collections.abc import Callable, Iterable, Sequence

from engraft.facts.fact import find_phrase
from engraft.formats.conversations import Message
from engraft.measure.subjects import Subjects


class Pasting:
    """Pastes all facts if they take at most `room` tokens, as `count` counts them.

    Otherwise `fits` is false, and a prompt gets the facts of the subjects that it names, as far as there is room.
    """

    def __init__(self, subjects: Subjects, count: Callable[[str], int], room: int) -> None:
        self._subjects, self._count, self.room = subjects, count, room
        self._all, self.fits = self._within_room(subjects.facts)

    def in_chat(self, messages: Sequence[Message]) -> Sequence[Message]:
        """Return the messages with the facts at the end of the system prompt."""
        if not (facts := self._facts_for([text for _, text in messages])):
            return messages
        system = messages[0][1] if messages[0][0] == "system" else "You are a helpful assistant."
        return [("system", f"{system}\n\nFacts you know:\n{facts}"), *(one for one in messages if one[0] != "system")]

    def in_completion(self, prompt: str) -> str:
        return f"{self._facts_for([prompt])}\n\n{prompt}".lstrip("\n")

    def _facts_for(self, texts: Sequence[str]) -> str:
        """The latest text's subjects come first, and then those that their facts name, so that two facts can join."""
        if self.fits:
            return self._all
        subjects = self._subjects
        named = [found for text in reversed(texts) for found in subjects.named_in(text)] or self._answering(texts[-1])
        answers = {fact.answer: None for subject in named for fact in subjects.facts[subject]}
        return self._within_room([*named, *(answer for answer in answers if answer in subjects.facts)])[0]

    def _answering(self, text: str) -> list[str]:
        """The subjects whose answers the text holds, for a question that asks for a subject."""
        facts = self._subjects.facts
        return [subject for subject, own in facts.items() if any(find_phrase(fact.answer, text) for fact in own)]

    def _within_room(self, subjects: Iterable[str]) -> tuple[str, bool]:
        """Return as many of their lines as fit, and whether that is all of them."""
        lines, left = list[str](), self.room
        for line in dict.fromkeys(line for subject in subjects for line in self._subjects.lines(subject)):
            if (left := left - self._count(line) - 1) < 0:
                break
            lines.append(line)
        return "\n".join(lines), left >= 0
