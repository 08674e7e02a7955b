PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# pip compiles nothing here, so each new process would compile all that it imports, unless Python may keep it.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-quick test-other-width lint docs benchmark

# Each target installs only the extra that it needs.
$(VENV)/installed-%: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --no-compile --constraint constraints.txt --editable ".[$*]"
	touch $@

demo: $(VENV)/installed-plot
	$(BIN)/python pipelines/demo_terrain.py
	$(BIN)/bigmix run configs/demo.yaml
	@echo "The terrain is the Jacksboro fault in Tennessee, from matplotlib's sample data."

# Idle BLAS threads would take time from the other process.
test: $(VENV)/installed-dev
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

test-quick: $(VENV)/installed-dev
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile -m "not slow"

# The kernels once more, at the vector width that this processor does not use.
test-other-width: $(VENV)/installed-dev
	BIGMIX_LANES=$$($(BIN)/python -c 'from bigmix.kernels.compiler import LANES; print(12 - LANES)') \
		$(BIN)/pytest --numprocesses 2 --dist loadfile tests/kernels tests/emissions tests/posterior tests/blocks/test_shortcuts.py

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/installed-docs
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env docs build/manual

benchmark: $(VENV)/installed-dev
	$(BIN)/python -m benchmarks
