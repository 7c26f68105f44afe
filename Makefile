PYTHON ?= python3

.PHONY: install demo test benchmarks study

install: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	test -d .venv || $(PYTHON) -m venv .venv
	.venv/bin/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
	.venv/bin/python train.py experiment=four_band

test: install
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 .venv/bin/pytest -q -n 2

benchmarks: install
	.venv/bin/python -m pip install --quiet --constraint constraints.txt --editable '.[benchmark]'
	.venv/bin/python benchmarks/run.py

SCALE ?= sketch
study: install
	.venv/bin/python benchmarks/study.py --scale $(SCALE) --out outputs/study-$(SCALE)
