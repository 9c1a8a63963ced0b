# Each target does all of its own set-up.

PYTHON ?= python3
BIN := .venv/bin
# llama-cpp-python is wanted for its bindings alone. Left to itself, it would compile a second, unpatched llama.cpp.
INSTALL := CMAKE_ARGS=-DLLAMA_BUILD=OFF $(BIN)/python -m pip install --quiet --disable-pip-version-check

.PHONY: demo setup browser test lint fuzz wheel gpu-check

demo: .venv/installed
	$(BIN)/engraft demo

setup: .venv/installed-all
	$(BIN)/engraft engine build

# The pages' tests need a browser: Debian's where it can be installed, and else Playwright's own.
browser: .venv/installed-all
	@command -v chromium || command -v chromium-browser || command -v google-chrome \
	    || { [ "$$(id -u)" = 0 ] && apt-get update -qq && apt-get install -y -qq chromium; } \
	    || $(BIN)/playwright install chromium

test: setup browser
	$(BIN)/python -m compileall -q engraft
	$(BIN)/pytest -n 2 --dist loadfile

fuzz: setup
	$(BIN)/python -m benchmarks.fuzz --count 3000

wheel: .venv/installed
	$(INSTALL) --editable ".[release]"
	$(BIN)/python -m release.wheel $(if $(BACKEND),--backend $(BACKEND))

gpu-check: .venv/installed
	$(INSTALL) pytest
	$(BIN)/python -m benchmarks.gpu_check $(if $(BACKEND),--backend $(BACKEND))

lint: .venv/installed-all
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

.venv/installed-all: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --constraint constraints.txt --editable ".[convert,dev]"
	touch $@ .venv/installed
