# Prefer Python 3.14, for which every extra has a wheel. The fallback runs outside this directory, where pyenv's
# python3 would fail if the version in .python-version is not installed.
PRINT_EXECUTABLE := -c 'import ensurepip, sys; print(sys.executable)'
PYTHON ?= $(shell python3.14 $(PRINT_EXECUTABLE) 2>/dev/null || (cd / && python3 $(PRINT_EXECUTABLE)))
PYTHON_VERSION := $(shell "$(PYTHON)" -c 'import sysconfig; print(sysconfig.get_python_version())')
BIN := .venv/bin
PIP_INSTALL := $(BIN)/pip install --quiet --only-binary :all: --constraint constraints.txt --editable

.PHONY: test page demo

test: .venv/dev-installed page
	npm --prefix web run --silent check
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -q -ra

page: web/node_modules/.package-lock.json
	npm --prefix web run --silent build

demo: .venv/base-installed
	$(BIN)/shapeparts demo

.venv/dev-installed: pyproject.toml constraints.txt $(BIN)/pip$(PYTHON_VERSION)
	$(PIP_INSTALL) ".[dev]"
	touch $@ .venv/base-installed

.venv/base-installed: pyproject.toml constraints.txt $(BIN)/pip$(PYTHON_VERSION)
	$(PIP_INSTALL) .
	touch $@

web/node_modules/.package-lock.json: web/package-lock.json
	npm --prefix web ci --silent

# The target's name includes the version, so an environment of another Python version is replaced.
$(BIN)/pip$(PYTHON_VERSION):
	"$(PYTHON)" -m venv --clear .venv
