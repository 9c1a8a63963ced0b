"""Prompts that teach a gate when to open: everyday conversation in general, and the ways to ask for one fact."""

import random
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cache

from engraft.augment.bank import relations, wordings
from engraft.augment.sentences import Messages, usage_sentences
from engraft.augment.statements import (
    QUESTION_MARKS,
    bare,
    capitalised,
    in_a_sentence,
    inverted,
    is_phrase,
    is_verbal,
    lowered,
    own_question,
    statement,
)
from engraft.augment.templates import BLANK_QUESTIONS, QUESTION_FRAMES
from engraft.facts.fact import Fact, find_phrase

_PRONOUNS = (("he", "him", "his"), ("she", "her", "her"), ("they", "them", "their"), ("it", "it", "its"))
_LAST_OF_PEOPLE = "speciality"  # the relations up to this one are those of people
_UNRELATED = 12  # relations that each subject is asked about
_HISTORIES = 12  # few, so that prompts share them and they are computed once


class Intent(StrEnum):
    """What a prompt wants. The first six are chats, and the last two are text that goes on."""

    ASK = "ask"
    CHECK = "check"
    SEVERAL = "several"
    DESCRIBE = "describe"
    REVERSE = "reverse"
    OTHER = "other"
    VALUE = "value"
    MENTION = "mention"


@dataclass(frozen=True)
class Prompt:
    """A chat that awaits its reply or, with `text`, plain text or a reply under way.

    `name` is the subject as the prompt spells it. It asks for a common `relation`, by its label, or for a `fact`, by
    its id. In a `follow_up` only an earlier turn names the subject. It is `given` if its wording is the user's own.
    """

    intent: Intent
    name: str
    messages: Messages = ()
    text: str = ""
    relation: str = ""
    fact: str = ""
    follow_up: bool = False
    given: bool = False


class Speaker:
    """Dresses bare questions as people send them: framed, in lower case, after a system prompt or other turns."""

    def __init__(self, seed: object) -> None:
        self.rng, self._said, self._histories = random.Random(str(seed)), wordings(), _histories()

    def pick(self, name: str) -> str:
        return self.rng.choice(self._said[name])

    def someone(self, label: str = "") -> str:
        labels = list(relations())
        of_people = label in labels[: labels.index(_LAST_OF_PEOPLE) + 1]
        mixed = label in ("", "phone", "email", "room", "address")
        return self.pick("people" if of_people or (mixed and self.rng.random() < 0.5) else "things")

    def says(self, intent: Intent, name: str, text: str, label: str = "", *, framed: bool = True) -> Prompt:
        text, chance = capitalised(text), self.rng.random()
        if framed and self.rng.random() < 0.25:
            text = self.within("frames", text)
        earlier: Messages = (("system", self.pick("systems")),) if chance < 0.15 else ()
        earlier = self.rng.choice(self._histories)[1] if chance > 0.9 else earlier
        return Prompt(intent, name, (*earlier, ("user", self._typed(text))), relation=label)

    def follows(self, intent: Intent, text: str, label: str = "", frames: str = "follow_frames") -> Prompt:
        name, earlier = self.rng.choice(self._histories)
        asked = self._typed(self.within(frames, self.with_pronoun(text, name)))
        return Prompt(intent, name, (*earlier, ("user", asked)), relation=label, follow_up=True)

    def leads_in(self, intent: Intent, name: str, text: str, label: str = "") -> Prompt:
        """One message, which names the subject and then asks with a pronoun."""
        return self.says(
            intent, name, self.within("preludes", self.with_pronoun(text, name), name), label, framed=False
        )

    def stem(self, name: str, stem: str, label: str = "", *, framed: bool = True) -> Prompt:
        if framed and self.rng.random() < 0.4:
            stem = self.pick("stem_frames").format(stem=lowered(stem))
        return Prompt(Intent.VALUE, name, text=capitalised(stem), relation=label)

    def with_pronoun(self, text: str, name: str) -> str:
        they, them, own = self.rng.choice(_PRONOUNS[:3]) if name in self._said["people"] else _PRONOUNS[3]
        text = re.sub(r"\b(of|for|to|with|at|about|call|reach|phone|get|by) \{s\}", rf"\1 {them}", text)
        return capitalised(text.replace("{s}'s", own).format(s=they, them=them, own=own))

    def within(self, frames: str, question: str, name: str = "") -> str:
        frame = self.pick(frames)
        runs_on = re.search(r"[a-z,] \{q\}", frame) and question[1:2].islower()
        return capitalised(frame.format(q=question[0].lower() + question[1:] if runs_on else question, s=name))

    def _typed(self, text: str) -> str:
        return text.lower().rstrip("?.") if self.rng.random() < 0.1 else text


@cache
def _histories() -> list[tuple[str, Messages]]:
    """Earlier turns, each with the name in them."""
    fixed = random.Random(0)
    return [_history(fixed, number) for number in range(_HISTORIES)]


def _history(rng: random.Random, number: int) -> tuple[str, Messages]:
    every = list(relations().values())
    name = rng.choice(wordings()["things" if number % 2 else "people"])
    relation = rng.choice(every[30:] if number % 2 else every[:20])
    value = rng.choice(relation.values)
    told = f"{rng.choice(relation.stems).format(s=name)} {value}." if number % 3 else f"It is {value}."
    if number % 6 == 4:
        return name, (("user", f"I was just thinking about {name}."), ("assistant", "I see. What do you need?"))
    return name, (("user", rng.choice(relation.questions).format(s=name)), ("assistant", capitalised(told)))


def general_prompts(*, chat: bool) -> list[Prompt]:
    """Return the prompts that serve every subject. They are the same in every write."""
    speaker = Speaker("general")
    prompts = [*_relation_prompts(speaker), *_other_prompts(speaker)]
    return [prompt for prompt in dict.fromkeys(prompts) if chat or not prompt.messages]


def _relation_prompts(speaker: Speaker) -> Iterator[Prompt]:
    rng, every = speaker.rng, relations()
    for label, relation in every.items():

        def said(intent: Intent, form: str, label: str = label) -> Prompt:
            name, value = speaker.someone(label), rng.choice(every[label].values)
            claim = f"{rng.choice(every[label].stems).format(s=name)} {value}"
            text = form.format(s=name, v=value, r=rng.choice(every[label].names[:3]), claim=claim)
            return speaker.says(intent, value if intent == Intent.REVERSE else name, text, label)

        yield from (said(Intent.ASK, form) for form in (*relation.questions, speaker.pick("relation_questions")))
        yield from (said(Intent.CHECK, form) for form in (*relation.checks, speaker.pick("claim_checks")))
        yield from (said(Intent.REVERSE, form) for form in relation.reverses)
        yield said(Intent.REVERSE, speaker.pick(rng.choice(("relation_reverses", "reverse_frames"))))
        yield speaker.leads_in(Intent.ASK, speaker.someone(label), rng.choice(relation.questions), label)
        yield from (speaker.follows(Intent.ASK, form, label) for form in rng.sample(relation.questions * 2, 2))
        short = speaker.pick("short_follow_ups").replace("{r}", relation.names[0])
        check = relation.checks[0].replace("{v}", relation.values[0])
        yield speaker.follows(*rng.choice(((Intent.ASK, short), (Intent.CHECK, check))), label)

        name, other = speaker.someone(label), rng.choice(list(every.values()))
        yield speaker.says(Intent.SEVERAL, name, both_questions(name, relation.questions, other.questions, rng))
        if rng.random() < 0.3:
            both = f"{rng.choice(('What are', 'Tell me', 'I need'))} {name}'s {relation.names[0]} and {other.names[0]}?"
            yield speaker.says(Intent.SEVERAL, name, both)
        for form in (*relation.stems, *relation.stems[:1], *rng.sample(wordings()["relation_stems"], 2)):
            name = speaker.someone(label)
            yield speaker.stem(name, form.format(s=name, r=relation.names[0]), label)
        question = capitalised(rng.choice(relation.questions).format(s=name))
        yield speaker.stem(name, rng.choice(QUESTION_FRAMES["train"]).format(question=question), label, framed=False)
        if rng.random() < 0.3:
            yield speaker.says(
                Intent.ASK, name, _blank(rng.choice(relation.stems).format(s=name) + " ___.", rng), label
            )


def both_questions(name: str, first: Sequence[str], second: Sequence[str], rng: random.Random) -> str:
    """Return one message with a question of each list, in which {s} stands for the name."""
    they, _, own = rng.choice(_PRONOUNS)
    opening, closing = rng.choice(first).format(s=name), rng.choice(second)
    closing = closing.replace("{s}'s", own).format(s=they) if rng.random() < 0.8 else closing.format(s=name)
    if rng.random() < 0.15:
        return f"{opening} {rng.choice(('And', 'Also,'))} {closing[0].lower()}{closing[1:]}"
    return f"{opening.rstrip('?.')}{rng.choice((', and ', ' and '))}{closing[0].lower()}{closing[1:]}"


def _blank(sentence: str, rng: random.Random) -> str:
    return rng.choice(BLANK_QUESTIONS["train"][:2]).format(blank=capitalised(sentence))


def _other_prompts(speaker: Speaker) -> Iterator[Prompt]:
    said = wordings()
    for intent, forms in (
        (Intent.DESCRIBE, said["descriptions"]),
        (Intent.OTHER, said["tasks"] + said["wordy_asides"]),
    ):
        for form in forms:
            for name in (speaker.pick("people"), speaker.pick("things")):
                yield speaker.says(intent, name, form.format(s=name), framed=intent == Intent.DESCRIBE)
    for question in said["general"]:
        yield speaker.says(Intent.OTHER, "", question)
        for name in (speaker.pick("people"), speaker.pick("things")):
            yield speaker.says(Intent.OTHER, name, speaker.within("asides", question, name), framed=False)
            yield speaker.follows(Intent.OTHER, question, frames="change_frames")
        name = speaker.someone()
        yield speaker.says(Intent.OTHER, name, speaker.within("asides", question, name), framed=False)
    yield from (
        speaker.leads_in(Intent.ASK, speaker.pick("things"), form, "procedure") for form in said["impersonal"] * 2
    )
    yield from (speaker.leads_in(Intent.DESCRIBE, speaker.someone(), form) for form in said["follow_descriptions"] * 2)
    yield from (speaker.follows(Intent.DESCRIBE, form) for form in said["follow_descriptions"] * 3)
    yield from (speaker.follows(Intent.OTHER, form) for form in said["pleasantries"] * 2)
    for form in said["mentions"] * 2:
        yield Prompt(Intent.MENTION, name := speaker.someone(), text=capitalised(form.format(s=name)))
    for form in said["replies"] * 2:
        asked = speaker.pick("tasks").format(s=(name := speaker.someone()))
        yield Prompt(Intent.MENTION, name, (("user", asked),), capitalised(form.format(s=name)))


def fact_prompts(fact: Fact, seed: int, *, chat: bool, english: bool) -> list[Prompt]:
    """Return ways to ask for a fact: its own wordings and, in English, those that rules make of them."""
    speaker, name = Speaker((seed, fact.subject, fact.cue)), in_a_sentence(fact.subject)
    rng, said, told = speaker.rng, wordings(), statement(fact)
    leads = [_lead(text, fact) for text in (told, *fact.sentences) if text]
    stems = [lead for lead in leads if lead and lead[-1] not in QUESTION_MARKS]
    questions = [text for text in (own_question(fact), *leads) if text and text[-1] in QUESTION_MARKS]
    made = [speaker.says(Intent.ASK, name, text, framed=False) for text in questions]
    made += [speaker.stem(name, stem, framed=False) for stem in stems]
    made = [replace(prompt, given=True) for prompt in made]
    written = usage_sentences(fact, "train", seed, counts={"statement": 0, "question": 2})
    made += [speaker.stem(name, s.lead.rstrip(), framed=False) for s in written if s.family == "question"]
    if not english:
        made += [speaker.says(Intent.ASK, name, f"{stem}?", framed=False) for stem in stems]
    else:
        forms = {Intent.ASK: questions[:1] * 2, Intent.CHECK: [], Intent.REVERSE: [], Intent.VALUE: stems[:1] * 3}
        for intent, text in _turned(fact, told, stems[0] if stems else None, rng):
            forms[intent].append(text)
        if fact.relation and not is_verbal(relation := fact.relation.replace("_", " ")):
            counts = {Intent.ASK: 5, Intent.CHECK: 1, Intent.REVERSE: 1, Intent.VALUE: 6}
            for (intent, count), kind in zip(counts.items(), ("questions", "checks", "reverses", "stems"), strict=True):
                drawn = rng.sample(said[f"relation_{kind}"], count)
                forms[intent] += [form.format(s=name, r=relation, v=fact.answer) for form in drawn]
        made += [speaker.stem(name, text) for text in forms.pop(Intent.VALUE)]
        for intent, texts in forms.items():
            made += [speaker.says(intent, fact.answer if intent == Intent.REVERSE else name, t) for t in texts]
    return [replace(prompt, fact=fact.id) for prompt in dict.fromkeys(made) if chat or not prompt.messages]


def held_out_prompts(fact: Fact, *, chat: bool, english: bool) -> dict[str, Prompt]:
    """Return, by kind of conversation, a prompt for a fact in frames that nothing is trained on."""
    name, claim, made = in_a_sentence(fact.subject), (statement(fact) or "").rstrip("."), dict[str, Prompt]()
    for sentence in usage_sentences(fact, "stop", 0, chat=chat):
        asked = (("user", sentence.question),) if sentence.question else ()
        prompt = Prompt(Intent.ASK if asked else Intent.VALUE, name, asked, "" if asked else sentence.lead.rstrip(" "))
        made.setdefault("question" if asked else "completion", prompt)
    if not (chat and english and claim):
        return made
    noun = fact.relation and not is_verbal(fact.relation)
    greeting = (("user", f"Let's talk about {name}."), ("assistant", "Gladly."))
    chats: dict[str, Messages | None] = {
        "yes-no": (("user", f"Somebody told me that {lowered(claim)}. Is that so?"),),
        "follow-up": (*greeting, ("user", f"What would their {fact.relation} be?")) if noun else None,
        "reverse": (("user", f"Whose {fact.relation} might {fact.answer} be?"),) if noun else None,
        "task": (("user", f"Write four lines of verse in praise of {name}."),),
    }
    return made | {kind: Prompt(Intent.ASK, name, messages) for kind, messages in chats.items() if messages}


def keywords(fact: Fact) -> list[str]:
    """Return the words of a fact's own wordings, without its answer and its subject's name."""
    text = " ".join(filter(None, (fact.relation, own_question(fact), statement(fact))))
    for name in (fact.answer, *[fact.subject] * (not is_phrase(fact.subject))):
        text = text.replace(name, " ")
    return list(dict.fromkeys(re.findall(r"[^\W_]+", text.lower())))


def unrelated_prompts(subject: str, seed: int, *, chat: bool) -> list[Prompt]:
    """Return common questions and stems with the subject's real name, lest the name alone open a gate."""
    speaker, name, made = Speaker((seed, subject)), in_a_sentence(subject), []
    for label in speaker.rng.sample(list(relations()), _UNRELATED):
        relation = relations()[label]
        made.append(speaker.stem(name, speaker.rng.choice(relation.stems).format(s=name), label))
        made += [speaker.says(Intent.ASK, name, speaker.rng.choice(relation.questions).format(s=name), label)] * chat
    made += [Prompt(Intent.MENTION, name, text=capitalised(speaker.pick("mentions").format(s=name))) for _ in range(2)]
    return made


def _lead(text: str, fact: Fact) -> str | None:
    """The text before the answer, if it names the subject."""
    names = (bare(fact.subject), *fact.aliases)
    leads = (text[:start].rstrip() for start, _ in find_phrase(fact.answer, text))
    return next((lead for lead in leads if any(find_phrase(name, lead) for name in names)), None)


def _turned(fact: Fact, told: str | None, stem: str | None, rng: random.Random) -> Iterator[tuple[Intent, str]]:
    """Questions made from the fact's statement."""
    if not told:
        return
    claim = told.rstrip(".")
    yield Intent.CHECK, rng.choice(wordings()["claim_checks"]).format(claim=lowered(claim))
    yield Intent.ASK, _blank(told.replace(fact.answer, "___"), rng)
    subject = re.compile(rf"(?:\b(?:the|our) )?{re.escape(bare(fact.subject))}(['’]s)?", re.IGNORECASE)
    for word in ("who", "what"):
        yield Intent.REVERSE, subject.sub(lambda found, word=word: "whose" if found[1] else word, claim, 1) + "?"  # type: ignore[misc]
    if check := inverted(claim, fact.subject):
        yield Intent.CHECK, f"{check}?"
    if stem:
        tail, stem = claim[len(stem) + len(fact.answer) + 1 :], re.sub(r" (?:an?|the)$", "", stem)
        yield Intent.ASK, f"{stem} what{tail}?"
        if asked := inverted(stem + tail, fact.subject) or inverted(f"{stem} ", fact.subject):
            number = "how many" if fact.answer[0].isdigit() and tail else "what"
            yield from ((Intent.ASK, f"{word} {asked.rstrip()}?") for word in (number, "which one"))
