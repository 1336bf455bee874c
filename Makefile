PYTHON ?= python3
VENV ?= .venv
JOBS ?= 2
BIN := $(abspath $(VENV))/bin
export PATH := $(BIN):$(PATH)

.PHONY: demo test quick test-anomalib lint system-packages

# Log three models to a local store, export them, and print the results.
demo: $(VENV)/installed
	$(BIN)/python examples/demo/run.py

# Everything that CI runs.
test: lint system-packages
	$(BIN)/python -m compileall -q mlflow_export  # once, and not again in each worker
	$(BIN)/pytest -n $(JOBS) --dist loadfile --durations 15

# The tests that need no framework, server, compiler or emulator.
quick: $(VENV)/installed
	$(BIN)/pytest -q -m "not slow"

# anomalib needs torchvision, and with it another torch: about 6 GB in an environment of its own.
test-anomalib: .venv-anomalib/installed
	.venv-anomalib/bin/python -m pytest tests/vision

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

.venv-anomalib/installed: pyproject.toml
	$(PYTHON) -m venv .venv-anomalib
	.venv-anomalib/bin/pip install --quiet torch==2.14.1 torchvision==0.29.1 'anomalib>=2.7,<3' \
		openvino-model-api pytest hypothesis -e '.[torch,openvino]'
	touch $@
