PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: demo test test-all test-exhaustive test-latest test-windows test-arm lint quick-tests slow-tests bench bench-nets bench-corners bench-style bench-looks pictures gpu-check schema

demo: .venv/installed
	mkdir -p out
	$(BIN)/demitasse stylize examples/coffee.png examples/starry_night.jpg -o out/demo.png

test: lint quick-tests

test-all: test slow-tests

lint: .venv/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Idle threads sleep, as the test processes share the cores.
PYTEST := OMP_WAIT_POLICY=PASSIVE $(BIN)/pytest -q -n auto --maxprocesses 4 --dist worksteal

quick-tests: .venv/installed-test .venv/opencv5
	$(PYTEST) -m "not slow"

slow-tests: .venv/installed-test
	$(PYTEST) -m "slow and not exhaustive"

test-exhaustive: .venv/installed-test
	$(PYTEST) -m exhaustive

# What a plain install gives on the newest Python, where nothing is pinned. Tests that need other extras are left out.
test-latest:
	python3.15 -m venv .venv-latest
	.venv-latest/bin/pip install -q -U -e ".[opencl]" hypothesis pandas pytest pytest-xdist scikit-learn
	$(subst $(BIN),.venv-latest/bin,$(PYTEST)) -m "not slow" tests/backends tests/ops tests/style tests/support

# Under Wine and qemu: see docs/platforms.md. ARGS takes the place of these tests.
STYLIZE_TEST := tests/style/test_style.py::test_the_reference_formulas_paint_the_same_picture
WINDOWS_TESTS := tests/cli tests/backends tests/ops/test_cases.py tests/ops/test_properties.py \
	tests/net/test_recorded.py tests/net/test_files.py tests/support/test_files.py tests/support/test_images.py \
	tests/style/test_batches.py tests/style/test_long_runs.py tests/style/test_settings.py $(STYLIZE_TEST)
# Few, as qemu takes ten seconds or more to compile a kernel.
ARM_TESTS := tests/ops/test_cases.py::test_matches_the_float64_reference \
	tests/ops/test_accuracy.py::test_every_16_bit_value_is_read_and_rounded_as_pytorch_does \
	"tests/net/test_recorded.py::test_a_module_agrees_with_caffe[net_residual]" \
	"tests/net/test_recorded.py::test_a_trained_model_agrees_with_caffe[mtcnn_det1]" \
	tests/support/test_images.py $(STYLIZE_TEST)
on_port = PYTHON=$(PYTHON) $(subst $(BIN)/pytest,ports/$(1).sh -m pytest,$(PYTEST)) \
	-m "not slow" -k "not triton and not opencl and not torchrun" $(or $(ARGS),$(2))

test-windows:
	$(call on_port,windows,$(WINDOWS_TESTS))

test-arm:
	$(call on_port,arm,$(ARM_TESTS))

bench: .venv/installed-bench bench-style bench-looks $(if $(DEMITASSE_TEST_DATA),bench-nets bench-corners)
	$(BIN)/python -m benchmarks.layers
	$(BIN)/python -m benchmarks.layers.norms
	$(BIN)/python -m benchmarks.layers.drawn
	$(BIN)/python -m benchmarks.layers.opencl

bench-nets: .venv/installed-bench .venv/installed-test .venv/opencv5
	$(BIN)/python -m benchmarks.nets $(ARGS)
	$(BIN)/python -m benchmarks.nets.int16

bench-corners: .venv/installed-bench .venv/installed-test
	$(BIN)/python -m benchmarks.corners $(ARGS)

bench-style: .venv-style/installed
	.venv-style/bin/python -m benchmarks.style $(ARGS)

bench-looks: .venv/installed-bench
	$(BIN)/python -m benchmarks.looks $(ARGS)

# Those of the README and the guide.
pictures: .venv/installed-bench
	$(BIN)/python -m benchmarks.looks.gallery $(ARGS)

schema: .venv/installed-test
	$(BIN)/python -m grpc_tools.protoc -Isrc --descriptor_set_out=src/demitasse/net/formats/caffe.binpb demitasse/net/formats/caffe.proto

# Uses the libraries that $(PYTHON) already has.
gpu-check: PYTHON = python3
gpu-check:
	PYTHONPATH=src $(PYTHON) -m benchmarks.gpu $(ARGS)

.venv/installed: pyproject.toml constraints.txt .python-version
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -c constraints.txt -e .
	touch $@

# Beside OpenCV 4, which the tests compare with.
.venv/opencv5: | .venv/installed-test
	$(BIN)/pip install -q --no-deps --target $@ "opencv-python-headless>=5"

# neural-style needs torchvision, which does not import beside the pinned PyTorch.
.venv-style/installed: pyproject.toml
	$(PYTHON) -m venv .venv-style
	.venv-style/bin/pip install -q torch==2.16.0 torchvision==0.29.2 neural-style==0.5.7 matplotlib scikit-image scikit-learn -e .
	touch $@

.venv/installed-%: .venv/installed
	$(BIN)/pip install -q -c constraints.txt -e ".[$*]"
	touch $@
