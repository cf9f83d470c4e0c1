PYTHON ?= python3
BIN := .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
DEMO := runs/demo-$(shell date +%Y%m%d-%H%M%S)

.PHONY: demo test setup lint

demo: .venv/.base
	$(BIN)/pixelpg train --out $(DEMO)
	$(BIN)/pixelpg eval $(DEMO) --greedy --episodes 200
	$(BIN)/pixelpg record $(DEMO) --out $(DEMO)/demo.gif --episodes 6 --greedy
	$(BIN)/pixelpg plot $(DEMO) --out $(DEMO)/curve.png

test: setup
	$(BIN)/pytest -q -n 2

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

setup: .venv/.full

.venv/pyvenv.cfg:
	$(PYTHON) -m venv .venv

# The demo needs no extras, so a newcomer doesn't wait for them.
.venv/.base: pyproject.toml | .venv/pyvenv.cfg
	$(BIN)/pip install -q -e .
	touch $@

.venv/.full: pyproject.toml | .venv/pyvenv.cfg
	$(BIN)/pip install -q -e ".[browser,export,hub,minari,play,teams,traffic,video,dev]"
	touch $@ .venv/.base
