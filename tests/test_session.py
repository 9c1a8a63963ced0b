import json
import shutil
import subprocess

import pytest

import engraft
from engraft.api.demo import DEMO_FILES
from engraft.llama.model import Model
from engraft.overlay.format import load_overlay
from engraft.session import Resources
from tests import commands
from tests.overlays import save_facts
from tests.scripted_writer import chat_reply, scripted

MODEL = DEMO_FILES / "model.gguf"
PET, TOWN = engraft.Fact("a", "Orla Venn", "gecko", "pet"), engraft.Fact("b", "Milo Tarberg", "Porto", "home town")


@pytest.fixture(scope="module")
def overlay(tmp_path_factory):
    folder = tmp_path_factory.mktemp("session")
    return engraft.write(save_facts(folder / "f", [PET]), MODEL, folder / "o.ovl", max_time=0.01, method="edit").path


@pytest.fixture
def opened(monkeypatch):
    """The --gpu-layers of each model that is opened."""
    found, load = [], Model.__init__

    def watched(self, path, **options):
        found.append(options["hardware"].gpu_layers if "hardware" in options else "only mapped")
        load(self, path, **options)

    monkeypatch.setattr(Model, "__init__", watched)
    return found


@pytest.mark.parametrize("onto", [False, True])
def test_a_write_opens_its_model_once(overlay, opened, tmp_path, onto):
    options = {"onto": overlay if onto else None, "max_time": 0.01, "max_memory": 1 << 40, "gpu_layers": 0}
    engraft.write(save_facts(tmp_path / "f", [TOWN]), MODEL, tmp_path / "o.ovl", **options)
    assert [layers for layers in opened if layers != "only mapped"] == [0]


def test_the_devices_reach_the_model_in_every_function_that_takes_them(overlay, opened, tmp_path, monkeypatch):
    monkeypatch.setattr(Resources, "time_is_up", True)
    command = subprocess.Popen.__init__

    def watched(self, arguments, **options):
        if "llama-server" in str(arguments[0]):
            opened.append(int(arguments[arguments.index("-ngl") + 1]))
        command(self, arguments, **options)

    monkeypatch.setattr(subprocess.Popen, "__init__", watched)
    engraft.sync(save_facts(tmp_path / "f", [PET, TOWN]), shutil.copy(overlay, tmp_path), MODEL, gpu_layers=1)
    engraft.bake(overlay, tmp_path / "baked.gguf", MODEL, gpu_layers=2)
    with engraft.Comparison(overlay, MODEL, gpu_layers=4):
        assert [layers for layers in opened if layers != "only mapped"] == [1, 2, 2, 4]


def test_sync_asks_its_writer_about_the_changed_subjects_alone(overlay, tmp_path, monkeypatch):
    monkeypatch.setattr("engraft.augment.writers.cache_folder", lambda: tmp_path)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(Resources, "time_is_up", True)
    facts, trained = save_facts(tmp_path / "f", [PET, TOWN]), []
    for name, writer in (("plain", None), ("reworded", "{}#big")):
        with scripted(chat_reply('{"wordings": ["Milo Tarberg was raised in Porto."]}')) as (address, seen):
            copy = shutil.copy(overlay, tmp_path / name)
            trained.append(engraft.sync(facts, copy, MODEL, writer=writer and writer.format(address)).path.read_bytes())
    assert ("Milo" in repr(seen), "Orla" in repr(seen), trained[0] == trained[1]) == (True, False, False)


def test_the_commands_pass_their_device_flags_on(overlay, tmp_path):
    for command in (
        ("sync", overlay.with_name("f"), "--overlay", overlay),
        ("overlay", "bake", overlay, "-o", tmp_path / "baked.gguf"),
        ("inspect", overlay, "--text", "Orla"),
        ("chat", "--compare", "--overlay", overlay),
    ):
        result = commands.engraft(*command, "--threads", 1, "--gpu-layers", 0, "--rpc", "no-port")
        commands.assert_refused(result, "host:port")


def test_write_prints_json(tmp_path):
    facts = save_facts(tmp_path / "f", [engraft.Fact("a", "Orla Venn", "Qzx 4071 Wvy", "code")])  # one step is too few
    command = ("write", facts, "-m", MODEL, "-o", tmp_path / "o.ovl", "--json")
    assert json.loads(commands.engraft(*command, "--dry-run").stdout).keys() >= {"seconds", "memory", "recomputes"}
    printed = json.loads(commands.engraft(*command, "--max-time", "0.01").stdout)
    assert (printed["path"], printed["facts"], printed["weak"]) == (str(tmp_path / "o.ovl"), 1, ["a"])
    assert (list(printed["causes"]), printed["held_out_success"] < 0.5) == (["a"], True)


def test_another_seed_trains_other_values(tmp_path):
    brief = {"settings": {"max_epochs": 1, "retries": 0}, "force": True}
    first, second = (load_overlay(engraft.write([PET], MODEL, tmp_path / "o", seed=n, **brief).path) for n in (0, 1))
    assert first.row_deltas.tobytes() != second.row_deltas.tobytes()
