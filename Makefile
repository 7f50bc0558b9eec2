# Everything here needs only python3 (3.11 or newer) and make.
PYTHON ?= python3
LOG ?= sqlite
BIN := .venv/bin
VENV := .venv/.installed
# Tests on the real control plane often wait, so three keep two cores busy.
PYTEST := $(BIN)/pytest --numprocesses 3 --dist loadfile

.PHONY: help install demo test quick soak containers lint bench

help: ## List these targets
	@sed -n 's/^\([a-z]*\):.*## /\1\t/p' Makefile

install: $(VENV) ## Make .venv, with Gangline and its development tools

demo: $(VENV) ## Play a short story on a local cluster; LOG=kafka uses Kafka
	@$(BIN)/gangline demo --log $(LOG)

test: $(VENV) ## Run the tests, on the real control plane and Kafka too
	$(PYTEST) -m "not soak and not containers" $(ARGS)

quick: $(VENV) ## Run only the tests that need no download
	$(PYTEST) -m "not real and not soak and not containers" $(ARGS)

soak: $(VENV) ## Run the slow tests that `test` leaves out
	$(BIN)/pytest -m soak $(ARGS)

containers: $(VENV) ## Run real kubelets, the image, the chart and Compose; needs root
	$(BIN)/python -m tests.containers tests/containers $(ARGS)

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
