"""Models on other devices than the CPU: two RPC servers on loopback, and any GPU that the engine was built for."""

import json
import os
import re
from pathlib import Path

import pytest

import engraft
from engraft.api.demo import DEMO_FILES
from engraft.api.evaluate import scoring_server
from engraft.formats.facts import read_probes
from engraft.llama.context import Context
from engraft.llama.devices import ANY, Device, Hardware, accelerators, fitted
from engraft.llama.info import read_model_info
from engraft.llama.model import Model
from engraft.llama.source import PIN
from engraft.measure.asking import Column
from engraft.measure.subjects import Subjects
from engraft.progress import silent
from engraft.session import Resources
from tests import commands
from tests.autodiff.test_gradient import engine_gradients, random_problem, relative_error
from tests.overlays import feed, save_facts
from tests.small_models import ARCHITECTURES

MODEL = DEMO_FILES / "model.gguf"


@pytest.fixture(scope="module")
def servers():
    with commands.rpc_server() as first, commands.rpc_server() as second:
        yield first, second


def worst_error(path, hardware, **options):
    problem = random_problem(path, (11, 7, 18))
    ours, plain = engine_gradients(path, problem, hardware, **options)[2], engine_gradients(path, problem)[2]
    worst = max(relative_error(a[site], b[site]) for a, b in zip(ours, plain, strict=True) for site in b)
    print(f"{Path(path).parent.name} {hardware}: {worst:.1e}")
    return worst


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("layers", [None, 2])
def test_the_gradient_over_two_rpc_servers_is_the_cpus(small, servers, architecture, layers):
    assert worst_error(small(architecture)[1], Hardware(layers, servers), recompute=layers is not None) < 1e-4


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("layers", [None, 2])
def test_the_gradient_on_a_gpu_is_the_cpus(small, architecture, layers):
    if not accelerators(ANY):
        pytest.skip("the engine has no GPU here")
    assert worst_error(small(architecture)[1], Hardware(layers)) < 1e-2  # GPUs multiply in F16


@pytest.mark.parametrize("architecture", ["qwen4exp", "granitemoe"])
def test_the_gradient_with_a_layers_experts_on_the_cpu_is_the_cpus(small, servers, architecture):
    assert worst_error(small(architecture)[1], Hardware.of(None, servers[0], n_cpu_moe=2)) < 1e-4


def test_the_engine_puts_each_weight_where_the_options_say_and_the_doctor_says_so(servers):
    def placed(**options):
        hardware, found = Hardware.of(options.pop("gpu_layers", None), servers[0], **options), {}

        def watch(node, _):
            found.update({w.storage.name: w.is_host_weight for w in node.sources if w and w.is_weight})
            return False

        with Model(MODEL, trainable=True, hardware=hardware) as model, Context(model, exact=True, watcher=watch) as run:
            feed(run, [5, 6, 7])
        matrices = {name: on_cpu for name, on_cpu in found.items() if name.startswith("blk.")}
        assert matrices == {name: hardware.is_on_cpu(name, 3) for name in matrices}
        return {name.removesuffix(".weight") for name, on_cpu in matrices.items() if on_cpu}

    first = {f"blk.0.ffn_{part}_exps" for part in ("up", "down", "gate")}
    assert (placed(), placed(n_cpu_moe=1), len(placed(cpu_moe=True))) == (set(), first, 9)
    assert placed(override_tensor=r"1\.ffn_up_e=CPU,2\.ffn_up_e=CPU") == {"blk.1.ffn_up_exps", "blk.2.ffn_up_exps"}
    assert {name[:5] for name in placed(gpu_layers=2)} == {"blk.0", "blk.1"}
    shown = commands.engraft("doctor", "-m", MODEL, "--rpc", servers[0], "-ncmoe", 2).stdout
    assert "The experts of these layers stay on the CPU: 0, 1." in shown


def test_a_write_with_experts_on_the_cpu_has_the_same_recall(demo, servers, tmp_path):
    facts, exact = demo.written.facts[:2], []
    probes = tmp_path / "probes.json"
    probes.write_text(
        json.dumps([vars(r.probe) for r in demo.evaluation.results if r.probe.id in {f.id for f in facts}])
    )
    for options in ({}, {"rpc": servers[0], "n_cpu_moe": 1}):
        path = engraft.write(facts, demo.model, tmp_path / "o.ovl", force=True, **options).path
        with scoring_server(read_model_info(demo.model), [path], Resources.of(silent, None, **options)) as server:
            exact.append(sum(reply.exact for reply in Column(server, Subjects(facts)).probes(read_probes(probes))))
    print(exact, "of", len(read_probes(probes)))
    assert min(exact) > len(read_probes(probes)) / 2 and abs(exact[0] - exact[1]) <= 1  # the two round differently


@pytest.mark.parametrize(
    ("text", "cause"), [("exps", "no buffer"), ("(=CPU", "no regular"), ("exps=GPU9", "among CPU")]
)
def test_a_bad_override_is_refused(text, cause):
    with pytest.raises(engraft.InputError, match=cause):
        engraft.doctor(MODEL, override_tensor=text)


def test_a_write_over_rpc_is_served_over_rpc(demo, servers, tmp_path):
    facts, rpc = save_facts(tmp_path / "f", demo.written.facts[:1]), ("--rpc", ",".join(servers))
    found = json.loads(commands.engraft("doctor", "-m", demo.model, *rpc, "--json").stdout)
    assert {device["description"] for device in found["devices"]} > set(servers)
    assert (found["model"]["gpu_layers"], "DELTA_RULE_BACK" in found["model"]["ops_on_cpu"]) == (3, False)
    assert commands.engraft("write", facts, "-m", demo.model, "-o", tmp_path / "o.ovl", *rpc).returncode == 0
    fact = demo.written.facts[0]
    with commands.server(*commands.ENGRAFT, "serve", "--overlay", tmp_path / "o.ovl", *rpc) as post:
        body = {"prompt": f"The {fact.relation} of {fact.subject} is", "n_predict": 12, "temperature": 0}
        assert fact.answer in post("/completion", body)["content"]


def test_a_server_that_is_misspelt_or_not_there_is_named(demo):
    for address, phrase in (("localhost", "host:port"), (f"127.0.0.1:{commands.free_port()}", "Cannot reach")):
        with pytest.raises(engraft.InputError, match=phrase):
            engraft.doctor(demo.model, rpc=address)


@pytest.mark.parametrize(
    ("rooms", "given", "layers", "experts"),
    [
        ([410], {}, None, []),
        ([240], {}, None, [0, 1]),
        ([120, 120], {}, None, [0, 2]),
        ([51], {}, None, [0, 1, 2, 3]),
        ([35], {}, 3, [0, 1, 2, 3]),
        ([5], {}, 0, [0, 1, 2, 3]),
        ([240], {"n_cpu_moe": 1}, 3, [0, 1]),
        ([5], {"gpu_layers": 5}, 5, []),
    ],
)
def test_experts_go_to_the_cpu_before_whole_layers_until_the_rest_fits(rooms, given, layers, experts):
    weights = {"token_embd.weight": 1000, "output.weight": 10}
    weights |= {f"blk.{n}.{name}": size for n in range(4) for name, size in (("attn_q", 10), ("ffn_up_exps", 90))}
    devices = [Device(0, "", "", "gpu", room * 4 // 3 + 1, 0) for room in rooms]
    chosen = fitted(Hardware.of(**{"gpu_layers": None, "rpc": ()} | given), devices, weights, 4)
    assert (chosen.gpu_layers, [n for n in range(4) if chosen.is_on_cpu(f"blk.{n}.ffn_up_exps", 4)]) == (
        layers,
        experts,
    )


def test_the_doctor_describes_the_cpu():
    result = commands.engraft("doctor")
    assert (result.returncode, "CPU" in result.stdout, "GB free" in result.stdout) == (0, True, True)


def test_the_doctor_forecasts_a_write_and_its_report_gives_no_path_or_address_away(servers):
    flags, environment = ("-m", MODEL, "--rpc", servers[0], "--self-test"), os.environ | {"GGML_VK_DISABLE_F16": "1"}
    said, block, _ = commands.engraft("doctor", *flags, env=environment).stdout.split("```")
    assert re.search(r"To train 20 facts.* about [1-9]\d* (s|min)", said)
    assert servers[0] in said
    rows = dict(line.split(maxsplit=1) for line in block.strip().splitlines())
    assert (rows["agrees"], rows["gpu_layers"], rows["GGML_VK_DISABLE_F16"]) == ("True", "3", "1")
    assert PIN["commit"][:9] in rows["versions"] and rows["gradient"].startswith("off by")
    assert "/" not in block and "127.0.0.1" not in block
