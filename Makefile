# Each target installs what it needs into .venv. PYTHON must be 3.11 or later.
PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
DEV_INSTALLED := .venv/dev-installed
PEERS_INSTALLED := .venv-peers/installed

.PHONY: demo test lint schemas dashboards soak fuzz bench

demo: $(INSTALLED)
	$(BIN)/fleetprof demo $(ARGS)

test: $(DEV_INSTALLED)
	$(BIN)/pytest $(ARGS)

lint: $(DEV_INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

schemas: $(INSTALLED)
	$(BIN)/python -m fleetprof.records.json_schema schemas

dashboards: $(DEV_INSTALLED)
	$(BIN)/python -m ops.grafana.generate

soak: $(DEV_INSTALLED)
	$(BIN)/python -m tests.faults.soak $(ARGS)

fuzz: $(DEV_INSTALLED)
	$(BIN)/python -m tests.fuzz $(ARGS)

bench: $(DEV_INSTALLED) $(PEERS_INSTALLED)
	$(BIN)/python -m benchmarks.throughput --quix-python .venv-peers/bin/python
	$(BIN)/python -m benchmarks.memory
	$(BIN)/python -m benchmarks.scaling
	$(BIN)/python -m benchmarks.costs $(ARGS)

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

$(DEV_INSTALLED): $(INSTALLED)
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

$(PEERS_INSTALLED): benchmarks/requirements.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --quiet --requirement $<
	touch $@
