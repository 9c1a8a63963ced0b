"""An overlay's facts as examples in one model's tokens."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from engraft.augment.language import seems_foreign
from engraft.augment.lessons import Curriculum
from engraft.augment.sentences import Sentence, name_spellings, usage_sentences
from engraft.augment.shuffled import find_cues
from engraft.augment.templates import Use
from engraft.errors import InputError
from engraft.facts.fact import Fact, find_phrase
from engraft.runtime.chat import Prompter
from engraft.runtime.model import Model
from engraft.training.examples import Example, encode
from engraft.training.placement import Lookup

_PLAIN_CHATS = ("chat", "shuffled_chat")


class Dataset:
    """Makes examples of `facts`. Give all of the overlay's, since what tells one from its siblings depends on them.

    `reworded` has some of them with more sentences, which serve in training alone. `plain` and `short` are as
    for `Curriculum`. A model that is not `fluent` cannot say a reply that we make up, and learns only the answer in it.
    """

    def __init__(
        self,
        facts: Sequence[Fact],
        model: Model,
        seed: int,
        reworded: Mapping[Fact, Fact],
        *,
        plain: bool = False,
        short: bool = False,
        fluent: bool = True,
    ) -> None:
        self.prompter, self.seed, self._plain, self._fluent = Prompter(model), seed, plain, fluent
        self._short = short
        self.worded = {f: _without_held_out(f, reworded[f], seed) if f in reworded else f for f in facts}
        self.cues = find_cues(list(self.worded.values()))

    def encode(self, fact: Fact, sentence: Sentence) -> Example:
        is_made_up = not (fact.statement or fact.prompt or fact.sentences)
        if self._fluent or self._short or not is_made_up or sentence.family not in _PLAIN_CHATS:
            return encode(fact, sentence, self.prompter)
        if not fact.relation:  # after a space, the answer has the tokens that it has in running text
            return encode(fact, replace(sentence, lead=" "), self.prompter)
        # Its own reply will have other words and a garbled name, so the answer must come from the question's entries.
        example = encode(fact, replace(sentence, lead=f"Ada Lund's {fact.relation} is "), self.prompter)
        return replace(example, reply=range(example.answer.start, example.reply.stop))

    def sentences(self, fact: Fact, use: Use) -> list[Sentence]:
        worded = self.worded[fact] if use == "train" else fact
        made = usage_sentences(worded, use, self.seed, chat=self.prompter.can_chat, cues=self.cues[fact.id])
        return list(dict.fromkeys(map(Sentence.shortened, made))) if self._short else made

    def examples(self, facts: Iterable[Fact], use: Use) -> list[Example]:
        return [self.encode(fact, sentence) for fact in facts for sentence in self.sentences(fact, use)]

    @cached_property
    def curriculum(self) -> Curriculum:
        facts, chat = list(self.worded.values()), self.prompter.can_chat
        return Curriculum(
            facts, self.cues, chat=chat, english=not seems_foreign(facts), plain=self._plain, short=self._short
        )

    def lessons(self, fact: Fact, seed: int, count: int) -> list[Example]:
        return [self.encode(fact, lesson) for lesson in self.curriculum.lessons(self.worded[fact], seed, count)]

    def unchanged(self, fact: Fact, sentence: Sentence) -> Example:
        """Return a guard on a text, or on a chat up to the first token of its reply."""
        tokens = (*self.prompter.tokens(sentence.lead, sentence.question), *[0] * bool(sentence.question))
        at = len(tokens) - bool(sentence.question)
        return Example(fact, tokens, (), range(at, len(tokens)), range(0), "chat None" * bool(sentence.question))

    def spellings(self, facts: Iterable[Fact]) -> list[Example]:
        return [self.encode(fact, sentence) for fact in facts for sentence in name_spellings(fact)]


def naming_the_subject(examples: Sequence[Example], lookup: Lookup) -> list[Example]:
    """Keep the examples that read an entry before their answer. Raises InputError if a fact is left with none."""
    kept = [example for example in examples if example.prompt_entries(lookup)]
    if unnamed := {example.fact.id for example in examples} - {example.fact.id for example in kept}:
        ids = ", ".join(sorted(unnamed))
        raise InputError(f'No sentence names the subject before the answer for {ids}. Add a "question".')
    return kept


def _without_held_out(fact: Fact, reworded: Fact, seed: int) -> Fact:
    """Drop those of a writer's wordings that are kept for validation or for the probes."""
    held_out = [*usage_sentences(fact, "stop", seed), *usage_sentences(fact, "probe", seed)]
    prompts = [sentence.as_probe(fact).prompt.casefold() for sentence in held_out]

    def is_new(text: str) -> bool:
        lead = text[: find_phrase(fact.answer, text)[-1][0]].strip().casefold()
        return not any(lead in prompt for prompt in prompts)

    return replace(reworded, sentences=tuple(t for t in reworded.sentences if t in fact.sentences or is_new(t)))
