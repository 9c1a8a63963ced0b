"""What each release offered to programs is still there."""

import json
from pathlib import Path

import pytest

from tests.interface import surface


@pytest.fixture(params=["0.1.0"])
def released(request):
    return json.loads((Path(__file__).with_name("kept") / f"{request.param}.json").read_text(encoding="utf-8"))


def lost(old, new):
    missing = {name: set(items) - set(new[name]) if name in new else "all" for name, items in old.items()}
    return {name: items for name, items in missing.items() if items}


def test_every_call_that_was_valid_still_is(released):
    def positional(parameters):
        return [parameter for parameter in parameters if parameter.startswith("positional")]

    now = surface.signatures()
    assert lost(released["signatures"], now) == {}
    for name, old in released["signatures"].items():
        assert positional(now[name])[: len(positional(old))] == positional(old), name
        assert [new for new in set(now[name]) - set(old) if "=" not in new and not new.startswith("var_")] == [], name


def test_every_command_and_flag_is_still_there_and_no_new_one_is_required(released):
    def bare(commands):
        return {name: [flag.rstrip("!") for flag in flags] for name, flags in commands.items()}

    old, now = released["commands"], surface.commands()
    assert lost(bare(old), bare(now)) == {}
    assert [(name, flag) for name in old for flag in set(now[name]) - set(old[name]) if flag.endswith("!")] == []


def test_every_json_key_is_still_printed(released):
    assert lost(released["json_keys"], surface.json_keys()) == {}
