PYTHON ?= python3
BENCH ?= benchmarks
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
# With an NVIDIA driver, take the CuPy that suits it and the cards: "12" or "13".
# CUDA 13 cannot compile for a card whose compute capability is under 7.5.
DRIVER := $(shell nvidia-smi 2>/dev/null | sed -n 's/.*CUDA.* Version: *\(1[23]\).*/\1/p' | head -n 1)
OLD_CARDS := $(shell nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null | \
  grep -E '^([0-6]\.|7\.[0-4])')
CUDA := $(if $(DRIVER),$(if $(OLD_CARDS),12,$(DRIVER)))
LOWEST := .venv/lowest

.PHONY: demo docs test widths lint bench gpu-report install-check lowest clean

demo: .venv/with-base
	$(BIN)/gpustat-engine demo

docs: .venv/with-docs
	$(BIN)/sphinx-build --quiet --fail-on-warning --jobs auto docs build/manual
	@echo "Open build/manual/index.html"

# Stealing keeps neighbouring tests in one process, so that few kernels are compiled twice.
test: .venv/with-test
	@$(if $(CUDA),true,$(MAKE) --no-print-directory .venv/with-simulator) || \
	  echo "The CUDA wheels cannot be installed here, so the simulator tests will skip."
	$(BIN)/pytest -q -n auto --maxprocesses 8 --dist worksteal -m "not widths" $(PYTEST_FLAGS)

widths: .venv/with-test
	$(BIN)/pytest -q -n 2 -m widths tests/backend/test_cpu_kernels.py

lint: .venv/with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# An override of OpenBLAS's CPU type would slow the peers. A failure is published too.
bench: .venv/with-test .venv/with-peers
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/pytest $(BENCH) -q \
	  --store=benchmarks/results --benchmark-columns=median,iqr,rounds --benchmark-sort=name \
	  $(PYTEST_FLAGS); status=$$?; $(BIN)/python -m benchmarks.publish && exit $$status

# A Python that has the libraries is used as it is, so this works without a network.
gpu-report:
	@if $(PYTHON) -c "import cupy, numba" 2>/dev/null; then python=$(PYTHON); \
	elif test -n "$(CUDA)"; then $(MAKE) --no-print-directory .venv/with-test; python=$(BIN)/python; \
	else echo "There is no GPU to report on: nvidia-smi shows no driver for CUDA 12 or 13." >&2; exit 2; \
	fi; $$python -m benchmarks.gpu_report $(REPORT_FLAGS)

install-check: .venv/with-base
	$(BIN)/python .ci/install_check.py

# The README's examples, readers and writers, with every dependency at its lowest version.
# Old releases use what newer ones of their own dependencies deprecate, which is no fault of ours.
lowest: $(LOWEST)/installed
	NUMBA_CACHE_DIR=$(LOWEST)/kernels $(LOWEST)/bin/pytest -q -n auto --maxprocesses 4 \
	  -W ignore::DeprecationWarning -k "not simulated" tests/io \
	  "tests/test_docs.py::test_python_examples_run[README.md]" \
	  "tests/test_docs.py::test_commands_run[start.md]"

clean:
	rm -rf .venv .*_cache build docs/reference

.venv/with-base: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(INSTALL) "$(if $(CUDA),.[cuda$(CUDA)],.)"
	touch $@

$(LOWEST)/installed: pyproject.toml constraints.txt .ci/floors.py
	$(PYTHON) -m venv --clear $(LOWEST)
	$(LOWEST)/bin/python .ci/floors.py > $(LOWEST)/floors.txt
	$(LOWEST)/bin/pip install --quiet --no-compile --constraint $(LOWEST)/floors.txt --editable ".[test]"
	touch $@

.venv/with-%: .venv/with-base
	$(INSTALL) ".[$*]"
	touch $@
