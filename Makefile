PIP := .venv/bin/python -m pip install --quiet --constraint constraints.txt

.PHONY: install venv demo test benchmarks study

install: venv
	@$(MAKE) --no-print-directory --silent .venv/.installed

# Makes .venv unless it is there with the right Python. PYTHON=/path/to/python names the interpreter.
venv:
	@PYTHON='$(PYTHON)' sh scripts/make_venv.sh

.venv/.installed: pyproject.toml constraints.txt
	@echo "Installing cmbnet and its libraries into .venv"
	$(PIP) --no-compile --editable '.[dev]'
	@# pip would compile on one core, and the libraries' own tests too. A file that doesn't compile is no fault.
	@.venv/bin/python -m compileall -qq -j 0 -x '/tests/' .venv/lib src 2>/dev/null || true
	touch $@

demo: install
	.venv/bin/python train.py experiment=four_band skies.train=64 skies.test=8 model.steps=2000

test: install
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 .venv/bin/pytest -q -n 2

benchmarks: install
	$(PIP) --editable '.[benchmark]'
	.venv/bin/python benchmarks/run.py

SCALE ?= sketch
study: install
	.venv/bin/python benchmarks/study.py --scale $(SCALE) --out outputs/study-$(SCALE)
