# Each target installs what it needs. To choose the interpreter: make demo PYTHON=python3.12
PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
# The newest JAX and PyTensor need Python 3.12.
PEER_PYTHON ?= $(firstword $(wildcard $(HOME)/.pyenv/versions/3.12.*/bin/python) $(PYTHON))
PEERS := jax torch pytensor
CLIENTS_VENV := .venv-clients
THEANO_VENV := .venv-theano
# Theano itself needs Python 3.8.
THEANO_PYTHON ?= $(firstword $(wildcard $(HOME)/.pyenv/versions/3.8.*/bin/python) python3.8)
PIP_INSTALL := -m pip install --quiet --disable-pip-version-check

.PHONY: demo test fuzz docs lint race bench clients clean

demo: $(VENV)/has-demo
	$(BIN)/python examples/digits.py

test: $(VENV)/has-test
	$(BIN)/python -m pytest -n auto $(ARGS)

# ARGS is a first seed and a count of programs; by default, any seed and 20,000, which take an hour or more.
fuzz: $(VENV)/has-test
	GRAPHC_CACHE_MB=0 PYTHONPATH=tests $(BIN)/python -m saving.fuzz 0 20000
	PYTHONPATH=tests $(BIN)/python -m fuzz $(ARGS)

# Writes the API reference from the docstrings.
docs: $(VENV)/has-test
	PYTHONPATH=tools $(BIN)/python -m reference

lint: $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

race: $(VENV)/has-demo .venv-jax/has-peer
	$(BIN)/python benchmarks/race/race.py --python jax=.venv-jax/bin/python $(ARGS)

bench: $(VENV)/has-demo $(PEERS:%=.venv-%/has-peer)
	$(BIN)/python benchmarks/bench.py $(ARGS) --python $(foreach peer,$(PEERS),$(peer)=.venv-$(peer)/bin/python)

clients: $(CLIENTS_VENV)/has-clients $(THEANO_VENV)/has-theano
	$(CLIENTS_VENV)/bin/python clients/compare.py $(THEANO_VENV)/bin/python $(ARGS)
	cd $(THEANO_VENV)/Lasagne-0.1 && $(abspath $(CLIENTS_VENV))/bin/python -m graphc -m pytest \
		-q -c /dev/null --rootdir . -W ignore lasagne/tests

clean:
	rm -rf $(VENV) $(VENV)-* build dist *.egg-info .*_cache

# The empty files below mark finished steps, so an interrupted one is done again.
$(VENV)/created $(CLIENTS_VENV)/created:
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

.venv-torch/has-peer: PEER_PYTHON = $(PYTHON)
.venv-torch/has-peer: PEER_VERSION = ==2.13.0
.venv-%/has-peer:
	$(PEER_PYTHON) -m venv --clear $(@D)
	$(@D)/bin/python $(PIP_INSTALL) $*$(PEER_VERSION) numpy
	@touch $@

# Lasagne's tests use a hook that pytest 9 has removed.
$(CLIENTS_VENV)/has-clients: pyproject.toml $(CLIENTS_VENV)/created
	$(CLIENTS_VENV)/bin/python $(PIP_INSTALL) --editable . keras==2.3.1 mock 'pytest<8'
	@touch $@

$(THEANO_VENV)/has-theano:
	@$(THEANO_PYTHON) -c 'import sys; sys.exit(sys.version_info[:2] != (3, 8))' 2>/dev/null || { \
		echo "Theano needs Python 3.8. Name one, as in: make clients THEANO_PYTHON=/usr/bin/python3.8"; \
		exit 1; } >&2
	$(THEANO_PYTHON) -m venv --clear $(@D)
	$(@D)/bin/python $(PIP_INSTALL) numpy==1.19.5 scipy==1.5.4 'h5py<3' Theano==1.0.5 keras==2.3.1
	$(@D)/bin/python -m pip download --quiet --disable-pip-version-check --no-deps --dest $(@D) Lasagne==0.1
	tar -xzf $(@D)/Lasagne-0.1.tar.gz -C $(@D)
	@touch $@
