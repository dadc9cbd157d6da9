# Each target installs what it needs. To choose the interpreter: make demo PYTHON=python3.12
PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
JAX_VENV := .venv-jax
PIP_INSTALL := -m pip install --quiet --disable-pip-version-check

.PHONY: demo test lint race clean

demo: $(VENV)/has-demo
	$(BIN)/python examples/digits.py

test: $(VENV)/has-test
	$(BIN)/python -m pytest -n auto $(ARGS)

lint: $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

race: $(VENV)/has-demo $(JAX_VENV)/has-jax
	$(BIN)/python benchmarks/race/race.py --python jax=$(JAX_VENV)/bin/python $(ARGS)

clean:
	rm -rf $(VENV) $(JAX_VENV) build dist *.egg-info .*_cache

# The empty files below mark finished steps, so an interrupted one is done again.
$(VENV)/created $(JAX_VENV)/created:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null || { \
		echo "graphc needs Python 3.11 or later, but '$(PYTHON) --version' says: $$($(PYTHON) --version 2>&1)"; \
		echo "Name another interpreter, as in: make $(MAKECMDGOALS) PYTHON=python3.12"; \
		exit 1; } >&2
	$(PYTHON) -m venv --clear $(@D)
	@touch $@

$(VENV)/has-%: pyproject.toml $(VENV)/created
	@echo "Installing graphc and its '$*' extra into $(VENV)"
	@$(BIN)/python $(PIP_INSTALL) --editable '.[$*]'
	@touch $@

$(JAX_VENV)/has-jax: $(JAX_VENV)/created
	$(JAX_VENV)/bin/python $(PIP_INSTALL) jax
	@touch $@
