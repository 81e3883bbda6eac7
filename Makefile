PYTHON ?= python3
VENV ?= .venv
MODELS ?= models
BIN := $(abspath $(VENV))/bin
export PATH := $(BIN):$(PATH)

# The install is editable, so only a change to these needs a new build.
NATIVE := pyproject.toml CMakeLists.txt $(shell find dialects native -type f)
INSTALLED := $(VENV)/.installed

.PHONY: demo test lint conformance bench clean

demo: $(INSTALLED)
	$(BIN)/python examples/demo.py

test: $(INSTALLED)
	$(BIN)/lit -sv test
	$(BIN)/pytest -q -n auto --maxprocesses 8

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

conformance: $(INSTALLED)
	cd test && $(BIN)/python -m conformance $(ARGS)

clean:
	rm -rf $(VENV) build

$(INSTALLED): $(NATIVE)
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[test,lint]'
	touch $@
