# Every target sets up what it needs in .venv. The machine needs Python 3.11 or later, make and git.
PYTHON ?= python3
VENV ?= .venv
TEST_PROCESSES ?= 4
SEEDS ?= 1000
BIN := $(VENV)/bin
NODE := tests/extra/node
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check
PIN := $(BIN)/uv pip compile --quiet --python-version 3.11 --no-header --no-annotate

# The tests start hundreds of processes, each of which would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: help demo test test-extra test-floors test-newest test-versions test-windows simulate mutants chaos lint docs bench bench-upgrade bench-dashboard dashboard soak lock

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 18

# Taken as typed: a folder's name or a password may hold a dollar sign.
demo: override export FOLDER := $(value FOLDER)
demo: override export DATABASE_URL := $(value DATABASE_URL)
demo: $(VENV)/.base ## Catalogue a folder with two workers (FOLDER=..., DATABASE_URL=...)
	@$(BIN)/python -m examples.catalogue $${FOLDER:+-- "$$FOLDER"}

dashboard: $(VENV)/.dev ## Show the dashboard over a live sample workload (ARGS=--help)
	@$(BIN)/python -m examples.dashboard $(ARGS)

test: $(VENV)/.dev ## Run the tests, on SQLite and a throwaway PostgreSQL
	$(BIN)/pytest -n $(TEST_PROCESSES) --dist worksteal --ignore tests/extra $(ARGS)

test-extra: $(VENV)/.dev $(NODE)/node_modules/.package-lock.json ## Run the tests that need pgbouncer, chromium, node and npm on the PATH
	$(BIN)/pytest -n 2 tests/extra $(ARGS)

test-floors: $(VENV)/.dev ## Run the core tests with every dependency at its declared minimum
	@$(BIN)/python -m support.versions floors $(ARGS)

test-newest: $(VENV)/.dev ## Run the core tests on the newest Python and Django (needs micromamba)
	@$(BIN)/python -m support.versions newest $(ARGS)

test-versions: $(VENV)/.dev ## Run the tests on PostgreSQL 13 and 18 (needs micromamba)
	@$(BIN)/python -m support.versions servers $(ARGS)

test-windows: $(VENV)/.dev ## Run tests on Python for Windows, under Wine (needs micromamba)
	$(BIN)/mypy --platform win32 --cache-dir .mypy_cache/win32
	@$(BIN)/python -m support.windows $(ARGS)

simulate: $(VENV)/.dev ## Run the deterministic simulator (SEEDS=1000, ARGS="--store both")
	@$(BIN)/python -m simulation --seeds $(SEEDS) $(ARGS)

mutants: $(VENV)/.dev ## Break the stores in a copy, and check that the tests notice
	@$(BIN)/python -m simulation.mutants $(ARGS)

chaos: $(VENV)/.dev ## Run jobs through kills, crashes and a failover, and audit them (ARGS=--help)
	@$(BIN)/python -m chaos $(ARGS)

lint: $(VENV)/.dev ## Check style, types and layers
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.dev ## Build the manual's site in build/site, and check its links and the docstrings
	@$(BIN)/python -m support.manual

bench: $(VENV)/.dev $(VENV)/.bench ## Measure backwave beside pgqueuer, huey, DBOS, Celery and the release (ARGS=--help)
	@$(BIN)/python -m benchmarks $(ARGS)

bench-upgrade: $(VENV)/.dev ## Upgrade a million jobs under a released worker and producer (ARGS=--help)
	@$(BIN)/python -m benchmarks.upgrade $(ARGS)

bench-dashboard: $(VENV)/.dev ## Time the dashboard over a million jobs (ARGS=--help)
	@$(BIN)/python -m benchmarks.dashboard $(ARGS)

soak: $(VENV)/.bench ## Hold a steady load for ten minutes; fail if anything grows (ARGS=--help)
	@$(BIN)/python -m benchmarks.soak $(ARGS)

lock: $(VENV)/.dev ## Pin requirements/ again after a change to pyproject.toml
	$(PIN) pyproject.toml --universal --all-extras --group dev -o requirements/dev.txt
	$(PIN) pyproject.toml --universal --group bench -c requirements/dev.txt -o requirements/bench.txt
	$(PIN) pyproject.toml --all-extras --group floors --resolution lowest-direct --no-deps \
		| $(PIN) pyproject.toml --all-extras --group test -c - -o requirements/floors.txt
	$(PIN) pyproject.toml --universal --all-extras --group test --upgrade -o requirements/newest.txt

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("backwave needs Python 3.11 or later: name one with make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base: pyproject.toml requirements/dev.txt | $(BIN)/python
	$(INSTALL) --constraint requirements/dev.txt --editable .
	@touch $@

$(VENV)/.dev $(VENV)/.bench: $(VENV)/.%: requirements/%.txt $(VENV)/.base
	$(INSTALL) --requirement $<
	@touch $@

$(NODE)/node_modules/.package-lock.json: $(NODE)/package-lock.json
	cd $(NODE) && npm ci --silent --ignore-scripts --no-audit --no-fund
	@touch $@
