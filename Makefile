PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
DEMO ?= runs/demo
CONFIGS := bundles/head_ct/configs
RUN := $(BIN)/python -m monai.bundle run --dataset_dir $(DEMO)/data --output_dir $(DEMO)/output --config_file

.PHONY: install demo test lint bundles

install: .venv/.installed

.venv/.installed: pyproject.toml .python-version
	$(BIN)/python --version 2>/dev/null | grep -qxF "$$($(PYTHON) --version)" || $(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

demo: install
	$(BIN)/monai-itemclip phantoms head_ct $(DEMO)/data --studies 800 --seed 0
	$(RUN) "['$(CONFIGS)/train.json', '$(CONFIGS)/small.json']"
	$(RUN) $(CONFIGS)/evaluate.json --model $(DEMO)/output/model.pt
	$(RUN) $(CONFIGS)/inference.json --model $(DEMO)/output/model.pt --split test --outputs pages

test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bundles: install
	$(BIN)/python -m templates.write
