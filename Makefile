PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
ISOLATED := PATH="$(BIN):$$PATH" tests/rig/private-network
# An editable install belongs to one checkout, so the stamp names it.
READY := $(VENV)/.ready-$(firstword $(shell pwd | cksum))

.PHONY: demo quick test lint servers bench matrix

demo: $(READY)
	$(BIN)/otel-wf demo

# Most tests wait for Toil or a server, so more processes than cores pay off.
test: $(READY)
	$(ISOLATED) pytest -n 3 --dist loadfile -m "not long" $(ARGS)

quick: $(READY)
	$(ISOLATED) pytest -n 2 --dist loadfile -m "not end_to_end and not long" $(ARGS)

lint: $(READY) node_modules/.ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	node_modules/.bin/eslint otel_wf/report/assets
servers:
	tests/rig/install-servers

bench: $(READY)
	$(ISOLATED) python -m benchmarks $(ARGS)

matrix: $(READY)
	tests/rig/install-servers matrix
	PATH="$(BIN):$$PATH" tests/rig/matrix $(VENV)/matrix 3.11/9.6.0/lowest 3.10/8.2.0 3.13/9.5.0 3.10/9.6.0 3.13/9.6.0
	PATH="$(BIN):$$PATH" tests/rig/snakemake-matrix $(VENV)/matrix 8.0.0 8.30.0 9.9.0
	$(ISOLATED) pytest -m long
	$(ISOLATED) python -m benchmarks.thousand_jobs

# Without compiled bytecode, each Toil worker takes three times as long to start.
$(READY): pyproject.toml otel_wf.pth
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	test -x $(BIN)/uv || $(BIN)/python -m pip install -q uv
	$(BIN)/uv pip install -q --compile-bytecode --python $(BIN)/python -e ".[cwl,wdl,snakemake,dev]"
	$(BIN)/python -m compileall -q otel_wf
	rm -f $(VENV)/.ready-*
	touch $@

node_modules/.ready: package.json
	npm install --loglevel=error --no-audit --no-fund --ignore-scripts --no-package-lock
	touch $@
