"""The scopes and the values of gated entries, each by itself."""

import numpy as np
import pytest

from engraft.autodiff.gradient import Differentiator
from engraft.methods.gated.scopes import Scopes
from engraft.methods.gated.values import _streams_inside_words
from engraft.overlay.gated import Kind
from engraft.runtime.batch import Line


@pytest.mark.parametrize(
    ("subject", "typed", "opens"),
    [
        *(
            ("wi-fi code", typed, True)
            for typed in ("Wi-Fi code", "WiFi code", "wifi code", "Wi-fi code", "WI-FI CODE")
        ),
        ("guest wi-fi", "guest Wi-Fi", True),
        ("E-mail list", "email list", True),
        ("Room 1-2", "Room 12", False),
    ],
)
def test_a_hyphenated_subject_is_found_as_people_type_it(miniature, subject, typed, opens):
    scopes = Scopes(miniature)
    assert ((Kind.NAME, scopes.after("So", f" {typed}")) in scopes.of_subject([subject])) == opens


def test_a_words_later_piece_is_trained_on_the_stream_at_its_own_place(miniature):
    saying = tuple(miniature.tokenise("Yusuf Adair grew up"))
    assert [miniature.text([token]) for token in saying] == ["Yusuf", " Ada", "ir", " grew", " up"]
    with Differentiator(miniature, "qwen4exp", ["layer.1"]) as differentiator:
        found = _streams_inside_words(saying, [saying, saying], differentiator)
        text = (*miniature.tokenise("\n"), *saying[:2])
        _, batch = next(differentiator.batches([Line(text, (len(text) - 1,))]))
        wanted = differentiator.streams(batch)["layer.1"][batch.cells[0][-1]]
    assert list(found) == [saying[2]]
    np.testing.assert_allclose(found[saying[2]], [wanted], atol=1e-5)
