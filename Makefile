PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
LOWEST := .cache/lowest
PIP := $(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt
# Many tests wait for a server's deadline, so there are more of them under way than cores.
WORKERS ?= $(shell $(PYTHON) -c 'import os; print(min(os.cpu_count() + 2, 12))')
# A file's tests stay on one worker, so that the stores and servers they share are made once.
BY_FILE := --dist loadfile --no-loadscope-reorder
# uv compiles nothing, so each module's first import has to leave its bytecode.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run demo programs test test-fast test-interop test-lowest test-newest test-citus test-failover capture lint bench proto

run: $(VENV)/.installed
	$(BIN)/looptally serve $(ARGS)

demo: $(VENV)/.installed
	$(BIN)/looptally demo $(ARGS)

programs:
	@tests/install-programs

test: programs $(VENV)/.installed-dev
	$(BIN)/pytest -m 'not interop' --numprocesses $(WORKERS) $(BY_FILE) $(ARGS)

test-fast: $(VENV)/.installed-dev
	$(BIN)/pytest -m 'not slow and not interop' --numprocesses auto $(BY_FILE) $(ARGS)

# Phoenix, LibreOffice, promtool and the image. Building and running the image needs root.
test-interop: $(VENV)/.installed-dev
	@tests/install-programs interop
	$(BIN)/pytest -m interop --numprocesses 2 $(BY_FILE) $(ARGS)

# The tests stay in the usual environment, and start the looptally of one with the oldest libraries that are allowed.
test-lowest: programs $(VENV)/.installed-dev
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(LOWEST)
	$(BIN)/uv pip install --python $(LOWEST) --resolution lowest-direct --reinstall-package looptally '.[postgres]'
	TESTED_PYTHON=$(abspath $(LOWEST))/bin/python $(BIN)/pytest -m main_job $(ARGS)

test-newest: programs $(VENV)/.installed-dev
	PATH=$(abspath $(BIN)):$$PATH tests/on-newest $(ARGS)

# It needs Citus in this machine's PostgreSQL.
test-citus: $(VENV)/.installed-dev
	$(BIN)/pytest tests/system/on_demand/test_citus.py $(ARGS)

# It needs Debian's patroni, python3-etcd, etcd-server and pgbouncer.
test-failover: $(VENV)/.installed-dev
	$(BIN)/pytest tests/system/on_demand/test_failover.py $(ARGS)

capture: programs $(VENV)/.installed-dev
	$(BIN)/python -m tests.recorder $(CLIENT) $(ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.installed-dev
	$(BIN)/python -m benchmarks $(ARGS)

# Generated code loads on any later protobuf, so it comes from the protoc of the lowest that is allowed, 5.26.
proto: $(VENV)/.installed-dev
	$(BIN)/uv run --quiet --no-project --isolated --python 3.11 --with 'grpcio-tools==1.63.*' \
		python -m grpc_tools.protoc -I. --python_out=. --pyi_out=. receiver/otlp/messages.proto

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(PIP) --editable .
	@touch $@

$(VENV)/.installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(PIP) uv
	$(BIN)/uv pip install --quiet --python $(VENV) --constraint constraints.txt --editable '.[dev,postgres]'
	@touch $@
