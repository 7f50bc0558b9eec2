# Everything here needs only python3 (3.11 or newer) and make.
PYTHON ?= python3
LOG ?= sqlite
BIN := .venv/bin
VENV := .venv/.installed
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadfile

.PHONY: help install demo test quick soak lint bench

help: ## List these targets
	@sed -n 's/^\([a-z]*\):.*## /\1\t/p' Makefile

install: $(VENV) ## Make .venv, with Gangline and its development tools

demo: $(VENV) ## Play a short story on a local cluster; LOG=kafka uses Kafka
	@$(BIN)/gangline demo --log $(LOG)

test: $(VENV) ## Run the tests, on the real control plane and Kafka too
	$(PYTEST) -m "not soak" $(ARGS)

quick: $(VENV) ## Run only the tests that need no download
	$(PYTEST) -m "not real and not soak" $(ARGS)

soak: $(VENV) ## Run the slow tests that `test` leaves out
	$(BIN)/pytest -m soak $(ARGS)

lint: $(VENV) ## Check style, types and layers
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV) ## Run the benchmarks
	$(BIN)/python -m benchmarks $(ARGS)

$(VENV): pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit("Gangline needs Python 3.11 or newer: make PYTHON=python3.11" if sys.version_info < (3, 11) else 0)'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	@touch $@
