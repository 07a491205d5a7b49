PYTHON ?= python3
BIN := .venv/bin
# Without cached bytecode, each process of a service takes seconds longer to start.
unexport PYTHONDONTWRITEBYTECODE
# Each of these processes starts services of its own, which take about 2 GB.
PYTEST := $(BIN)/pytest --numprocesses logical --maxprocesses 4 --dist loadfile

.PHONY: demo test studies browsers lint bench lock

demo: .venv/with-base
	$(BIN)/heterocell demo

test: .venv/with-test
	$(PYTEST) -m 'not study' --ignore tests/explorer $(PYTEST_ARGS)

studies: .venv/with-test
	$(PYTEST) -m study --ignore tests/explorer $(PYTEST_ARGS)

# These run alone, since a page on a busy machine can redraw under a click.
browsers: .venv/with-test
	$(BIN)/pytest tests/explorer $(PYTEST_ARGS)

bench: .venv/with-bench
	$(BIN)/python benchmarks/run.py $(BENCH)

lint: .venv/with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict -p heterocell
	$(BIN)/lint-imports --no-cache

# Needs uv.
lock:
	uv pip compile pyproject.toml --all-extras --universal --python-version 3.11 \
		--no-header --no-annotate --quiet --output-file requirements.lock

.venv/pyvenv.cfg:
	$(PYTHON) -m venv .venv

.venv/with-%: pyproject.toml requirements.lock | .venv/pyvenv.cfg
	$(BIN)/pip install --quiet --disable-pip-version-check --constraint requirements.lock \
		--editable '.$(if $(filter base,$*),,[$*])'
	touch $@
