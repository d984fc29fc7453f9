PYTHON ?= python3
BIN := .venv/bin
NATIVE := $(wildcard native/*.* native/kernels/*.*)

.PHONY: demo test accept test-real test-arm lint format

demo: .venv/dev
	$(BIN)/sonant say "Hello. This is sonant, speaking on your own machine." -o demo.wav
	@echo "Wrote demo.wav"

test: .venv/dev
	$(BIN)/python -m pytest $(ARGS)

accept: .venv/accept .venv/server .venv-clients
	$(BIN)/python -m pytest -m accept $(ARGS)

test-real: .venv/accept
	$(BIN)/python -m pytest -m real_weights $(ARGS)

test-arm:
	PYTHON=$(PYTHON) tools/arm/test.sh $(ARGS)

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/clang-format --dry-run --Werror $(NATIVE)

format: .venv/dev
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .
	$(BIN)/clang-format -i $(NATIVE)

.venv/dev: pyproject.toml CMakeLists.txt $(NATIVE)
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@

.venv/accept: .venv/dev
	$(BIN)/python -m pip install --quiet --requirement tests/requirements-accept.txt
	touch $@

.venv/server: .venv/accept tests/server/requirements.txt
	$(BIN)/uv pip install --quiet --python $(BIN)/python --requirement tests/server/requirements.txt
	touch $@

.venv-clients: $(wildcard tests/server/clients/*.txt) | .venv/accept
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $@
	$(BIN)/uv pip install --quiet --python $@ --requirement tests/server/clients/requirements.txt \
		--overrides tests/server/clients/overrides.txt || (rm -r $@ && false)
