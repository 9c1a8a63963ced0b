"""Has many clients use one server at once, while another process adds notes to its store."""

import argparse
import json
import random
import sys
import tempfile
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import engraft
from tests.commands import server

_OWNERS = ("Ada", "Bruno", "Clara", "Daniel", "Elena", "Farid", "Grace", "Hugo", "Ines", "Jack")
_FAMILIES = ("Abbott", "Costa", "Dubois", "Haddad", "Jensen")
_OPENINGS = ("Hello!", "Tell me a joke.", "Write a poem.")


def crowd(post: Callable[..., Any], store: Path, clients: int, embedder: str | None = None) -> dict[str, int]:
    """Each client has a note stored, asks for it among the others' look-alikes, and has the model write a reply."""
    names = [f"{first} {last}" for last in _FAMILIES for first in _OWNERS][:clients]
    codes = dict(zip(names, map(str, random.Random(0).sample(range(1000, 10_000), clients)), strict=True))
    notes = {name: f"{name}'s garage code is {code}." for name, code in codes.items()}
    others, together = [f"Shelf {number} holds the tax papers." for number in range(10)], threading.Barrier(clients)

    def say(text: str, max_tokens: int = 64) -> str:
        body = {"messages": [{"role": "user", "content": text}], "max_tokens": max_tokens}
        return str(post("/v1/chat/completions", body)["choices"][0]["message"]["content"])

    alone = {opening: say(opening, 8) for opening in _OPENINGS}

    def client(number: int) -> tuple[bool, bool]:
        name, opening = names[number], _OPENINGS[number % len(_OPENINGS)]
        together.wait()
        is_stored = notes[name] in say(f"Remember that {notes[name]}")
        return is_stored and say(f"What is {name}'s garage code?") == codes[name], say(opening, 8) == alone[opening]

    with ThreadPoolExecutor(clients) as pool:
        running = pool.map(client, range(clients))
        for note in others:
            engraft.add_memories(store, texts=note, embedder=embedder)
        right, unchanged = map(sum, zip(*running, strict=True))
    lost = {*notes.values(), *others} - {item.text for item in engraft.list_memories(store)}
    return {"clients": clients, "right": right, "unchanged_replies": unchanged, "lost": len(lost)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        engraft.add_memories(path := Path(folder) / "store", texts="My dentist is Dr. Okafor.")
        with server(sys.executable, "-m", "engraft", "serve", "--memory", path, "--model", given.model) as served:
            print(json.dumps(crowd(served, path, 50)))
