ENV := $(CURDIR)/.env
BIN := $(ENV)/bin
PYTHON_VERSION := $(shell cat .python-version)
DETECTRON2 := .env/lib/python$(PYTHON_VERSION)/site-packages/detectron2
CONDA := $(shell command -v micromamba || command -v mamba || command -v conda)
CREATE := "$(CONDA)" create --yes --override-channels --channel conda-forge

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

# Detectron2 has no official wheel, and no build for this Python. So only its Python files are taken.
.env/.created: .python-version tools/detectron2_stand_in.py
	@test -n "$(CONDA)" || { echo "Install micromamba, mamba or conda, then run this again: https://mamba.readthedocs.io"; exit 1; }
	rm -rf .env
	$(CREATE) --prefix "$(ENV)" python=$(PYTHON_VERSION) pip
	$(CREATE) --prefix "$(ENV)/fetched" --no-deps "detectron2=0.6=cpu*"
	mv .env/fetched/lib/python*/site-packages/detectron2 $(DETECTRON2)
	rm -r .env/fetched $(DETECTRON2)/_C.*
	cp tools/detectron2_stand_in.py $(DETECTRON2)/_C.py
	touch $@

.env/.installed: .env/.created setup.cfg pyproject.toml
	"$(BIN)/python" -m pip install --quiet --editable ".[dev]"
	touch $@
