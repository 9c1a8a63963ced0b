import numpy as np
import pytest

from engraft.api.demo import DEMO_FILES
from engraft.llama.batch import Line, pack_equal
from engraft.llama.context import Context
from engraft.llama.generate import generate
from engraft.llama.model import Model


def test_a_shared_start_changes_no_continuation(small):
    prompts = [[40, 41, 42, 43], [40, 41, 50], [40, 41, 42, 43], [60]]
    with Model(small("llama")[1]) as model, Context(model, sequences=4, exact=True) as context:
        apart = list(generate(context, prompts, [5] * 4))
        assert list(generate(context, prompts, [5] * 4, share=True)) == apart


@pytest.mark.parametrize(("sequences", "length"), [(1, 40), (4, 12)])
def test_weights_repacked_for_this_processor_give_the_files_own_logits(miniature, sequences, length):
    tokens = tuple(miniature.tokenise("Hugo Marlan grew up in Porto, and competes in rowing. " * 8)[:length])
    batch = pack_equal([Line(tokens, tuple(range(length)))] * sequences, length, sequences)
    with Model(DEMO_FILES / "model.gguf") as model, Context(model, sequences=sequences) as repacked:
        given = np.array(repacked.decode(batch))
    with Context(miniature, sequences=sequences) as plain:
        wanted = np.array(plain.decode(batch))
    assert np.linalg.norm(given - wanted) < 0.05 * np.linalg.norm(wanted)
