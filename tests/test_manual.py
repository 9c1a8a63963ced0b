"""The manual against the product."""

import re
import shlex
from pathlib import Path

import typer.main

import engraft
from engraft.cli.main import app
from tests.commands import ENGRAFT, run, server

PROJECT = Path(__file__).parents[1]


def test_the_quick_start_runs(hub, repositories, tmp_path):
    """With the miniature standing in for the model that it downloads."""
    making, using = re.findall(r"```sh\n(.*?)```", (PROJECT / "README.md").read_text(encoding="utf-8"), re.DOTALL)[:2]
    for line in making.splitlines():
        assert run(*shlex.split(line, comments=True), "--dry-run", cwd=PROJECT).returncode == 0

    repositories[re.search(r"model get (\S+)", using)[1]] = repositories["owner/tiny"]
    *lines, serving = using.splitlines()
    script = "\n".join(["set -e", f'engraft() {{ {shlex.join(ENGRAFT)} "$@"; }}', *lines])
    result = run("bash", "-c", script, cwd=tmp_path, env=hub)
    assert result.returncode == 0, result.stderr
    with server(*ENGRAFT, *shlex.split(serving, comments=True)[1:], cwd=tmp_path, env=hub) as post:
        asked = {"messages": [{"role": "user", "content": "What is the home town of Orla Venn?"}], "temperature": 0}
        assert "Tromsø" in post("/v1/chat/completions", asked | {"max_tokens": 32})["choices"][0]["message"]["content"]


def test_every_command_and_function_is_in_the_manual():
    page = (PROJECT / "docs" / "commands.md").read_text(encoding="utf-8")
    commands = [
        f"{name} {inner}".strip()
        for name, command in typer.main.get_command(app).commands.items()
        for inner in getattr(command, "commands", [""])
    ]
    functions = [f"{name}(" for name in engraft.__all__ if name.islower()]
    assert len(commands) > 20
    assert [name for name in commands + functions if f"`{name}" not in page] == []


def test_every_link_between_the_pages_leads_somewhere():
    for page in [*PROJECT.glob("*.md"), *PROJECT.glob("docs/*.md"), *PROJECT.glob("reports/*.md")]:
        for file, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
            target = page.parent / (file or page.name)
            assert target.exists(), (page.name, file)
            titles = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE) if heading else [""]
            assert heading in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles], page.name
