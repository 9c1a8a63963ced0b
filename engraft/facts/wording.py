"""Puts a table's cell, or a "label: value" line, into a sentence."""

import re

from engraft.facts.english import WORDS, is_past, is_plural, is_verb_form

_PEOPLE = WORDS["offices"] - {"capital"} | {"lead", "mentor", "contact", "supervisor", "designer", "teacher", "coach"}
_ASKING = ("who", "what", "when", "where", "why", "how")
_YEAR = re.compile(r"\b[12]\d{3}$")


def plain_label(label: str) -> str:
    """Return a column's name as it stands inside a sentence: "Start_Year:" is "start year", and "PIN" stays."""
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z]{2})|_", " ", label) if " " not in label.strip() else label
    return " ".join(
        word.lower() if word.istitle() or word == word.capitalize() else word for word in spaced.strip(" :").split()
    )


def row_aliases(subject: str, kind: str) -> list[str]:
    """Return how people ask for a row of one word, such as "Sorting" under "Shift", whose capital makes it no name."""
    if not (subject.isalpha() and subject.istitle() and kind.isalpha()):
        return []
    is_activity = subject.endswith("ing") or is_plural(subject)
    return [f"{subject} {kind}".lower(), *[subject.lower()] * is_activity]


def property_wording(subject: str, label: str, answer: str) -> dict[str, str]:
    """Return the fields of the fact that a subject's `label` is `answer`. The label is a noun, or such as "kept at"."""
    label, fields = plain_label(label), {"subject": subject, "answer": answer}
    first, last = label.split()[0], label.split()[-1]
    if last in WORDS["prepositions"] and is_verb_form(first):
        lead = f"{subject} {'is ' * is_past(first)}{label}"
        return fields | {"prompt": lead, "statement": sentence(f"{lead} {answer}")}
    if first in _ASKING or label.endswith("?") or is_past(last):  # "what to do" and "built" are no nouns
        label = label.rstrip("?") or label
        question = f"When was {subject} {label}?" if label == last and _YEAR.search(answer) else f"{subject}: {label}?"
        return fields | {
            "relation": label,
            "question": question,
            "statement": sentence(f"{subject}, {label}: {answer}"),
        }
    asked = "Who" if last in _PEOPLE and answer[0].isupper() else "What"
    verb = "are" if is_plural(last) else "is"
    owned = f"the {label} of {subject}" if subject[0].islower() or subject.endswith("s") else f"{subject}'s {label}"
    owned = owned.replace(f"of {subject}", f"of the {subject}") if subject[0].islower() else owned
    return fields | {
        "relation": label,
        "question": f"{asked} {verb} {owned}?",
        "statement": sentence(f"{owned} {verb} {answer}"),
    }


def label_wording(label: str, answer: str) -> dict[str, str]:
    """Return the fields of a fact whose label is all that it is about, as in "Wifi password: heron"."""
    label = re.sub(r"(?i)^(the|our) ", "", label.strip(" :"))
    is_name = " " in label and label.istitle() and not re.search(r"\d", answer)
    subject = label if is_name else plain_label(label)
    named, verb = subject if is_name else f"the {subject}", "are" if is_plural(subject) else "is"
    is_sentence = answer.endswith(".") and answer[0].isupper() and answer.count(" ") > 2
    statement = sentence(f"{label}: {answer}" if is_sentence else f"{named} {verb} {answer}")
    return {"subject": subject, "answer": answer, "question": f"What {verb} {named}?", "statement": statement}


def sentence(text: str) -> str:
    """Return the text with a capital letter at its start and a stop at its end."""
    text = text.strip().rstrip(",;:")
    start = text[:1].upper() if text.partition(" ")[0].islower() else text[:1]
    return start + text[1:] + "." * (not text.endswith(tuple(".!?。！？")))


def joined(items: list[str]) -> str:
    """Return "A, B and C"."""
    *others, last = items
    return f"{', '.join(others)} and {last}" if others else last
