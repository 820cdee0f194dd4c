PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
export TF_CPP_MIN_LOG_LEVEL ?= 3
# The tests start dozens of processes, and without bytecode each would compile Keras and its backend again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-all test-tensorflow test-jax test-torch lint wheel

demo: .venv/.core
	$(BIN)/kerasrl train ppo CartPole-v1 --steps 100000 --seed 0
	@echo "(tensorboard is in $(BIN))"

# The backends share the tests between them. test-all runs them all on both TensorFlow and JAX.
test: SHARE := --share
test test-all: .venv/.dev
	@$(MAKE) --no-print-directory --jobs=2 --output-sync --keep-going SHARE=$(SHARE) test-tensorflow test-jax test-torch

test-tensorflow test-jax: test-%: .venv/.dev
	KERAS_BACKEND=$* $(BIN)/pytest -q -p no:cacheprovider $(SHARE)

test-torch: .venv/.dev
	KERAS_BACKEND=torch $(BIN)/pytest -q -p no:cacheprovider --share

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.core: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install -q -c constraints.txt -e .
	touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install -q --no-compile -c constraints.txt -e '.[dev]'
	touch $@ .venv/.core

# Installs the wheel outside the checkout and runs the README's script there.
wheel: .venv/.dev
	$(BIN)/python tests/check_wheel.py
