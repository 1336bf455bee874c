PYTHON ?= python3
VENV ?= .venv
JOBS ?= 2
BIN := $(abspath $(VENV))/bin
VISION := .venv-vision
FLOORS := .venv-floors
# Indirect dependencies are those of this day, as a team would have. Some floors are newer.
FLOORS_DATE := 2025-12-31
FLOORS_NEWER := apache-tvm apache-tvm-ffi chardet clevercsv onnx-ir onnxscript requests tf2onnx ziglang
FLOORS_INSTALL := $(FLOORS)/bin/uv pip install --quiet --exclude-newer $(FLOORS_DATE) \
	$(FLOORS_NEWER:%=--exclude-newer-package %=false)
export PATH := $(BIN):$(PATH)

.PHONY: demo test test-main test-vision test-floors quick lint system-packages

# Log three models to a local store, export them, and print the results.
demo: $(VENV)/installed
	$(BIN)/python examples/demo/run.py

# Everything that CI runs. Installations wait on the network and the disk, so other work goes on.
test:
	$(MAKE) -j2 lint system-packages
	$(BIN)/python -m compileall -q mlflow_export  # once, and not again in each worker
	$(MAKE) -k -j2 --output-sync=target test-main test-vision

test-main: $(VENV)/installed $(VENV)/node/installed
	$(BIN)/pytest -n $(JOBS) --dist loadfile --durations 15

# The tests that need torchvision, and with it another torch.
test-vision: $(VISION)/installed
	PATH="$(abspath $(VISION))/bin:$$PATH" $(VISION)/bin/pytest --durations 5 tests/vision

# The main routes with every dependency at its floor, and against an MLflow 3.1 server. Not in CI.
test-floors: $(FLOORS)/installed
	PATH="$(abspath $(FLOORS))/bin:$$PATH" $(FLOORS)/bin/pytest -p tests.floors.selection $(TESTS)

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

$(VENV)/node/installed: .ci/node-packages | $(VENV)/installed
	sh .ci/node-packages $(@D)
	touch $@

$(VISION)/installed: pyproject.toml constraints.txt requirements-vision.txt
	test -x $(VISION)/bin/python || $(PYTHON) -m venv $(VISION)
	grep -v '^torch==' constraints.txt > $(VISION)/constraints.txt
	$(VISION)/bin/pip install --quiet --upgrade pip
	$(VISION)/bin/pip install --quiet -c $(VISION)/constraints.txt -r requirements-vision.txt \
		-e '.[torch,openvino,tvm,transformers]'
	touch $@

$(FLOORS)/installed: pyproject.toml requirements-floors.txt
	test -x $(FLOORS)/bin/python || $(PYTHON) -m venv $(FLOORS)
	test -x $(FLOORS)-server/bin/python || $(PYTHON) -m venv $(FLOORS)-server
	$(FLOORS)/bin/python -m pip install --quiet "$$(grep '^uv==' requirements-dev.txt)"
	$(FLOORS_INSTALL) --python $(FLOORS) --upgrade --resolution lowest-direct -e '.[all]'
	$(FLOORS_INSTALL) --python $(FLOORS) -r requirements-floors.txt
	$(FLOORS_INSTALL) --python $(FLOORS)-server mlflow==3.1.0
	touch $@
