"""`engraft facts`"""

from pathlib import Path
from typing import Annotated

import typer

import engraft
from engraft.cli import results
from engraft.cli.display import with_progress
from engraft.cli.options import WRITER_HELP, AsJson, FactsFile, Force, Output, Threads, group

app = group("Work with facts files.")

Writer = Annotated[str | None, typer.Option(help=f"{WRITER_HELP} By default, one that is fetched on first use.")]


@app.command()
def check(facts: FactsFile, writer: Writer = None, threads: Threads = None, as_json: AsJson = False) -> None:
    """Show the facts as they are understood, or every line that is wrong."""
    results.say_facts(with_progress(engraft.read_facts, facts, writer=writer, threads=threads), as_json)


@app.command()
def reword(
    facts: FactsFile, output: Output, writer: Writer = None, threads: Threads = None, force: Force = False
) -> None:
    """Save the facts with more wordings from a writer, to be read and edited."""
    made = with_progress(engraft.reword_facts, facts, writer, output, force=force, threads=threads)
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
    found = with_progress(engraft.extract_facts, documents, writer, output, force=force, threads=threads)
    results.say_saved_facts(found, output)
