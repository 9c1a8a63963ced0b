"""`engraft facts`"""

from pathlib import Path
from typing import Annotated

import typer

import engraft
from engraft.cli import results
from engraft.cli.display import showing_progress
from engraft.cli.options import WRITER_HELP, AsJson, FactsFile, Force, Output, Threads, group

app = group("Work with facts files.")

Writer = Annotated[str | None, typer.Option(help=f"{WRITER_HELP} By default, one that is fetched on first use.")]


@app.command()
def check(facts: FactsFile, writer: Writer = None, threads: Threads = None, as_json: AsJson = False) -> None:
    """Show the facts as they are understood, or every line that is wrong."""
    with showing_progress() as progress:
        understood = engraft.read_facts(facts, writer=writer, threads=threads, progress=progress)
    results.say_facts(understood, as_json)


@app.command()
def reword(
    facts: FactsFile, output: Output, writer: Writer = None, threads: Threads = None, force: Force = False
) -> None:
    """Save the facts with more wordings from a writer, to be read and edited."""
    with showing_progress() as progress:
        made = engraft.reword_facts(facts, writer, output, force=force, threads=threads, progress=progress)
    results.say_saved_facts(made, output)


@app.command()
def extract(
    documents: Annotated[list[Path], typer.Argument(help="Documents, tables or folders.")],
    output: Output,
    writer: Writer = None,
    threads: Threads = None,
    force: Force = False,
) -> None:
    """Save the facts of documents, each with the passage that states it, to be read and edited."""
    with showing_progress() as progress:
        found = engraft.extract_facts(documents, writer, output, force=force, threads=threads, progress=progress)
    results.say_saved_facts(found, output)
