# Every target makes its own environment in .venv. Needs Python 3.11 or later.
PYTHON ?= python3
VENV := .venv
BIN := $(abspath $(VENV))/bin
PACKAGES := hlo analysis passes loops buffers emitter runtime
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt
NEWEST := build/newest-jax
TYPED := build/typed
ARM := build/arm
# Emulation is some twenty times slower, so: the examples, and what depends on the processor.
ARM_TESTS := tests/api/cli/test_commands.py::test_every_example_passes_verify_with_no_warning \
	$(addprefix tests/runtime/test_,calls.py float_mode.py blas_threads.py) \
	$(addprefix tests/emitter/routines/test_,fft.py small_matrices.py) \
	tests/emitter/routines/test_sort.py::test_a_sort_on_vectors_runs_in_the_comparators_direction \
	tests/loops/test_rendering.py tests/api/test_numba_calls.py

# Lays the folders out in the folder $(1) as they are when installed.
lay_out = mkdir -p $(1) && rm -rf $(1)/slicewise && cp -Rp api $(1)/slicewise \
	&& cp -Rp $(PACKAGES) $(1)/slicewise

.PHONY: demo test test-examples test-newest test-arm lint bench fuzz clean
.PRECIOUS: $(VENV)/has-%

demo: $(VENV)/has-package
	@for example in examples/*.hlo; do echo; $(BIN)/slicewise bench $$example || exit 1; done

test: $(VENV)/has-test
	$(BIN)/python -m pytest -q -rsfE -n auto --maxprocesses 4 --dist loadfile $(ARGS)

test-examples: $(VENV)/has-examples
	$(BIN)/python benchmarks/whole_scripts.py --check

# The newest JAX needs a newer Python than the pinned one does. Needs micromamba.
test-newest: $(NEWEST)/bin/python
	$< -m pip install --quiet --disable-pip-version-check --upgrade jax jaxlib --editable '.[test,examples]'
	$< -m pytest -q -rsfE -n auto --maxprocesses 4 --dist loadfile tests/api/jax_support $(ARGS)
	$< benchmarks/whole_scripts.py --check --skip-broken

$(NEWEST)/bin/python:
	micromamba create --quiet --yes --prefix $(abspath $(NEWEST)) \
		--override-channels --channel conda-forge python=3.13 pip

# On 64-bit Arm, under qemu-user. Needs a Debian host. ARGS names other tests.
test-arm: export PYTHONPATH := $(abspath $(ARM))/source
test-arm: export SLICEWISE_CACHE := off
test-arm: $(ARM)/is-ready
	@$(call lay_out,$(ARM)/source)
	$(ARM)/bin/python -m pytest -q -rsfE -n auto --maxprocesses 4 $(or $(ARGS),$(ARM_TESTS))

$(ARM)/is-ready: tools/arm_environment.sh pyproject.toml constraints.txt | $(VENV)/bin/pip
	tools/arm_environment.sh $(ARM) $(BIN)/python -c constraints.txt \
		'.[jax,numba]' hypothesis mpmath pytest pytest-xdist
	@touch $@

# mypy and import-linter need the folders laid out as they are when installed.
lint: $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	@$(call lay_out,$(TYPED))
	@cp pyproject.toml $(TYPED)
	cd $(TYPED) && $(BIN)/mypy
	cd $(TYPED) && $(BIN)/lint-imports --no-cache

bench: $(VENV)/has-bench
	$(BIN)/python benchmarks/compare.py --alias exact local none --numba $(ARGS)

PROGRAMS ?= 20000
fuzz: $(VENV)/has-test
	$(BIN)/python tools/fuzz.py $(PROGRAMS) --jobs $$(getconf _NPROCESSORS_ONLN) $(ARGS)

clean:
	rm -rf $(VENV) build dist *.egg-info

$(VENV)/bin/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("slicewise needs Python 3.11 or later: try make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/has-package: pyproject.toml constraints.txt | $(VENV)/bin/pip
	$(INSTALL) --editable .
	@touch $@

$(VENV)/has-%: pyproject.toml constraints.txt | $(VENV)/bin/pip
	$(INSTALL) --editable '.[$*]'
	@touch $@
