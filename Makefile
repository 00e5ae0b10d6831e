ENV := $(CURDIR)/.env
BIN := $(ENV)/bin
CONDA := $(shell command -v micromamba || command -v mamba || command -v conda)

.PHONY: demo test env

demo: env
	"$(BIN)/casd" demo

test: env
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/lint-imports" --no-cache
	"$(BIN)/pytest" -q

env: .env/.installed

.env/.created: environment.yml
	@test -n "$(CONDA)" || { echo "Install micromamba, mamba or conda, then run this again: https://mamba.readthedocs.io"; exit 1; }
	rm -rf .env
	"$(CONDA)" env create --yes --prefix "$(ENV)" --file environment.yml
	touch $@

.env/.installed: .env/.created setup.cfg pyproject.toml
	"$(BIN)/python" -m pip install --quiet --editable ".[dev]"
	touch $@
