"""Has the model say what a message asks of the store, from examples."""

import math
from typing import Literal

from engraft.memory.words import one_line
from engraft.runtime.server import Server

Intent = Literal["save", "fix", "delete", "chat"]

_LONGEST = 300  # characters
_SURE = 0.5
_EXAMPLES: tuple[tuple[str, Intent], ...] = (
    ("Keep in mind that my bus is the 14.", "save"),
    ("Write a poem about the sea.", "chat"),
    ("No, it's 7730", "fix"),
    ("Delete the note about my old address.", "delete"),
    ("I had a long day and my feet hurt.", "chat"),
    ("Merk dir, dass Jonas am Montag kommt.", "save"),
    ("No, thanks.", "chat"),
    ("Sorry, I meant Tuesday.", "fix"),
    ("Remove the duplicates from this list: a, b, a", "chat"),
    ("Oublie mon numéro de casier.", "delete"),
    ("Please make a note that the rent is 900.", "save"),
    ("tell me my locker number", "chat"),
    ("Actually, her name is Ines now.", "fix"),
    ("Erase what I told you about the bank.", "delete"),
    ("My brother loves old films.", "chat"),
    ("Save this: the spare key is under the mat", "save"),
    ("That is too long, make it shorter.", "chat"),
    ("it has changed to room 12", "fix"),
    ("Thanks, that helps!", "chat"),
)
_PROMPT = (
    "Each message to an assistant with a notebook gets one label. save: it asks to put something into the notebook. "
    "fix: it corrects a fact that was just said. delete: it asks to take something out of the notebook. "
    "chat: anything else.\n\n"
) + "".join(f"Message: {message}\nLabel: {intent}\n\n" for message, intent in _EXAMPLES)


def intent_of(server: Server, message: str) -> Intent:
    """Return the label that the model is sure of, or else "chat". A question or a long message is not put to it."""
    if len(message) > _LONGEST or {"?", "？", "؟"} & set(message):
        return "chat"
    request = {"prompt": f"{_PROMPT}Message: {one_line(message)}\nLabel:", "n_predict": 1, "n_probs": 1}
    reply = server.post("/completion", request | {"temperature": 0, "engram_overlays": []})
    tops = [top for step in reply.get("completion_probabilities", ()) for top in step["top_logprobs"]]
    sure = {top["token"].strip() for top in tops if math.exp(top["logprob"]) >= _SURE}
    return next((intent for _, intent in _EXAMPLES if intent in sure), "chat")
