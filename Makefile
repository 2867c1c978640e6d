PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test lint schemas

run: .venv/run-ready
	$(BIN)/onnxplain serve --demo

test: .venv/test-ready
	$(BIN)/onnxplain compile
	$(BIN)/pytest -q -n 2 --dist loadfile

lint: .venv/test-ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

schemas: .venv/run-ready
	$(BIN)/onnxplain schemas schemas

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/run-ready: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/test-ready: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[test]'
	touch $@ .venv/run-ready
