# Any Python from 3.11 on will do: make PYTHON=python3.12 VENV=.venv312 test
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
TESTS ?= tests

.PHONY: demo test lint gpu

demo: $(VENV)/installed
	$(BIN)/jaxsvm tune data/bcw.csv

test: $(VENV)/installed-dev
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile $(TESTS)

# On a machine with an NVIDIA GPU. DATA is a folder of the benchmarks' sets, and may be left out.
gpu: $(VENV)/installed-dev
	$(BIN)/python -m pip install --quiet --editable '.[cuda]'
	JAX_PLATFORMS=cuda,cpu XLA_FLAGS= $(BIN)/python -m pytest --numprocesses auto --maxprocesses 8 $(TESTS)
	JAX_PLATFORMS=cuda,cpu $(BIN)/python -m experiments.benchmarks gpu $(if $(DATA),--data $(DATA)) > gpu-results.md
	@cat gpu-results.md

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile --editable .
	touch $@

$(VENV)/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile --editable '.[dev]'
	touch $@ $(VENV)/installed
