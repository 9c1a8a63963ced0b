"""Joins what rules find in a statement with the questions that a writer asks of it."""

import re
from collections.abc import Sequence

from engraft.extraction.clauses import Clause
from engraft.extraction.rules import NEGATION, main_phrases, rule_pairs
from engraft.facts.english import WORDS, Phrase, words_of
from engraft.facts.fact import find_phrase
from engraft.facts.subjects import find_names, topic_of
from engraft.formats.fields import Record

Questions = Sequence[tuple[str, str]]  # each with its answer


def english_records(clause: Clause, questions: Questions) -> list[Record]:
    """Return the facts of an English clause. A small writer errs, so a question must fit a phrase that rules see."""
    pairs, asked = rule_pairs(clause), dict[str, Record]()
    phrases = [phrase for phrase in main_phrases(clause) if phrase.first >= clause.start or phrase.is_value]
    for question, said in questions:
        ruled = [answer for _, answer in pairs if find_phrase(answer, said) or find_phrase(said, answer)]
        others = [one.text for one in phrases if find_phrase(one.text, said) and said.count(" ") <= len(one.words) + 1]
        answer = next(iter(ruled or others), None)
        phrase = next((phrase for phrase in phrases if answer and find_phrase(phrase.text, answer)), None)
        if answer and phrase and _asks_for(question, phrase, clause):
            subjects = [*(subject for subject, _ in pairs), *map(topic_of, clause.phrases)]
            subjects = [name for name in subjects if name not in WORDS["vague"]]
            if about := _about(question, [name for name in subjects if not find_phrase(name, answer)]):
                asked.setdefault(answer, about | {"answer": answer, "question": question})
    rest = [{"subject": subject, "answer": answer} for subject, answer in pairs if answer not in asked]
    return [record | {"statement": clause.text} for record in (*asked.values(), *rest)]


def foreign_records(statement: str, questions: Questions) -> list[Record]:
    """Return the facts of a sentence in another language. A subject is a name, or else the longest word, of both."""
    records: dict[str, Record] = {}
    for question, answer in questions:
        words = sorted(re.findall(r"\w[\w'’-]*", question)[1:] or _runs(question), key=len, reverse=True)
        shared = (name for name in (*find_names(question), *words) if find_phrase(name, statement))
        if subject := next((name for name in shared if not find_phrase(name, answer)), None):
            records.setdefault(
                answer, {"subject": subject, "answer": answer, "question": question, "statement": statement}
            )
    return list(records.values())


def _runs(text: str) -> list[str]:
    """In a script without spaces, any few characters may be a word."""
    return [text[start:end] for start in range(len(text)) for end in range(start + 2, min(start + 9, len(text)))]


def _asks_for(question: str, phrase: Phrase, clause: Clause) -> bool:
    words = [word.lower for word in words_of(question)]
    preposition = clause.preposition(phrase)
    if NEGATION.search(question) and not NEGATION.search(clause.text):
        return False
    if words[0] == "when" or words[:2] in (["how", "many"], ["how", "much"], ["how", "long"], ["what", "time"]):
        return phrase.is_value or any(word.lower.removesuffix("s") in WORDS["periods"] for word in phrase.words)
    if phrase.words[0].lower == "twice" or "times" in phrase.text.split():
        return words[0] == "how"
    if words[0] == "where":
        return preposition != "by" or not phrase.is_name
    if words[0] == "who":  # the one whom faults are reported to is not "who reports faults"
        asks_for_doer = WORDS["be"].isdisjoint(words) and {"i", "we", "you", "to"}.isdisjoint(words)
        return not phrase.is_value and not (asks_for_doer and preposition not in (None, "by"))
    return True


def _about(question: str, subjects: Sequence[str]) -> Record | None:
    """Return the first subject that a question names, in full or by its last noun, which becomes an alias."""
    for subject in subjects:
        if find_phrase(subject, question):
            return {"subject": subject}
        if subject.islower() and find_phrase(last := subject.split()[-1], question):
            return {"subject": subject, "aliases": [last]}
    return None
