PYTHON ?= python3
BIN := .venv/bin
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

$(BIN)/pip:
	$(PYTHON) -m venv .venv

# The demo needs no extras, so a newcomer doesn't wait for them.
.venv/.base: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e .
	touch $@

.venv/.full: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e ".[export,hub,teams,traffic,video,dev]"
	touch $@ .venv/.base
