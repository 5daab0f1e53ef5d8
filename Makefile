PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
MEMBERS := core $(wildcard plugins/*)
PACKAGES := core/dunnage $(wildcard plugins/*/dunnage/* plugins/*/dunnage_*)
TOOLS ?= $(HOME)/.cache/dunnage-test-tools
RECENT ?= $(TOOLS)/recent-engines
export PATH := $(PATH):$(TOOLS)/bin:/usr/sbin:/sbin
# The tests start hundreds of interpreters. With no cached bytecode, each would compile all that it imports.
unexport PYTHONDONTWRITEBYTECODE
PIP := $(BIN)/python -m pip --quiet --disable-pip-version-check
PYTEST := $(BIN)/python -m pytest -q --numprocesses 3

.PHONY: example test test-all quick test-recent test-cwl check check-imports check-types docs benchmark wheels version

example: $(VENV)/installed
	$(BIN)/python docs/examples/count_lines.py LICENSE

test: $(VENV)/group-dev
	$(PYTEST) $(PYTEST_ARGS)

test-all: $(VENV)/group-dev
	$(PYTEST) --exhaustive $(PYTEST_ARGS)

quick: $(VENV)/group-quick
	$(PYTEST) --no-engines $(addprefix tests/,cache cli command core cwl flyte history publish shipping stored types) $(PYTEST_ARGS)

test-recent: $(VENV)/group-dev
	tests/engines/recent.sh $(RECENT) $(PYTEST) --exhaustive tests/backends tests/kubernetes $(PYTEST_ARGS)

# SUITE is a checkout of the CWL v1.2 conformance tests. They run on the Docker engine that DOCKER_HOST selects.
test-cwl: $(VENV)/group-conformance
	@test -f "$(SUITE)/conformance_tests.yaml" || { echo "usage: make test-cwl SUITE=DIRECTORY_WITH_conformance_tests.yaml" >&2; exit 2; }
	cd "$(SUITE)" && DUNNAGE_BACKEND=docker $(abspath $(BIN))/cwltest --test conformance_tests.yaml --tags command_line_tool -j 2 \
		--tool $(abspath $(BIN))/dunnage-cwl-runner $(CWLTEST_ARGS) -- --default-container debian:stable-slim

check: check-imports check-types docs
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/python -m pytest -q --no-engines tests/test_surface.py

# import-linter expects a package in one directory, so it reads a copy that is laid out as an installation is.
check-imports: $(VENV)/group-dev
	rm -rf build/packages && mkdir -p build/packages
	cp -R core/dunnage $(wildcard plugins/*/dunnage*) build/packages
	PYTHONPATH=build/packages $(BIN)/lint-imports --no-logo --no-cache

check-types: $(VENV)/group-dev
	MYPYPATH=$(subst $() ,:,$(MEMBERS)) $(BIN)/mypy $(PACKAGES)

docs: $(VENV)/group-docs
	$(BIN)/zensical build --strict --clean

benchmark: $(VENV)/group-benchmark
	$(BIN)/python -m tests.benchmarks $(PARTS)

wheels: $(VENV)/group-dev
	for directory in . $(MEMBERS); do $(BIN)/python -m build --outdir dist $$directory || exit; done

# The version in pyproject.toml is the source. A member is built alone, from an sdist or from git, so it needs a copy.
version:
	version=$$(sed -n 's/^version = "\(.*\)"/\1/p' pyproject.toml) && \
		perl -pi -e 's/^(_*version_* = ")[^"]*/$${1}'$$version'/; s/("dunnage-\w+==)[^"]*/$${1}'$$version'/g' \
		$(MEMBERS:%=%/pyproject.toml) core/dunnage/__init__.py

$(VENV)/installed: $(MEMBERS:%=%/pyproject.toml)
	$(PYTHON) -m venv $(VENV)
	$(PIP) install --upgrade pip 'flit_core>=4,<5'
	$(PIP) install --no-compile --no-build-isolation $(MEMBERS:%=--editable %)
	touch $@

$(VENV)/group-%: $(VENV)/installed pyproject.toml
	$(PIP) install --no-compile --group $*
	touch $@
