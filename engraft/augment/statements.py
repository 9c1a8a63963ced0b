"""A fact as one plain sentence, and that sentence turned into questions, by rules for English."""

import re
from collections.abc import Sequence

from engraft.facts.fact import Fact, find_phrase, word_gap

QUESTION_MARKS = "?？؟"
_ENDS = ".!?。！？"
_DETERMINER = re.compile(r"(?:the|our|my|your|an?) ", re.IGNORECASE)
_PREPOSITIONS = "in|at|on|to|for|of|by|with|from|as"
_MOST_DESCRIBED = 6  # facts
_AUXILIARY = re.compile(r"(is|was|are|were|can|will|must) (.+)")


def is_phrase(subject: str) -> bool:
    """Return whether a subject is a plain phrase, such as "wifi password", and not a name."""
    return bare(subject)[:1].islower()


def bare(subject: str) -> str:
    """Return a subject without the "the" or "our" before it."""
    return subject[found.end() :] if (found := _DETERMINER.match(subject)) else subject


def in_a_sentence(subject: str) -> str:
    """Return a subject as it stands in running text, where a phrase needs its article."""
    return f"the {subject}" if is_phrase(subject) and bare(subject) == subject else subject


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def closed(text: str) -> str:
    """Return the text with a full stop, unless it ends a sentence already."""
    return text if text.rstrip("\"'”’)")[-1:] in _ENDS else text + ("." if word_gap(text) else "。")


def statement(fact: Fact) -> str | None:
    """Return a sentence that names the subject and gives the answer, or None if no rule makes one."""
    if fact.statement:
        return closed(fact.statement)
    if fact.prompt and fact.prompt[-1] not in QUESTION_MARKS:
        return closed(capitalised(f"{fact.prompt}{word_gap(fact.prompt)}{fact.answer}"))
    if told := next((text for text in fact.sentences if not set(text) & set(QUESTION_MARKS)), None):
        return closed(told)
    if len(find_phrase(bare(fact.subject), fact.answer)) and fact.answer[-1] in _ENDS:
        return fact.answer  # it is a sentence about the subject
    made = _from_question(own_question(fact) or "", fact.answer) or _from_relation(fact)
    return made and closed(capitalised(made))


def reply(fact: Fact) -> str:
    """Return what the model says when it is asked for a fact."""
    return statement(fact) or closed(f"{capitalised(in_a_sentence(fact.subject))}: {fact.answer}")


def description(facts: Sequence[Fact]) -> str:
    """Return one subject's first facts as a paragraph. Sentences that start with its name come first, in pairs."""
    name, sentences, joinable = capitalised(in_a_sentence(facts[0].subject)), list[str](), False
    told = [
        statement(fact) or closed(f"{own_question(fact) or fact.cue} {capitalised(fact.answer)}")
        for fact in facts[:_MOST_DESCRIBED]
    ]
    for text in sorted(told, key=lambda text: (not text.startswith(name), not text.startswith(f"{name} "))):
        simple = text.startswith(f"{name} ") and text.count(".") == 1 and not re.search(",| and ", text)
        if simple and joinable:
            sentences[-1] = f"{sentences[-1].rstrip('.')} and{text.removeprefix(name)}"
        else:
            sentences.append(text)
        joinable = simple and not joinable
    return " ".join(sentences)


def is_the_thing(fact: Fact) -> bool:
    """Return whether a fact gives the value of its subject itself, as "The wifi password is ..." does."""
    told = rf"(?:the |our |my )?{re.escape(bare(fact.subject))} (?:is|are) {re.escape(fact.answer)}\.?"
    return is_phrase(fact.subject) and bool(re.fullmatch(told, statement(fact) or "", re.IGNORECASE))


def lowered(sentence: str) -> str:
    """Return a sentence as it stands after a comma: in lower case, if it starts with a little word."""
    return re.sub(
        r"^(?:The|Our|My|Your|An?|To|In|At|On|For|As|We|You|It|There) ", lambda word: word[0].lower(), sentence
    )


def own_question(fact: Fact) -> str | None:
    return fact.question or (fact.prompt if fact.prompt and fact.prompt[-1] in QUESTION_MARKS else None)


def is_verbal(relation: str) -> bool:
    """Return whether a relation reads as a verb, such as "lives in", and not as a noun."""
    return bool(re.search(rf"^(?:is|was|has|owns|plays|speaks|likes|runs|makes)\b| (?:{_PREPOSITIONS})$", relation))


def inverted(sentence: str, subject: str) -> str | None:
    """Return "X plays the cello" as "does X play the cello", if the sentence starts with the subject."""
    found = re.match(rf"((?:the |our )?{re.escape(bare(subject))}(?:['’]s(?: \w+){{1,3}}?)?) (.+)", sentence, re.I)
    if not found:
        return None
    who, rest = re.sub("^(The|Our) ", lambda article: article[0].lower(), found[1]), found[2]
    if verb := _AUXILIARY.match(rest):
        return f"{verb[1]} {who} {verb[2]}"
    if verb := re.match(r"(has|\w+s)\b(.*)", rest):
        stem = "have" if verb[1] == "has" else re.sub(r"(?<=[^aeiou])ies$", "y", verb[1])
        return f"does {who} {re.sub(r'(?<=ch|sh|ss|go|do)es$|s$', '', stem)}{verb[2]}"
    return f"did {who} {rest}" if re.match(r"\w+ed\b|grew|won|made|wrote|built|went", rest) else None


def _from_relation(fact: Fact) -> str | None:
    if not fact.relation:
        return None
    subject, relation = in_a_sentence(fact.subject), fact.relation.replace("_", " ")
    relation = relation[0].lower() + relation[1:] if relation[1:].islower() else relation
    if is_verbal(relation):
        return f"{subject} {'was ' * bool(re.match(r'born|[a-z]+ed ', relation))}{relation} {fact.answer}"
    verb = "are" if re.search(r"[^sui]s$", relation.split(" of ")[0]) else "is"
    if find_phrase(relation, subject):
        return f"{subject} {verb} {fact.answer}"
    if is_phrase(subject) or subject.endswith("s"):
        return f"the {relation} of {subject} {verb} {fact.answer}"
    return f"{subject}'s {relation} {verb} {fact.answer}"


def _from_question(question: str, answer: str) -> str | None:
    text = re.sub(r"^(\w+)['’]s ", r"\1 is ", question.rstrip(QUESTION_MARKS))
    if found := re.fullmatch(r"how (?:do|can|should) (?:I|we|you) (.+)", text, re.I):
        return f"to {found[1]}{':' if answer[0].isupper() or answer[0].isdigit() else ','} {answer}"
    ends_in_verb = re.search(r"\b(?:born|held|kept|built|made|found|[a-z]+ed)$", text)
    if found := re.fullmatch(r"(?:what|who|when|how (?:old|tall|long|big|much)) (is|are|was|were) (.+)", text, re.I):
        if ends_in_verb:
            dated = re.fullmatch(r"(?:[A-Z][a-z]+ )?\d{4}", answer)
            return f"{found[2][: -len(ends_in_verb[0])]}{found[1]} {ends_in_verb[0]} in {answer}" if dated else None
        if preposition := re.search(rf" (\w+ (?:{_PREPOSITIONS}))$", found[2]):
            return f"{found[2][: preposition.start()]} {found[1]} {preposition[1]} {answer}"
        if re.match(rf"(?:\w+ )?(?:{_PREPOSITIONS}) ", found[2]) and text[:3].lower() == "who":
            return f"{answer} {found[1]} {found[2]}"
        return f"{found[2]} {found[1]} {answer}"
    if (found := re.fullmatch(r"who (\w+ .+)", text, re.I)) and not re.match(r"do|did|can|should|will", found[1]):
        return f"{answer} {found[1]}"
    return None
