"""Sentences as tokens, with the places of the subject and the answer among them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from engraft.augment.sentences import Sentence
from engraft.errors import InputError
from engraft.facts.fact import Fact, find_phrase
from engraft.llama.batch import Line, common_length
from engraft.llama.chat import Prompter
from engraft.training.placement import Lookup


@dataclass(frozen=True)
class Mention:
    """The tokens that spell one of a subject's names."""

    name: str
    tokens: range


@dataclass(frozen=True)
class Example:
    """A sentence as tokens. `reply` holds those that the model should give, and `answer` the answer among them.

    One with no reply is a negative example: the model should go on along it as it did.
    """

    fact: Fact
    tokens: tuple[int, ...]
    mentions: tuple[Mention, ...]
    answer: range
    reply: range
    context: str  # examples with the same one start with the same tokens

    @property
    def answer_line(self) -> Line:
        """Just enough of the text to give the logits of each answer token."""
        return Line(self.tokens[: self.answer.stop - 1], tuple(position - 1 for position in self.answer))

    @property
    def reply_line(self) -> Line:
        """The same for each token of the reply."""
        return Line(self.tokens[:-1], tuple(position - 1 for position in self.reply))

    def prompt_entries(self, lookup: Lookup) -> set[int]:
        """The entries that are read before the answer."""
        return set(lookup.reads(self.tokens[: self.answer.start]).entries.tolist())


def encode(fact: Fact, sentence: Sentence, prompter: Prompter) -> Example:
    """Tokenise a sentence whole. A place in it is where the tokens of the text up to there part from those."""
    question, lead = sentence.question, sentence.before + sentence.lead
    text = lead + sentence.answer + sentence.tail

    def tokenise(text: str, question: str | None) -> list[int]:
        return prompter.tokens(text, question, sentence.earlier)

    tokens = tokenise(text, question)

    def span(start: int, end: int) -> range:
        before, through = (tokenise(part, question) for part in (text[:start].rstrip(" "), text[:end]))
        shared = common_length(through, tokens)
        return range(common_length(before, tokens), shared + (shared < len(through)))

    def span_in_question(start: int, end: int) -> range:
        """Locate part of the question. The template goes on after it, so its end is found from the back."""
        assert question is not None
        before = tokenise(text, question[:start].rstrip(" ") + "\x01")
        after = tokenise(text, "\x01" + question[end:])
        return range(common_length(before, tokens), len(tokens) - common_length(after[::-1], tokens[::-1]))

    def mentions(within: str, locate: Callable[[int, int], range]) -> list[Mention]:
        names = dict.fromkeys((fact.subject, *fact.aliases))
        return [Mention(name, locate(*found)) for name in names for found in find_phrase(name, within)]

    found = mentions(lead, span) + (mentions(question, span_in_question) if question else [])
    answer = span(len(lead), len(lead) + len(sentence.answer))
    if question is None and not sentence.before:
        # One token after the answer teaches where it ends; the rest of the sentence is not the fact.
        kept = tuple(tokens[: answer.stop + 1])
        return Example(fact, kept, tuple(found), answer, range(answer.start, len(kept)), "")
    whole, start = (*tokens, *prompter.end_of_reply()), span(len(sentence.before), len(lead)).start
    context = "" if question is None else f"chat {dict(sentence.earlier).get('system')}"
    return Example(fact, whole, tuple(found), answer, range(start, len(whole)), context)


def naming_the_subject(examples: Sequence[Example], lookup: Lookup) -> list[Example]:
    """Keep the examples that read an entry before their answer. Raises InputError if a fact is left with none."""
    kept = [example for example in examples if example.prompt_entries(lookup)]
    if unnamed := {example.fact.id for example in examples} - {example.fact.id for example in kept}:
        ids = ", ".join(sorted(unnamed))
        raise InputError(f'No sentence names the subject before the answer for {ids}. Add a "question".')
    return kept
