PYTHON ?= python3
BIN := .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
ARGS ?=

.PHONY: train test quick lint wheel install

train: .venv/product
	$(BIN)/python train.py $(ARGS)

test: .venv/tools
	$(BIN)/python -m pytest -n auto --maxprocesses 4 $(ARGS)

quick: .venv/tools
	$(BIN)/python -m pytest -n auto --maxprocesses 4 -m "not slow" $(ARGS)

lint: .venv/tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

# Installs the package on its own, and checks that it finds its presets, data and templates away from the checkout.
wheel: .venv/tools
	$(BIN)/python -m pip install --quiet --no-deps --upgrade --target build/wheel .
	cd build/wheel && ../../$(BIN)/python -m chesseval train --cfg job model=stockfish15 | grep halfkav2_hm
	cd build/wheel/chesseval && ls default_data/val/*.zst netfile/templates/net.h.jinja

install: .venv/tools

# The two files record what is installed.
.venv/product: pyproject.toml pins.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint pins.txt --editable .
	touch $@

.venv/tools: pyproject.toml pins.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --no-compile --constraint pins.txt --editable '.[dev]'
	touch .venv/product $@
