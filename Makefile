PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test bench gpu-check

demo: .venv/installed
	mkdir -p out
	$(BIN)/demitasse stylize examples/coffee.png examples/starry_night.jpg -o out/demo.png

# Idle threads sleep, as the test processes share the cores.
test: .venv/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	OMP_WAIT_POLICY=PASSIVE $(BIN)/pytest -q -n auto --maxprocesses 4 --dist worksteal

bench: .venv/installed-bench
	$(BIN)/python -m benchmarks
	$(BIN)/python -m benchmarks.opencl

# Uses the PyTorch, Triton and pytest that $(PYTHON) already has.
gpu-check:
	PYTHONPATH=src $(PYTHON) -m benchmarks.gpu $(ARGS)

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -c constraints.txt -e .
	touch $@

.venv/installed-%: .venv/installed
	$(BIN)/pip install -q -c constraints.txt -e ".[$*]"
	touch $@
