"""What a writer is asked about each statement, and which of its questions and answers the statement bears out."""

import json
import re
from collections.abc import Iterator, Sequence

from engraft.augment.requests import Request, Writer
from engraft.augment.rewordings import undecorated
from engraft.augment.writers import ask
from engraft.facts.english import AUXILIARIES, FUNCTION_WORDS, words_of
from engraft.facts.fact import find_phrase
from engraft.progress import Progress

_REPLY_TOKENS, _MOST_QUESTIONS, _LONGEST_ANSWER = 110, 3, 10  # tokens, lines, words
_SYSTEM = (
    "Write a short question for each fact in the user's sentence, in the sentence's language. Each line is: question | "
    "answer. Copy the answer from the sentence. The question must name what it is about."
)
_SHOTS = (
    (
        "Ferrow Mill was built in 1842 by Ana Lusk.",
        "When was Ferrow Mill built? | 1842\nWho built Ferrow Mill? | Ana Lusk",
    ),
    ("Spare bulbs are stored under the stairs.", "Where are spare bulbs stored? | under the stairs"),
    ("We charge $12 for a day pass.", "How much does a day pass cost? | $12"),
    (
        "Ben Oduya signs the permits on Mondays.",
        "Who signs the permits? | Ben Oduya\nWhen are the permits signed? | on Mondays",
    ),
)


def ask_questions(writer: Writer, statements: Sequence[str], progress: Progress) -> list[list[tuple[str, str]]]:
    """Return, for each statement, the writer's (question, answer) pairs that it bears out.

    A request holds one statement and nothing else, so an edit to a document leaves the other replies as they were.
    """
    requests = [Request(statement, grammar=answer_grammar(statement)) for statement in statements]
    replies = ask(
        writer, requests, _REPLY_TOKENS, "Reading", progress, system=_SYSTEM, shots=_SHOTS, lines=_MOST_QUESTIONS
    )
    return [list(_borne_out(reply, statement)) for reply, statement in zip(replies, statements, strict=True)]


def answer_grammar(statement: str) -> str:
    """Return the GBNF of lines of "question? | answer", in which the answer is a run of the statement's own words."""
    pieces = re.findall(
        r"\s*(?:[\u0e00-\u0eff\u3040-\u9fff]|[^\s\u0e00-\u0eff\u3040-\u9fff]+?(?=[.,;:!)]*(?:\s|$|[\u3040-\u9fff]))|\S)",
        statement,
    )
    rules = [f'root ::= line ("\\n" line){{0,{_MOST_QUESTIONS - 1}}}', 'line ::= [^\\n|?？]+ [?？] " | " answer']
    starts = []
    for at, piece in enumerate(pieces):
        more = f" next{at + 1}?" if at + 1 < len(pieces) else ""
        rules.append(f"next{at} ::= {json.dumps(piece, ensure_ascii=False)}{more}")
        starts.append(f"{json.dumps(piece.lstrip(), ensure_ascii=False)}{more}")
    return "\n".join([*rules, f"answer ::= {' | '.join(starts)}"])


def _borne_out(reply: str, statement: str) -> Iterator[tuple[str, str]]:
    """The answer is the statement's own words. The question neither gives it away nor adds a name or a number."""
    for line in reply.splitlines():
        question, _, answer = (part.strip() for part in undecorated(line).partition("|"))
        spans = find_phrase(answer := answer.rstrip(".,;。"), statement) if re.search(r"\w", answer) else []
        if (
            not spans
            or not question.endswith(("?", "？"))
            or not question.isprintable()
            or answer.count(" ") >= _LONGEST_ANSWER
        ):
            continue
        words = words_of(question)
        told = [
            word for word in words_of(answer) if word.kind != "mark" and word.lower not in FUNCTION_WORDS | AUXILIARIES
        ]
        is_foreign = any(
            word.kind in ("name", "value") and not find_phrase(word.text.removesuffix("'s"), statement)
            for word in words
        )
        if (
            not is_foreign
            and words[0].lower not in AUXILIARIES
            and not all(find_phrase(word.text, question) for word in told)
        ):
            yield question, statement[slice(*spans[0])]
