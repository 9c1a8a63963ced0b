"""Builds the test model for rows: an instruct model in the `qwen4exp` architecture, with a table that it leans on.

The table and its layer are trained on Python's manual, which every installation has, and all else is frozen. The
result is kept in engraft's cache, and OUTPUT is a link to it. It takes 6.7 GB of disk, nearly all of it the table.
"""

import argparse
import hashlib
import json
import random
from pathlib import Path
from pydoc_data.topics import topics

from benchmarks.table_model.layer import TableLayer, addressing
from benchmarks.table_model.saving import save_model
from benchmarks.table_model.training import SITE, WINDOW, losses, own_chats, train
from engraft.files import cache_folder, make_folder, replacing, require_room
from engraft.llama.chat import Prompter
from engraft.llama.info import TABLE_SITE
from engraft.progress import silent
from engraft.session import Resources, Session

SOURCE = "hf:HuggingFaceTB/SmolLM2-135M-Instruct:Q8_0"
_HELD_OUT, _CHATS = 24, 64  # windows


def build(source: str, path: Path, rows_a_head: int, tokens: int) -> dict[str, float]:
    """Save the model, and return its losses on text that it was not trained on."""
    resources = Resources.of(silent, None)
    with Session(source, resources) as session:
        model = session.model
        paragraphs = dict.fromkeys(" ".join(part.split()) for topic in topics.values() for part in topic.split("\n\n"))
        whole = model.tokenise("\n\n".join(paragraphs))
        text = [tuple(whole[at : at + WINDOW + 1]) for at in range(0, len(whole) - WINDOW, WINDOW)]
        random.Random(0).shuffle(text)
        held_out, text, chats = text[:_HELD_OUT], text[_HELD_OUT:][: tokens // WINDOW], own_chats(model, _CHATS)
        table = addressing(session.info.width, rows_a_head, Prompter(model).end_of_reply()[-1])
        require_room(path, 20 * table.row_count)
        layer = TableLayer(table, [*text, *chats])
        with session.differentiator([SITE], WINDOW) as differentiator:
            train(layer, differentiator, text, chats)
        with replacing(path) as temporary:
            save_model(session.info.path, layer, temporary)
    with Session(path, resources) as session, session.differentiator([TABLE_SITE], WINDOW) as differentiator:
        return losses(differentiator, held_out)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("--source", default=SOURCE, help="a GGUF in the Llama architecture")
    parser.add_argument("--rows", type=int, default=20_000_000, help="of each head")
    parser.add_argument("--tokens", type=int, default=48_000, help="of text to train on")
    given = parser.parse_args()
    if given.output.exists() and not given.output.is_symlink():
        parser.error(f"{given.output} exists. Choose another name.")
    recipe = [given.source, given.rows, given.tokens, *map(Path.read_text, sorted(Path(__file__).parent.glob("*.py")))]
    kept = cache_folder() / "models" / f"table-{hashlib.sha256(repr(recipe).encode()).hexdigest()[:12]}.gguf"
    if not kept.exists():
        make_folder(kept.parent)
        print("Loss on held-out text:", json.dumps(build(given.source, kept, given.rows, given.tokens)))
    given.output.unlink(missing_ok=True)
    given.output.symlink_to(kept)
    print(f"{given.output} is a link to {kept}")
