from engraft.cli.main import run

run()
