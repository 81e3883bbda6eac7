PYTHON ?= python3
VENV ?= .venv
MODELS ?= models
CLIENTS ?= build/clients
BIN := $(abspath $(VENV))/bin
export PATH := $(BIN):$(PATH)
export ORT_DISABLE_TELEMETRY ?= 1

# The install is editable, so only a change to these needs a new build.
NATIVE := pyproject.toml CMakeLists.txt $(shell find dialects native -type f)
INSTALLED := $(VENV)/.installed

.PHONY: dist test-sanitized test-aarch64
.PHONY: demo test lint conformance fuzz mutants models bench clients emulate test-gpu clean

demo: $(INSTALLED)
	$(BIN)/python examples/demo.py

test: $(INSTALLED)
	$(BIN)/lit -sv test
	$(BIN)/pytest -q -n auto --maxprocesses 8

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

conformance: $(INSTALLED)
	cd test && $(BIN)/python -m conformance $(ARGS)

fuzz: $(INSTALLED)
	cd test && $(BIN)/python -m fuzz $(ARGS)

mutants: $(INSTALLED)
	cd test && $(BIN)/python -m fuzz.mutants $(ARGS)

models: $(VENV)/.bench-installed
	$(BIN)/python benchmarks/models.py $(MODELS)
	$(BIN)/python benchmarks/workloads.py $(MODELS)

bench: models
	$(BIN)/python benchmarks/latency.py --models $(MODELS)
	$(BIN)/python benchmarks/stream.py --models $(MODELS)
	$(BIN)/python benchmarks/open_sizes.py --models $(MODELS)
	$(BIN)/python benchmarks/deployed.py --models $(MODELS)
	$(BIN)/python benchmarks/generation.py --models $(MODELS)
	$(BIN)/python benchmarks/operators.py
	$(BIN)/python benchmarks/thread_split.py --models $(MODELS)
	$(BIN)/python benchmarks/compile_time.py --models $(MODELS)
	$(BIN)/python benchmarks/startup.py --models $(MODELS)
	$(BIN)/python benchmarks/arena.py $(MODELS)

# Libraries that import ONNX Runtime, on it and on Berth. They get an environment of their own.
clients: $(CLIENTS)/.installed
	$(CLIENTS)/bin/python benchmarks/clients.py --models $(MODELS) $(ARGS)

$(CLIENTS)/.installed: $(NATIVE) benchmarks/clients.txt
	test -x $(CLIENTS)/bin/python || $(PYTHON) -m venv $(CLIENTS)
	$(CLIENTS)/bin/python -m pip install --disable-pip-version-check -r benchmarks/clients.txt --editable .
	touch $@

# Runs AMD machine code in an emulator. TINYGRAD_SRC must name a checkout of tinygrad.
emulate: models
	PYTHONPATH=test $(BIN)/python benchmarks/amd_emulate.py $(MODELS)
	$(BIN)/pytest -q test/devices/test_machine_code.py

# For a machine with an AMD GPU: what the tests run on the simulator runs on the GPU instead.
test-gpu: models
	PYTHONPATH=test $(BIN)/pytest -q -p support.hip.on_gpu test/codegen test/execution -k 'not cpu'
	set -e; for model in $(MODELS)/*.onnx; do \
	  $(BIN)/berth bench $$model --inputs $${model%.onnx}.inputs.npz --device hip --against onnxruntime; \
	done

dist: $(INSTALLED)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check auditwheel cmake patchelf
	$(BIN)/python deploy/dist.py

test-sanitized: $(INSTALLED)
	SANITIZE=address,undefined ARTIFACT_MUTATIONS=200000 $(BIN)/pytest -q -rP test/c

# Needs Debian's or Ubuntu's qemu-user and g++-aarch64-linux-gnu.
test-aarch64: $(INSTALLED) build/run-files-aarch64
	PYTHONPATH=test $(BIN)/pytest -q -n auto --maxprocesses 8 -p support.on_aarch64 \
	  --runner 'qemu-aarch64 -L /usr/aarch64-linux-gnu $(abspath build/run-files-aarch64)' \
	  test/execution test/codegen/cpu test/codegen/test_*.py -k 'not gfx'

build/run-files-aarch64: test/c/run_files.c $(wildcard native/runtime/*)
	mkdir -p build
	aarch64-linux-gnu-gcc -c -I native/runtime $< -o $@.o
	aarch64-linux-gnu-g++ -std=c++17 -O1 -pthread $@.o native/runtime/*.cpp -o $@

clean:
	rm -rf $(VENV) build

$(INSTALLED): $(NATIVE)
	@echo "Setting up $(VENV): about 1 GB of packages, then a C++ build. This takes a few minutes, once."
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --disable-pip-version-check --editable '.[test,lint]'
	touch $@

$(VENV)/.bench-installed: $(INSTALLED)
	$(BIN)/python -m pip install --disable-pip-version-check --editable '.[bench]'
	touch $@
