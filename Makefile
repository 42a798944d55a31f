PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Two processes: each already uses several cores. A file's tests share compiled code.
PYTEST := $(BIN)/python -m pytest -n 2 --dist loadfile --no-loadscope-reorder

.PHONY: demo test test-slow test-all lint docs benchmark scaling workloads pixels robots accelerator ope_accuracy ope_intervals ope_speed serving training returns memory multi_agent tables

demo: $(VENV)/.jaxrl
	$(BIN)/jaxrl demo --out runs/demo --overwrite

test: $(VENV)/.test
	$(PYTEST) -m "not slow and not exhaustive" $(ARGS)

test-slow: $(VENV)/.test $(VENV)/.warp $(VENV)/.gymnax
	$(PYTEST) -m "slow and not exhaustive" $(ARGS)

test-all: $(VENV)/.test $(VENV)/.warp $(VENV)/.gymnax
	$(PYTEST) --optimise $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.docs
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --quiet

benchmark: $(VENV)/.benchmark
	$(BIN)/python -m benchmarks.throughput $(ARGS)

scaling robots ope_accuracy ope_intervals returns memory multi_agent tables: $(VENV)/.test
	$(BIN)/python -m benchmarks.$@ $(ARGS)

workloads pixels: $(VENV)/.benchmark
	$(BIN)/python -m benchmarks.$@ $(ARGS)

accelerator: $(VENV)/.test $(VENV)/.warp
	$(BIN)/python -m benchmarks.$@ $(ARGS)

serving: $(VENV)/.torch-peer
	$(BIN)/python -m benchmarks.$@ $(ARGS)

training: $(VENV)/.sb3-peer
	$(BIN)/python -m benchmarks.$@ $(ARGS)

ope_speed:
	$(MAKE) VENV=$(VENV)/peers $(VENV)/peers/.ope-peers
	$(VENV)/peers/bin/python -m benchmarks.$@ $(ARGS)

# From Python 3.13, dm-control can be installed only without its dependencies.
$(VENV)/.jaxrl: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable .
	$(BIN)/python -m pip install --quiet --no-deps "dm-control>=1.0.54,<2"
	touch $@

$(VENV)/.gymnax: $(VENV)/.guests
	$(BIN)/python -m pip install --quiet --no-deps "gymnax>=1.1"
	touch $@

$(addprefix $(VENV)/.,test dev docs benchmark guests warp ope-peers torch-peer sb3-peer): $(VENV)/.%: $(VENV)/.jaxrl
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
