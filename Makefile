PYTHON ?= python3
BIN := .venv/bin
FILES := $(sort $(shell find cli data flows src/finetide tasks -type f -not -path '*/__pycache__/*'))
# A strict editable install links each file, so it is redone when the list of files changes.
INSTALLED := .venv/installed-$(firstword $(shell echo $(FILES) | cksum))

.PHONY: run install test test-all lint bench

run: install
	$(BIN)/finetide quickstart

install: $(INSTALLED)

.venv/dependencies: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python install.py
	touch $@

$(INSTALLED): .venv/dependencies
	$(BIN)/pip install --quiet --no-deps -e . --config-settings editable_mode=strict
	rm -f .venv/installed-*
	touch $@

test: install
	$(BIN)/pytest -n 2 --dist loadgroup -m 'not slow'

# A third worker, as the one that has the drills mostly waits.
test-all: install
	$(BIN)/pytest -n 3 --dist loadgroup --durations=40

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: install
	$(BIN)/python benchmarks/training.py minilm
	$(BIN)/python benchmarks/training.py base --batches 16
	$(BIN)/python benchmarks/training.py small --objective mlm
	$(BIN)/python benchmarks/training.py base --objective mlm --batches 5
	$(BIN)/python benchmarks/data_steps.py
	$(BIN)/python benchmarks/under_up.py
