PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
MATRIX_VENVS ?= .venv-matrix
RECORDINGS ?= looptrace-runs/test-gpu
EXTRAS := keras ray tensorflow
EXTRA_TESTS := $(EXTRAS:%=test-%)
NATIVE_SOURCES := $(wildcard looptrace/record/native/*.[ch]* looptrace/libraries/*/native/*.[ch]*)

.DEFAULT_GOAL := help
.PHONY: help install demo screenshot test test-all $(EXTRA_TESTS) test-install test-matrix test-sanitizers test-odd test-gpu test-gpu-record test-gpu-judge test-cluster dist bench lint format clean

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-16s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

# Under PYTHONDONTWRITEBYTECODE, each process of each test and benchmark would otherwise compile looptrace again.
install: $(VENV)/.installed ## Set up .venv with looptrace, torch, DALI and the test tools
	@$(BIN)/python -m compileall -q looptrace

demo: install ## Trace a DataLoader and a DALI pipeline on generated JPEGs
	$(BIN)/python examples/make_jpegs.py
	$(BIN)/looptrace run -o looptrace-runs/demo-dataloader examples/dataloader_jpegs.py
	$(BIN)/looptrace run -o looptrace-runs/demo-dali examples/dali_jpegs.py

screenshot: install ## Regenerate docs/report.png from a real run
	$(BIN)/python examples/make_jpegs.py
	$(BIN)/looptrace run -o looptrace-runs/screenshot examples/dali_jpegs.py
	$(BIN)/python benchmarks/screenshot.py looptrace-runs/screenshot docs/report.png

test: lint ## Run every check, and the quick tests
	$(BIN)/pytest -n 2 --dist loadfile -m 'not slow and not long'

test-all: test ## The same, and then the longer tests: real frameworks, faults, ranks and the page
	$(BIN)/pytest -n 2 --dist loadfile -m 'not slow and long'

test-keras: ## Install Keras into a venv of its own, and trace it
test-ray: ## The same for Ray Data, in a network namespace that has only loopback
test-tensorflow: ## The same for TensorFlow's tf.data
$(EXTRA_TESTS): test-%: install $(VENV)-%/.installed
	$(VENV)-$*/bin/python -m pytest -m slow tests/extras/$*

test-install: install ## Install the manylinux wheel, an sdist and a git URL into clean venvs, and use them
	$(BIN)/pytest -m slow tests/installing

test-matrix: install ## Run the tests on other versions of Python, torch, DALI and our dependencies
	$(BIN)/python tests/matrix.py --venvs $(MATRIX_VENVS)

test-sanitizers: install ## Run the C++ under the address and thread sanitizers, alone and inside DALI
	$(BIN)/pytest -m 'slow or not slow' tests/native

test-odd: install ## Run 500 generated programs traced and untraced, and compare them
	$(BIN)/python tests/odd/compare.py 1000 1500

test-gpu: ## Both of the next two, on a machine with a GPU
	-$(MAKE) test-gpu-record
	$(MAKE) test-gpu-judge

# The C++ is optional, so the recording goes on without a compiler or setuptools.
test-gpu-record: ## Train on a real GPU with only the torch that PYTHON has, and leave recordings in RECORDINGS
	-$(PYTHON) setup.py -q build_ext --inplace
	$(PYTHON) tests/gpu/record_on_a_gpu.py $(RECORDINGS)

test-gpu-judge: install ## Judge the recordings in RECORDINGS, on any machine
	LOOPTRACE_GPU_RECORDINGS=$(abspath $(RECORDINGS)) $(BIN)/pytest -rsP tests/gpu/test_recordings.py

test-cluster: install ## As root on Debian: install Slurm, Open MPI and Ray, and run jobs under each and on two hosts
	tests/cluster/install
	$(BIN)/pytest -m slow tests/cluster

dist: install ## Build dist/*.whl, a manylinux wheel with the native parts inside; needs micromamba
	$(BIN)/python tools/manylinux.py dist

bench: install ## Measure what tracing costs, beside viztracer and py-spy
	$(BIN)/python benchmarks/cost

lint: install ## Check style, types and the import contracts
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: install ## Reformat the code
	$(BIN)/ruff check --select I --fix .
	$(BIN)/ruff format .

clean: ## Remove the venvs and what was built; runs are kept
	rm -rf $(VENV) $(VENV)-* build dist looptrace.egg-info looptrace/record/native/*.so looptrace/libraries/*/native/*.so

# Installing also builds the C++ library.
$(VENV)/.installed: pyproject.toml $(NATIVE_SOURCES)
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -e '.[dev]'
	touch $@

# An extra's venv sees all that the main one holds, and adds to it. Its mere presence would change what other
# libraries import, as TensorFlow's does for transformers.
SITE = -c 'import site; print(site.getsitepackages()[0])'
$(VENV)-%/.installed: $(VENV)/.installed
	test -x $(@D)/bin/python || $(PYTHON) -m venv $(@D)
	echo "import site; site.addsitedir('$$($(BIN)/python $(SITE))')" > "$$($(@D)/bin/python $(SITE))/main.pth"
	$(@D)/bin/pip install -e '.[$*]'
	touch $@
