"""What rows are trained on: the gates' prompts with their replies, and texts that must stay as they are."""

import random
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from engraft.augment.bank import relations, wordings
from engraft.augment.matching import match_relations
from engraft.augment.prompts import Intent, Prompt, Speaker, both_questions, fact_prompts
from engraft.augment.sentences import Family, Sentence, cut_at_answer, usage_sentences
from engraft.augment.shuffled import Cues
from engraft.augment.statements import bare, capitalised, closed, in_a_sentence, lowered, reply
from engraft.augment.templates import MENTIONS
from engraft.facts.fact import Fact, find_phrase, word_gap

# Each family's share of a fact's lessons.
SHARES: dict[Family, float] = {
    "statement": 18,
    "paraphrase": 12,
    "question": 4,
    "cloze": 1,
    "shuffled": 22,
    "chat": 24,
    "shuffled_chat": 4,
    "several": 7,
    "follow_up": 3,
    "check": 3,
    "reverse": 2,
}
_SHORT_CHATS = 0.4  # times the share of chats, whose short replies are learnt sooner than completions
_FAMILIES: dict[Intent, Family] = {Intent.ASK: "chat", Intent.CHECK: "check", Intent.REVERSE: "reverse"}


class Curriculum:
    """Draws lessons for facts with their `cues`, by their ids.

    The built-in conversations are for `english` ones. `plain` lessons are the templates' sentences alone.
    With `short`, a chat's reply is its answers and no more.
    """

    def __init__(
        self,
        facts: Sequence[Fact],
        cues: Mapping[str, Cues],
        *,
        chat: bool,
        english: bool,
        plain: bool,
        short: bool = False,
    ) -> None:
        self._cues, self._chat, self._english, self._plain = cues, chat, english, plain
        self._short = short
        self._siblings, self._common = defaultdict[str, list[Fact]](list), defaultdict[str, list[str]](list)
        for fact in facts:
            self._siblings[fact.subject.casefold()].append(fact)
        for siblings in self._siblings.values() if english and not plain else ():
            for label, match in match_relations(siblings).items():
                if match.sure and len(match.ids) == 1:
                    self._common[match.ids[0]].append(label)
        names = [name.split() for name in (*wordings()["people"], *(bare(fact.subject) for fact in facts))]
        self._words = {end: sorted({name[end] for name in names if name[end][0].isupper()}) for end in (0, -1)}

    def lessons(self, fact: Fact, seed: int, count: int) -> list[Sentence]:
        """Draw that many, of the families that the fact's shape offers. Another seed gives other wordings."""
        rng, found = random.Random(f"{seed} {fact.subject} {fact.answer}"), defaultdict(list)
        for sentence in dict.fromkeys(self._all(fact, seed)):
            found[sentence.family].append(sentence)
        shares = [
            SHARES[own[0].family] * (_SHORT_CHATS if self._short and own[0].question else 1) for own in found.values()
        ]
        families = rng.choices(list(found), shares, k=count)
        cycles = {family: rng.sample(own, len(own)) * count for family, own in found.items()}
        return [cycles[family].pop() for family in families]

    def near_miss(self, fact: Fact, sentence: Sentence, rng: random.Random) -> Sentence | None:
        """Return the sentence about a stranger, who shares all but the first or the last word of the subject's name."""
        name, end = bare(fact.subject), rng.choice((0, 0, -1))
        words = name.split()
        words[end] = rng.choice(self._words[end])
        stranger = " ".join(words)

        def renamed(text: str) -> str:
            for start, stop in reversed(find_phrase(name, text)):
                text = text[:start] + stranger + text[stop:]
            return text

        made = replace(
            sentence,
            lead=renamed(sentence.lead),
            question=sentence.question and renamed(sentence.question),
            earlier=tuple((role, renamed(text)) for role, text in sentence.earlier),
        )
        whole = " ".join((*(text for _, text in made.earlier), made.question or "", made.lead))
        is_known = any(f"{article}{stranger}".casefold() in self._siblings for article in ("", "the "))
        return None if is_known or any(find_phrase(own, whole) for own in (name, *fact.aliases)) else made

    def aside(self, fact: Fact, rng: random.Random) -> Sentence:
        """Return a text or a chat that names the subject and asks for none of its facts."""
        said, name = wordings(), in_a_sentence(fact.subject)
        if self._plain or not (self._chat and self._english) or rng.random() < 0.6:
            return Sentence("cloze", rng.choice(MENTIONS).format(subject=name), "", "")
        asked = rng.choice(said[rng.choice(("tasks", "asides"))]).format(s=name, q=rng.choice(said["general"]))
        return Sentence("chat", "", "", "", capitalised(asked))

    def _all(self, fact: Fact, seed: int) -> Iterator[Sentence]:
        templated = usage_sentences(fact, "train", seed, chat=self._chat, cues=self._cues[fact.id])
        yield from map(Sentence.shortened, templated) if self._short else templated
        if self._plain:
            return
        for prompt in self._prompts(fact, seed):
            if not prompt.messages:
                family: Family = "statement" if prompt.given or prompt.relation else "paraphrase"
                yield Sentence(family, prompt.text + word_gap(prompt.text), fact.answer)
            elif told := self._told(fact, prompt, "Yes" if prompt.intent == Intent.CHECK else ""):
                yield told
        if self._chat and self._english:
            yield from self._conversations(fact, seed)

    def _prompts(self, fact: Fact, seed: int) -> Iterator[Prompt]:
        """The fact's own, and those of the common relations that ask for it."""
        yield from fact_prompts(fact, seed, chat=self._chat, english=self._english)
        speaker, name = Speaker((seed, fact.subject, fact.answer)), in_a_sentence(fact.subject)
        for label in self._common[fact.id]:
            relation = relations()[label]
            yield from (speaker.stem(name, form.format(s=name), label) for form in relation.stems)
            yield from (speaker.says(Intent.ASK, name, q.format(s=name)) for q in relation.questions if self._chat)

    def _conversations(self, fact: Fact, seed: int) -> Iterator[Sentence]:
        """A question after one for a sibling, the two in one, and a check of a sibling's answer in place of its own."""
        speaker, name = Speaker((seed, fact.subject, fact.id)), in_a_sentence(fact.subject)
        others = [other for other in self._siblings[fact.subject.casefold()] if other != fact]
        for other in speaker.rng.sample(others, min(len(others), 2)):
            first, second = self._questions(other), self._questions(fact)
            if first and second:
                both = Prompt(Intent.ASK, name, (("user", both_questions(name, first, second, speaker.rng)),))
                if told := self._told(fact, both):
                    yield replace(told, family="several", lead=f"{self._reply(other)} {told.lead.lstrip()}")
                earlier = ("user", speaker.rng.choice(first).format(s=name)), ("assistant", self._reply(other))
                asked = speaker.within("follow_frames", speaker.with_pronoun(speaker.rng.choice(second), name))
                if told := self._told(fact, Prompt(Intent.ASK, name, (*earlier, ("user", asked)))):
                    yield replace(told, family="follow_up")
            claim = lowered(reply(fact).replace(fact.answer, other.answer).rstrip("."))
            check = speaker.says(Intent.CHECK, name, speaker.pick("claim_checks").format(claim=claim))
            if other.answer != fact.answer and (told := self._told(fact, check, "No")):
                yield told

    def _questions(self, fact: Fact) -> list[str]:
        """With {s} for the subject."""
        name, forms = in_a_sentence(fact.subject), list[str]()
        for text in (fact.question or "", *(text[: text.find("?") + 1] for text in fact.sentences)):
            forms += [text.replace("{", "{{").replace("}", "}}").replace(name, "{s}")] * (name in text)
        forms += [form for label in self._common[fact.id] for form in relations()[label].questions]
        if fact.relation and not set(fact.relation) & set("{}"):
            forms += [form.replace("{r}", fact.relation) for form in wordings()["relation_questions"][:2]]
        return forms

    def _reply(self, fact: Fact) -> str:
        return f" {closed(fact.answer)}" if self._short else reply(fact)

    def _told(self, fact: Fact, prompt: Prompt, verdict: str = "") -> Sentence | None:
        text = f"{verdict}, {lowered(reply(fact))}" if verdict else reply(fact)
        if not find_phrase(fact.answer, text) or (self._short and prompt.intent == Intent.REVERSE):
            return None
        *earlier, (_, question) = prompt.messages
        told = cut_at_answer(text, fact)
        told = replace(told, family=_FAMILIES[prompt.intent], question=question, earlier=tuple(earlier))
        return told.shortened() if self._short else told
