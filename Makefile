PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-other-width lint benchmark

$(VENV)/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

demo: $(VENV)/installed
	$(BIN)/bigmix simulate -o demo/cube.zarr -k 4 --size time=24,lat=90,lon=180 --chunks time=6 --masked 0.3 --overwrite
	$(BIN)/bigmix run configs/demo.yaml
	@echo
	@echo "The fitted model is demo/model.nc; compare its table with the simulated one above."
	@echo "Labels and responsibilities are in demo/scores.zarr: xr.open_zarr('demo/scores.zarr')"
	@echo "The report is demo/report.html: open it in a browser."

test: $(VENV)/installed
	$(BIN)/pytest --numprocesses 2 --dist loadfile

# The kernels once more, at the vector width that this processor does not use.
test-other-width: $(VENV)/installed
	BIGMIX_LANES=$$($(BIN)/python -c 'from bigmix.kernels.compiler import LANES; print(12 - LANES)') \
		$(BIN)/pytest --numprocesses 2 --dist loadfile tests/kernels tests/emissions tests/inference tests/chunked/test_shortcuts.py

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: $(VENV)/installed
	$(BIN)/python -m benchmarks
