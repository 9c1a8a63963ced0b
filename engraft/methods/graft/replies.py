"""The sentence that a chat is answered with: the user's own, or else one that the model writes in its own voice."""

import re
from collections.abc import Sequence

from engraft.augment.sentences import Sentence, cut_at_answer, own_wordings, plain_question, plain_reply
from engraft.facts.fact import Fact, find_phrase
from engraft.facts.sentences import sentences_of
from engraft.loading.session import Session
from engraft.measure.subjects import stated
from engraft.runtime.chat import Prompter
from engraft.training.check import continuations

_NEW_WORDS = 3  # that a reply may have beside the fact's own, such as "is" and "the"


def reply_sentences(facts: Sequence[Fact], session: Session) -> dict[Fact, Sentence]:
    """Return each fact's reply, or nothing for a model with no chat template.

    A reply names the subject before the answer, so that the n-grams that lead up to the answer are the fact's own.
    """
    model, prompter = session.model, Prompter(session.model)
    if not prompter.can_chat:
        return {}
    replies = {fact: own[0] for fact in facts if (own := own_wordings(fact).stems)}
    for is_begun in (False, True):
        lacking = [fact for fact in facts if fact not in replies]
        begun = [fact.subject[0].upper() + fact.subject[1:] if is_begun else "" for fact in lacking]
        asked = [f"{stated(fact)}\n\n{plain_question(fact)}" for fact in lacking]
        prompts = [prompter.tokens(start, question) for start, question in zip(begun, asked, strict=True)]
        limits = [len(model.tokenise(stated(fact))) + 8 for fact in lacking]
        for fact, start, text in zip(lacking, begun, continuations(prompts, limits, session, "Wording"), strict=True):
            if reply := _faithful(start + text, fact):
                replies[fact] = reply
    return {fact: replies.get(fact) or plain_reply(fact) for fact in facts}


def _faithful(text: str, fact: Fact) -> Sentence | None:
    """Return the text's first sentence, if it gives the subject and then the answer and says next to nothing else."""
    first = next(iter(sentences_of(text.strip().partition("\n")[0])), "")
    if len(find_phrase(fact.answer, first)) != 1 or not first.endswith((".", "。")):
        return None
    sentence, known = cut_at_answer(first, fact), set(re.findall(r"\w+", f"{stated(fact)} {fact.cue}".lower()))
    new = [word for word in re.findall(r"\w+", first.lower()) if word not in known]
    is_plain = len(new) <= _NEW_WORDS and all(len(word) <= 3 and word.isalpha() for word in new)
    is_new = sentence.answer == fact.answer and "?" not in first and find_phrase(fact.subject, sentence.lead)
    return sentence if is_plain and is_new else None
