PYTHON ?= python3
VENV ?= .venv
FIGURES ?= build/gpu.json
BIN := $(VENV)/bin
export ORT_DISABLE_TELEMETRY := 1
export HF_HUB_DISABLE_TELEMETRY := 1

.PHONY: demo test test-heavy test-all test-release test-lowest lint bench gpu gpu-rehearsal

demo: $(VENV)/has-text
	$(BIN)/steelyard demo

test: $(VENV)/has-dev
	$(BIN)/pytest -n 2 --dist loadfile -m "not heavy and not release"

test-heavy: $(VENV)/has-dev-all
	$(BIN)/pytest -n 2 --dist loadfile -m heavy

test-all: test test-heavy

# In one process, so that the environments which the extras start from are built once.
test-release: $(VENV)/has-dev-all
	$(BIN)/pytest -m release

# All tests, with each `>=` in pyproject.toml read as `==`, but for torch. Of two bounds on a package, the higher holds.
test-lowest:
	mkdir -p .venv-lowest
	grep -oE '[a-z0-9_-]+>=[0-9.]+' pyproject.toml | grep -v '^torch>' | sed 's/>=/==/' | sort -rV | sort -su -t= -k1,1 \
		> .venv-lowest/pins.txt
	$(MAKE) test-all VENV=.venv-lowest PINS="--constraint .venv-lowest/pins.txt"

lint: $(VENV)/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/has-dev
	$(BIN)/python benchmarks/table.py $(JOBS)

# These two install nothing: they run the source tree with the torch that $(PYTHON) has.
gpu:
	$(PYTHON) benchmarks/on_gpu.py --figures $(FIGURES)

gpu-rehearsal:
	$(PYTHON) benchmarks/on_gpu.py --figures $(FIGURES) --rehearse

# torch goes in first, pinned: left to the resolver, it brings gigabytes of CUDA.
$(VENV)/torch-installed:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet torch==2.13.0
	touch $@

$(VENV)/has-%: pyproject.toml | $(VENV)/torch-installed
	$(BIN)/pip install --quiet $(PINS) --editable ".[$*]"
	touch $@
