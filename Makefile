VENV := .venv
INSTALLED := $(VENV)/installed-$(shell cat .python-version)
BIN := $(CURDIR)/$(VENV)/bin
# DVC's stages find `roadeye` on the PATH.
RUN := PATH="$(BIN):$$PATH"

.PHONY: repro test test-slow lint format benchmark constraints

repro: $(INSTALLED)
	@# A ZIP download has no git repository, and DVC has to be told so.
	@test -e .git || $(RUN) dvc config --local core.no_scm true
	@test ! -e .git || test ! -f .dvc/config.local || $(RUN) dvc config --local --unset core.no_scm 2>/dev/null || true
	$(RUN) dvc repro
	@$(RUN) roadeye report --show
	@echo "To browse the runs:"
	@echo "  source $(VENV)/bin/activate"
	@echo "  roadeye ui"

test: $(INSTALLED)
	$(RUN) pytest -n 2

test-slow: $(INSTALLED)
	$(RUN) pytest -n 2 -m slow

lint: $(INSTALLED)
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	$(RUN) mypy
	$(RUN) lint-imports --no-cache

format: $(INSTALLED)
	$(RUN) ruff format .
	$(RUN) ruff check --fix .

benchmark: repro
	$(RUN) python -m benchmarks $(ARGS)

constraints: $(INSTALLED)
	$(RUN) uv pip compile pyproject.toml --quiet --upgrade --universal --all-extras --no-annotate \
	  --custom-compile-command "make constraints" --output-file constraints.txt

$(INSTALLED): pyproject.toml constraints.txt
	sh scripts/create-venv.sh $(VENV)
	$(VENV)/bin/python -m pip install --quiet --constraint constraints.txt --editable ".[dev]"
	@touch $@
