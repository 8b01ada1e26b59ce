# Each target sets up what it needs in .venv. Only Python 3.11 or later has to be installed.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint format benchmarks

demo: .venv/installed-core
	$(BIN)/kwikbandit demo --out out/demo.html

test: lint
	NUMBA_BOUNDSCHECK=1 $(BIN)/pytest -n 2 $(PYTEST_ARGS)

lint: .venv/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/installed-test
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

benchmarks: .venv/installed-benchmarks
	$(BIN)/python -m benchmarks

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable ".$(if $(filter core,$*),,[$*])"
	touch $@
