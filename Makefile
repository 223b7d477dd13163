PYTHON ?= python3
# The torch that the results were made with. For another build: make TORCH='torch==2.11.*' …
TORCH ?= torch==2.13.0
BIN := .venv/bin
READY := .venv/.installed

.PHONY: workbook test lab lint docs install notebooks

workbook: $(READY)
	$(BIN)/cliora run

test: $(READY)
	OMP_NUM_THREADS=1 MKL_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist worksteal

lab: $(READY)
	CLIORA_RUNS="$(CURDIR)/runs" $(BIN)/jupyter lab --LabApp.default_url=/lab/tree/notebooks

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: $(READY)
	$(BIN)/python tools/site/build.py site

install: $(READY)

# Renews the committed notebook outputs and figures/scenes/ from a run that starts afresh.
notebooks: $(READY)
	rm -rf runs/committed
	$(BIN)/cliora run --out runs/committed
	$(BIN)/python tools/refresh_notebooks.py runs/committed

$(READY): pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet '$(TORCH)'
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@
