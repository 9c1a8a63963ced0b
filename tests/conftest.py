from functools import cache

import pytest

import engraft
from engraft.demonstrating import DEMO_FILES
from engraft.runtime.model import Model


@pytest.fixture(scope="session")
def small(tmp_path_factory):
    """small(architecture) is a random model: (in transformers, as an F32 GGUF)."""
    from tests.small_models import random_model, save_gguf

    @cache
    def make(architecture, seed=0):
        model = random_model(architecture, seed)
        return model, save_gguf(model, tmp_path_factory.mktemp(architecture))

    return make


@pytest.fixture(scope="session")
def miniature():
    with Model(DEMO_FILES / "model.gguf", trainable=True) as model:
        yield model


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """One run of the demo. Tests read its files and change none."""
    return engraft.run_demo(tmp_path_factory.mktemp("demo"))
