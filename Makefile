# Each target sets up what it needs in .venv. Only Python 3.11 or later has to be installed.
PYTHON ?= python3
BIN := .venv/bin
# Compiling only the modules that get imported, once, is much quicker than compiling all or keeping none.
INSTALL := -m pip install --quiet --disable-pip-version-check --no-compile
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test pytest test-lowest lint format docs benchmarks

demo: .venv/installed-core
	$(BIN)/kwikbandit demo --out out/demo.html

# Linting uses one core and the tests start slowly, so they run side by side.
test:
	$(MAKE) --no-print-directory -j2 lint pytest

pytest: .venv/installed-test
	NUMBA_BOUNDSCHECK=1 $(BIN)/pytest -n 2 --dist worksteal $(PYTEST_ARGS)

# The tests that lean most on other libraries, with each of those at the lowest version that is declared.
test-lowest: .venv/lowest/installed
	NUMBA_CACHE_DIR=.venv/lowest/kernels .venv/lowest/bin/pytest tests/cli/test_main.py \
		tests/cli/test_fit_and_evaluate.py tests/tables tests/persistence/test_released.py \
		tests/features/test_named_rows.py tests/loop/test_export.py \
		tests/service/test_application.py tests/service/test_keys.py tests/service/test_http.py

lint: .venv/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/installed-test
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

docs: .venv/installed-docs
	$(BIN)/mkdocs build --strict
	@echo "The manual is in out/manual/index.html"

benchmarks: .venv/installed-benchmarks
	$(BIN)/python -m benchmarks

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/lowest/installed: pyproject.toml
	$(PYTHON) -m venv .venv/lowest
	$(PYTHON) .ci/lowest.py > .venv/lowest/constraints.txt
	.venv/lowest/bin/python $(INSTALL) \
		--constraint .venv/lowest/constraints.txt --editable ".[all]" fastapi httpx hypothesis psutil pytest xlsxwriter
	touch $@

.venv/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python $(INSTALL) --editable ".$(if $(filter core,$*),,[$*])"
	touch $@ $(if $(filter test,$*),.venv/installed-docs)
