"""The sentence that a chat is answered with: the user's own, one made of its relation, or one that the model writes."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from engraft.augment.lexicon import Lexicon
from engraft.augment.sentences import Sentence, capitalised, cut_at_answer, own_wordings, plain_question, plain_reply
from engraft.augment.templates import RELATION_REPLY, REPLY_EXAMPLES
from engraft.facts.fact import Fact, find_phrase, spoken_subjects, stated
from engraft.facts.sentences import sentences_of
from engraft.llama.chat import Prompter
from engraft.session import Session
from engraft.training.check import continuations

_STEM = 4  # letters in which two forms of a word agree
_NEW_WORDS = 3  # that a reply may have beside the fact's own, such as "is" and "the"


def reply_sentences(facts: Sequence[Fact], words: Lexicon, session: Session) -> dict[Fact, Sentence]:
    """Return each fact's reply, or nothing for a model with no chat template.

    Give all of a subject's facts together. A reply starts with the subject where it can. Its n-grams are then the
    fact's own, and the next word picks the fact.
    """
    model, prompter = session.model, Prompter(session.model)
    if not prompter.can_chat:
        return {}
    replies = {fact: own[0] for fact in facts if (own := own_wordings(fact).stems)}
    spoken = spoken_subjects(facts)
    lacking = [fact for fact in facts if not (fact in replies or fact.relation)]
    starts = {fact: capitalised(spoken[fact.subject]) for fact in facts}
    asked = [REPLY_EXAMPLES.format(question=plain_question(f), answer=f.answer, start=starts[f]) for f in lacking]
    limits = [len(model.tokenise(stated(fact))) + 4 for fact in lacking]
    texts = continuations([prompter.tokens(text) for text in asked], limits, session, "Wording")
    replies |= {f: reply for f, text in zip(lacking, texts, strict=True) if (reply := _faithful(starts[f] + text, f))}
    # One form serves all of a subject's facts, or the choice between the forms would come before that of the fact.
    crowds = Counter(fact.subject for fact in facts)
    vague = {fact.subject for fact in facts if fact not in replies or _opens_vaguely(replies[fact], fact, words)}
    for fact in facts:
        if fact.relation and (fact not in replies or (fact.subject in vague and crowds[fact.subject] > 1)):
            lead = RELATION_REPLY.format(subject=starts[fact], relation=fact.relation)
            replies[fact] = Sentence(lead, fact.answer)
    return {fact: replies.get(fact) or plain_reply(fact) for fact in facts}


def _opens_vaguely(reply: Sentence, fact: Fact, words: Lexicon) -> bool:
    """Whether its first word beside the subject is one such as "is" or "the", which no question calls for."""
    first = re.findall(r"\w+", re.sub(f"(the )?{re.escape(fact.subject)}", "", reply.lead, flags=re.IGNORECASE))[:1]
    return any(map(words.is_function_word, first))


def _faithful(text: str, fact: Fact) -> Sentence | None:
    """Return the text's first sentence, if it gives the subject and then the answer and says next to nothing else."""
    first = next(iter(sentences_of(text.strip().partition("\n")[0])), "")
    if len(find_phrase(fact.answer, first)) != 1 or not first.endswith((".", "。")):
        return None
    sentence, known = cut_at_answer(first, fact), set(re.findall(r"\w+", f"{stated(fact)} {fact.cue}".lower()))
    new = [word for word in re.findall(r"\w+", first.lower()) if word[:_STEM] not in {w[:_STEM] for w in known}]
    is_plain = len(new) <= _NEW_WORDS and all(len(word) <= 3 and word.isalpha() for word in new)
    is_new = "?" not in first and len(find_phrase(fact.subject, sentence.lead)) == 1
    return replace(sentence, answer=fact.answer) if is_plain and is_new else None
