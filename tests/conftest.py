from functools import cache

import pytest

from engraft.runtime.build import build_engine


@pytest.fixture(scope="session")
def small(tmp_path_factory):
    """small(architecture) is a random model: (in transformers, as an F32 GGUF)."""
    from tests.small_models import random_model, save_gguf

    @cache
    def make(architecture, seed=0):
        model = random_model(architecture, seed)
        return model, save_gguf(model, tmp_path_factory.mktemp(architecture))

    return make
