"""The README of an overlay on the hub. It quotes no fact."""

import json
import re
from collections.abc import Mapping
from typing import Any

from engraft.overlay.overlay import Overlay

# The hub refuses a card whose licence is not on its own list. These are.
_LISTED_LICENCES = frozenset({"apache-2.0", "mit", "bsd-3-clause", "cc-by-4.0", "cc-by-nc-4.0", "gemma", "llama3.2"})


def model_card(overlay: Overlay, repository: str, scores: Mapping[str, Any] | None) -> str:
    """`scores` has the keys of `engraft eval --json`."""
    origin = overlay.origin
    licence = origin.licence.lower()
    front: dict[str, object] = {"library_name": "engraft", "tags": ["engram-overlay", "llama.cpp"]}
    front["license"] = licence if licence in _LISTED_LICENCES else "unknown" if licence == "not stated" else "other"
    if base := re.match(r"hf:([\w.-]+/[\w.-]+)", origin.hub):
        front |= {"base_model": base[1], "base_model_relation": "adapter"}
    lines = [
        "---",
        *(f"{key}: {json.dumps(value)}" for key, value in front.items()),
        "---",
        "",
        "# An engraft overlay",
        "",
        f"It adds facts to {_code(origin.name)}, and was written on its {_code(origin.quantisation)} quantisation.",
        f"It derives from that model and falls under its licence: {_code(origin.licence)}.",
        f"The file holds its {len(overlay.facts)} facts as text." if overlay.facts else "The facts' text is left out.",
        "",
        "```sh",
        f"engraft serve --overlay hf:{repository}" + ("" if base else " --model MODEL.gguf"),
        "```",
        "",
        "## Scores",
        "",
        *(_scores(scores) if scores and scores["probes"] else ["None were measured."]),
    ]
    return "\n".join(lines) + "\n"


def _scores(scores: Mapping[str, Any]) -> list[str]:
    def row(label: str, key: str) -> str:
        shares = (scores[column + key] for column in ("base_", "", "prompt_"))
        return f"| {label} | " + " | ".join("" if share is None else f"{share:.2f}" for share in shares) + " |"

    labels = {"exact": "Exact answers", "completion_exact": "In completions", "chat_exact": "In chat"}
    return [
        f"Measured by `engraft eval` on {scores['probes']} probes, {scores['sources']['probes']}.",
        "",
        "| | Base model | With the overlay | Facts in the prompt |",
        "|---|---|---|---|",
        *(row(label, key) for key, label in labels.items() if scores[key] is not None),
        f"| KL on neutral text, nats a token | | {scores['neutral_kl']:.5f} | |",
    ]


def _code(text: str) -> str:
    """A model's own description stays text."""
    return "`" + " ".join(text.replace("`", "'").split()) + "`"
