PYTHON ?= python3
BIN := .venv/bin
export ORT_DISABLE_TELEMETRY := 1
export HF_HUB_DISABLE_TELEMETRY := 1

.PHONY: demo test test-heavy test-all lint

demo: .venv/has-text
	$(BIN)/steelyard demo

test: .venv/has-dev
	$(BIN)/pytest -n 2 --dist loadfile -m "not heavy"

test-heavy: .venv/has-dev-all
	$(BIN)/pytest -n 2 --dist loadfile -m heavy

test-all: test test-heavy

lint: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# torch goes in first, pinned: left to the resolver, it brings gigabytes of CUDA.
.venv/torch-installed:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet torch==2.13.0
	touch $@

.venv/has-%: pyproject.toml | .venv/torch-installed
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@
