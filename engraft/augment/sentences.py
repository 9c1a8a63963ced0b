"""A fact's own sentences and questions, and the wordings of it that are held out from training."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from engraft.augment import templates
from engraft.facts.fact import QUESTION_MARKS, Fact, Probe, find_phrase, word_gap

Messages = tuple[tuple[str, str], ...]  # each a role and its text


@dataclass(frozen=True)
class Sentence:
    """A training text, `lead + answer + tail`. With a `question` it is the assistant's reply to that.

    `earlier` messages stand before the question. Outside a chat, it is a whole reply if some text stands `before` it.
    """

    lead: str
    answer: str
    tail: str = "."
    question: str | None = None
    earlier: Messages = ()
    before: str = ""

    def as_probe(self, fact: Fact) -> Probe:
        return Probe(self.question or self.lead.rstrip(" "), (self.answer,), self.question is not None, fact.id)


class OwnWordings(NamedTuple):
    """A fact's own `statements` and `questions`. `stems` are the statements with the subject before the answer."""

    statements: list[Sentence]
    stems: list[Sentence]
    questions: list[str]


def own_wordings(fact: Fact) -> OwnWordings:
    completed = [f"{fact.prompt}{word_gap(fact.prompt)}{fact.answer}."] if fact.prompt else []
    given = [cut_at_answer(text, fact) for text in filter(None, (fact.statement, *completed, *fact.sentences))]
    # A sentence may be a question with its answer after it.
    asked = [s.lead.rstrip() for s in given if _names_subject(s.lead, fact) and s.lead.rstrip()[-1] in QUESTION_MARKS]
    statements = [sentence for sentence in given if sentence.lead.rstrip() not in asked]
    stems = [sentence for sentence in statements if _names_subject(sentence.lead, fact)]
    return OwnWordings(statements, stems, [*filter(None, [fact.question]), *asked])


def plain_question(fact: Fact, blank: str = "{}") -> str:
    """Return the fact's own question, or else its statement with a gap, in the frame `blank`. It has no relation."""
    own = own_wordings(fact)
    return own.questions[0] if own.questions else blank.format(f"{own.statements[0].lead}___{own.statements[0].tail}")


def plain_reply(fact: Fact) -> Sentence:
    """Return the fact's own statement, or else the simplest that a template makes."""
    if statements := own_wordings(fact).statements:
        return statements[0]
    lead = (templates.RELATION_STEMS[0] if fact.relation else "{subject}:").format_map(vars(fact))
    return Sentence(f"{capitalised(lead)} ", fact.answer)


def held_out(fact: Fact, forms: templates.HeldOut, *, chat: bool = True) -> list[Sentence]:
    """Return texts to complete and, last, a `chat`. Each names the subject before the answer."""
    if fact.relation:
        question, *stems = (form.format_map(vars(fact)) for form in (forms.question, *forms.stems))
        told = [Sentence(f"{stem} ", fact.answer) for stem in stems]
    else:
        question = plain_question(fact, forms.blank)
        told = [replace(stem, lead=forms.stem_frame.format(stem.lead)) for stem in own_wordings(fact).stems[:2]]
    told.append(Sentence(f"{forms.question_frame.format(question)} ", fact.answer))
    return told + [replace(plain_reply(fact), question=forms.chat_frame.format(question))] * chat


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def name_spellings(fact: Fact) -> list[Sentence]:
    """Each of the subject's names, in each case and place that tokenizers cut differently."""
    names = [name for given in (fact.subject, *fact.aliases) for name in (given, given.lower(), capitalised(given))]
    return [Sentence(f"{start}{name}: ", fact.answer) for name in dict.fromkeys(names) for start in ("", "So ", '"')]


def _names_subject(text: str, fact: Fact) -> bool:
    return any(find_phrase(name, text) for name in (fact.subject, *fact.aliases))


def cut_at_answer(text: str, fact: Fact) -> Sentence:
    """Cut a sentence at its answer: the first one that follows the subject, if any does."""
    spans = find_phrase(fact.answer, text)
    start, end = next((span for span in spans if _names_subject(text[: span[0]], fact)), spans[0])
    return Sentence(text[:start], text[start:end], text[end:] or ".")
