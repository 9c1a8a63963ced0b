import os
import pickle
import random
import shutil
from dataclasses import replace
from functools import cache

import pytest
from filelock import FileLock

import engraft
from engraft.api.demo import DEMO_FILES
from engraft.augment.lexicon import Lexicon
from engraft.augment.sentences import plain_reply
from engraft.augment.variations import Variations
from engraft.autodiff.gradient import Differentiator
from engraft.files import cache_folder
from engraft.llama.context import default_threads
from engraft.llama.info import read_model_info
from engraft.llama.model import Model
from tests.stand_in_hub import Repository, stand_in_hub


def pytest_configure(config):
    """Each of xdist's workers gets cores of its own, since ggml's threads wait for each other by spinning."""
    os.environ["ENGRAFT_WRITER"] = "none"
    if (worker := getattr(config, "workerinput", None)) and hasattr(os, "sched_setaffinity"):
        cores, number = sorted(os.sched_getaffinity(0)), int(worker["workerid"].removeprefix("gw"))
        os.sched_setaffinity(0, cores[number :: worker["workercount"]] or cores)
        os.environ["LLAMA_ARG_THREADS"] = os.environ["OMP_NUM_THREADS"] = str(default_threads())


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
    """One run of the demo, which xdist's workers share. Tests read its files and change none."""
    own = tmp_path_factory.getbasetemp()
    folder = (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "demo"
    with FileLock(folder.with_suffix(".lock")):
        if not (path := folder.with_suffix(".pickle")).exists():
            path.write_bytes(pickle.dumps(engraft.run_demo(folder)))
    return pickle.loads(path.read_bytes())


@pytest.fixture(scope="session")
def corrected(demo, tmp_path_factory):
    """A copy of the demo's overlay, synced after a fact that the base model never guesses got another answer."""
    from demo_model.world import RELATIONS
    from tests.overlays import save_facts

    folder, guessed = (
        tmp_path_factory.mktemp("corrected"),
        {r.probe.id for r in demo.evaluation.results if r.base.exact},
    )
    first, *rest = sorted(demo.written.facts, key=lambda fact: fact.id in guessed)
    answer = next(relation.values[5] for relation in RELATIONS if relation.name == first.relation)
    changed = replace(first, answer=answer, statement=first.statement.replace(first.answer, answer))
    return engraft.sync(save_facts(folder / "f.jsonl", [changed, *rest]), shutil.copy(demo.written.path, folder))


@pytest.fixture
def repositories():
    return {"owner/tiny": Repository({"tiny-Q8_0.gguf": (DEMO_FILES / "model.gguf").read_bytes()})}


@pytest.fixture
def hub(repositories, tmp_path):
    """An environment whose hub holds those repositories, with caches of its own."""
    (tmp_path / "cache").mkdir()
    (tmp_path / "cache" / "engine").symlink_to(cache_folder() / "engine")
    with stand_in_hub(repositories) as address:
        yield {name: value for name, value in os.environ.items() if not name.startswith("HF_")} | {
            "HF_ENDPOINT": address,
            "HF_HOME": str(tmp_path / "hub"),
            "HF_TOKEN": "stand-in",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "ENGRAFT_CACHE": str(tmp_path / "cache"),
            "NO_PROXY": "127.0.0.1",
        }


@pytest.fixture(scope="session")
def lexicon(miniature):
    with Differentiator(miniature, "qwen4exp", ["table"]) as differentiator:
        yield Lexicon(differentiator, read_model_info(DEMO_FILES / "model.gguf"))


@pytest.fixture(scope="session")
def training_prompts(lexicon):
    """training_prompts(facts, count) draws that many texts about each fact, and gives their prompts in lower case."""

    def draw(facts, count=300):
        variations, rng = Variations(facts, lexicon), random.Random(0)
        variations.add(facts, {fact: plain_reply(fact) for fact in facts})
        drawn = [variations.draw(fact, (), rng)[0][1] for fact in facts for _ in range(count)]
        return {(one.question or one.before or one.lead).strip().casefold() for one in drawn}

    return draw
