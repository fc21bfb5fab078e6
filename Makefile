PYTHON ?= python3
BIN := .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
ARGS ?=

.PHONY: train test lint install

train: .venv/product
	$(BIN)/python train.py $(ARGS)

test: .venv/tools
	$(BIN)/python -m pytest -n auto --maxprocesses 4 $(ARGS)

lint: .venv/tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

install: .venv/tools

# The two files record what is installed.
.venv/product: pyproject.toml pins.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint pins.txt --editable .
	touch $@

.venv/tools: pyproject.toml pins.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint pins.txt --editable '.[dev]'
	touch .venv/product $@
