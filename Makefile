# Every target makes its own environment in .venv. Needs Python 3.11 or later.
PYTHON ?= python3
VENV := .venv
BIN := $(abspath $(VENV))/bin
PACKAGES := hlo analysis passes loops buffers emitter runtime
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt
NEWEST := build/newest-jax
TYPED := build/typed

.PHONY: demo test test-examples test-newest lint bench fuzz clean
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

# mypy and import-linter need the folders laid out as they are when installed.
lint: $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	@mkdir -p $(TYPED) && rm -rf $(TYPED)/slicewise
	@cp -Rp api $(TYPED)/slicewise && cp -Rp $(PACKAGES) $(TYPED)/slicewise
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
