# Any Python from 3.11 on will do: make PYTHON=python3.12 VENV=.venv312 test
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
CLANG ?= clang++
TESTS ?= tests
NATIVE_TESTS = tests/native/test_native.py tests/rows/test_distances.py
CORE_TESTS = $(addprefix tests/, native/test_native.py runtime rows kernels gram solvers test_implicit.py primal batch test_agreement.py)
GPU_TESTS = tests/native/test_gpu.py $(addprefix tests/devices/test_, card.py gpu_settings.py placement.py traffic.py)
ON_GPU = JAX_PLATFORMS=cuda,cpu $(or $(GPU_PYTHON),.venv-gpu/bin/python)
FROM_WHEELS = $(if $(wildcard wheels/*.whl),--no-index --find-links wheels)

# So that `tee` does not hide a failure.
SHELL = bash
.SHELLFLAGS = -o pipefail -c

# Installs skip the bytecode of what is never imported, so each test's process must not redo the rest.
unexport PYTHONDONTWRITEBYTECODE

NATIVE = $(wildcard jaxsvm/native/*.cc)
HEADERS = $(wildcard jaxsvm/native/*.h)
BUILD = pyproject.toml setup.py $(NATIVE) $(HEADERS)
XLA_HEADERS = $$($(BIN)/python -c 'import jaxlib; print(jaxlib.__path__[0])')/include
WARNINGS = -Wall -Wextra -Wshadow=local -Werror
SANITIZERS = -fsanitize=address,undefined -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS

.PHONY: demo test test-oldest test-clang lint sanitize gpu gpu-rehearsal gpu-wheels gpu-check in-place

demo: $(VENV)/installed
	$(BIN)/jaxsvm tune data/bcw.csv

test: $(VENV)/installed-dev
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile $(TESTS)

# With each dependency at the floor that pyproject.toml declares. Use Python 3.11.
test-oldest:
	$(PYTHON) -m venv .venv-oldest
	sed -n '/^dependencies/,/^]/s/ *"\(.*\)>=\(.*\)",/\1==\2/p' pyproject.toml > .venv-oldest/floors.txt
	.venv-oldest/bin/python -m pip install --quiet --no-compile --editable . pytest -r .venv-oldest/floors.txt
	.venv-oldest/bin/python -m pytest $(CORE_TESTS) tests/estimators

# On a machine with an NVIDIA GPU: the tests, and then the benchmark. Both write as they go.
# DATA is a folder of the benchmarks' sets, and may be left out. GPU_PYTHON names an interpreter that
# has the packages already, and then nothing is installed.
gpu: $(if $(GPU_PYTHON),in-place,.venv-gpu/installed)
	$(ON_GPU) -c 'import jax; jax.devices("cuda")'
	$(call tests_and_benchmark,$(ON_GPU),auto,,170)

# The same on a CPU at small sizes, so that no time on a card goes to faults of its own.
gpu-rehearsal: $(VENV)/installed-dev
	$(call tests_and_benchmark,JAXSVM_REHEARSAL=1 $(BIN)/python,2,--max-rows 300,900)

# The benchmark runs even if a test fails. Plugins that the machine may have are left out.
define tests_and_benchmark
PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 timeout $(4) env $(1) -m pytest -p xdist.plugin --verbose \
	--numprocesses $(2) --maxprocesses 14 $(GPU_TESTS) 2>&1 | tee gpu-tests.log; tests=$$?; \
$(1) -m experiments.benchmarks gpu $(if $(DATA),--data $(DATA)) $(3) | tee gpu-results.md && exit $$tests
endef

# With a network: the wheels from which `make gpu` then installs with none.
gpu-wheels: | $(BIN)/python
	$(BIN)/python -m pip wheel --quiet --wheel-dir wheels '.[cuda]' pytest pytest-xdist
	$(BIN)/python -m pip download --quiet --dest wheels setuptools $$(grep -om1 'jaxlib==[0-9.]*' pyproject.toml)

.venv-gpu/installed: $(BUILD)
	$(PYTHON) -m venv .venv-gpu
	.venv-gpu/bin/python -m pip install --quiet --no-compile $(FROM_WHEELS) \
		--editable '.[cuda]' pytest pytest-xdist
	touch $@

in-place:
	$(GPU_PYTHON) setup.py --quiet build_ext --inplace

# Needs no GPU. PROGRAMS may name some of estimator, classes, search, fit, gradient, tuning, sweep,
# primal and prediction.
# It has its own environment, since CUDA's plugin complains at every start where it finds no card.
gpu-check:
	$(PYTHON) -m venv .venv-gpu-check
	.venv-gpu-check/bin/python -m pip install --quiet --no-compile --editable '.[gpu-check]'
	.venv-gpu-check/bin/python -m tests.devices.gpu_check $(PROGRAMS)

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/clang-format --dry-run --Werror $(HEADERS) $(NATIVE)

# The native tests on a copy of the package, built with warnings as errors and with GCC's address
# and undefined-behaviour sanitizers. Python itself leaks, so leaks are not reported.
sanitize: $(VENV)/installed-dev
	rm -rf build/sanitized && mkdir -p build/sanitized && cp -r jaxsvm tests pyproject.toml build/sanitized
	$(CXX) -std=c++17 -O1 -g1 -fopenmp-simd -shared -fPIC $(WARNINGS) $(SANITIZERS) -isystem $(XLA_HEADERS) \
		$(NATIVE) -o build/sanitized/jaxsvm/native/_solvers.abi3.so
	cd build/sanitized && ASAN_OPTIONS=detect_leaks=0 \
		LD_PRELOAD="$$($(CXX) -print-file-name=libasan.so) $$($(CXX) -print-file-name=libstdc++.so)" \
		$(abspath $(BIN))/python -m pytest --capture=sys $(NATIVE_TESTS)

# The native tests on a copy of the package, which setup.py builds with Clang and warnings as errors.
test-clang: $(VENV)/installed-dev
	rm -rf build/clang && mkdir -p build/clang && cp -r jaxsvm tests pyproject.toml setup.py README.md build/clang
	cd build/clang && CC=$(CLANG) CXX=$(CLANG) JAXSVM_REQUIRE_NATIVE=1 \
		CPPFLAGS="-Wextra -Werror -Wno-unused-command-line-argument" \
		$(abspath $(BIN))/python setup.py --quiet build_ext --inplace
	cd build/clang && $(abspath $(BIN))/python -m pytest $(NATIVE_TESTS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: $(BUILD) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile --editable .
	touch $@

$(VENV)/installed-dev: $(BUILD) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile --editable '.[dev]'
	touch $@ $(VENV)/installed
