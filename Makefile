PYTHON ?= python3
VENV ?= .venv
JOBS ?= 2
BIN := $(abspath $(VENV))/bin
export PATH := $(BIN):$(PATH)

.PHONY: demo test quick lint system-packages

# Log three models to a local store, export them, and print the results.
demo: $(VENV)/installed
	$(BIN)/python examples/demo/run.py

# Everything that CI runs.
test: lint system-packages
	$(BIN)/pytest -n $(JOBS) --dist loadfile --durations 15

# The tests that need no framework, server, compiler or emulator.
quick: $(VENV)/installed
	$(BIN)/pytest -q -m "not slow"

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

system-packages:
	@sh .ci/system-packages

$(VENV)/installed: pyproject.toml constraints.txt requirements-dev.txt
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --upgrade pip
	$(BIN)/pip install --quiet -c constraints.txt -e '.[all]' -r requirements-dev.txt
	touch $@
