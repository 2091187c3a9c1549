PYTHON ?= python3
VENV := $(CURDIR)/.venv
export PATH := $(VENV)/bin:$(PATH)

PY := "$(VENV)/bin/python"
PIP := $(PY) -m pip install --quiet
PYTEST := $(PY) -P -m pytest -q -n auto --maxprocesses 4 --dist worksteal
SOURCES := meson.build meson.options $(shell find skevalopt -type f ! -name '*.pyc')
KERNEL_TESTS := tests/metrics tests/optim tests/linear_model tests/stats/test_intervals.py \
	tests/stats/test_summaries.py tests/offline/test_partitioning.py tests/test_robustness.py

.PHONY: demo test lint bench docs levels sanitize wheel oldest fuzz clean
.PRECIOUS: .venv/%.group

demo: .venv/installed .venv/demo.group
	$(PY) examples/quickstart.py
	$(PY) examples/offline_report.py

test: .venv/installed .venv/test.group
	$(PYTEST)

lint: .venv/installed .venv/lint.group
	$(PY) -m ruff check .
	$(PY) -m ruff format --check --exclude '*.md' .
	cython-lint skevalopt/_kernels/*.pyx skevalopt/_kernels/*.pxd
	$(PY) -m mypy
	lint-imports --no-cache
	PYTHONPATH=. $(PY) .ci/check_interfaces.py

bench: .venv/installed .venv/bench.group
	for script in benchmarks/bench_*.py; do $(PY) $$script || exit; done

docs: .venv/installed .venv/docs.group
	$(PY) -P -m sphinx -q -W --keep-going docs docs/_build

# `make test` has run the highest level. Only the kernels differ between levels.
levels: .venv/installed .venv/test.group
	for level in $$($(PY) -P -c 'import skevalopt._kernels as k; print(*k.AVAILABLE_LEVELS[:-1])'); \
	do SKEVALOPT_VECTOR_LEVEL=$$level $(PYTEST) $(KERNEL_TESTS) || exit; done

# pytrec_eval, a reference in the tests, frees what C++'s `new` made. The kernels are plain C.
SANITIZED := PYTHONPATH="$(CURDIR)/build/sanitize/site" PYTHONMALLOC=malloc \
	LD_PRELOAD="$$($(CC) -print-file-name=libasan.so) $$($(CC) -print-file-name=libstdc++.so.6)" \
	ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1:alloc_dealloc_mismatch=0 \
	UBSAN_OPTIONS=halt_on_error=1

build/sanitize/installed: .venv/installed
	$(PIP) --no-build-isolation --no-deps --upgrade --target build/sanitize/site . \
		-Cbuild-dir=build/sanitize/objects -Csetup-args=-Dlevels=baseline \
		-Csetup-args=-Dboundscheck=true -Csetup-args=-Doptimization=1 -Csetup-args=-Ddebug=true \
		-Csetup-args=-Db_sanitize=address,undefined -Csetup-args=-Db_lundef=false
	touch $@

sanitize: build/sanitize/installed .venv/test.group
	$(SANITIZED) $(PYTEST) --capture=sys $(KERNEL_TESTS)

fuzz: build/sanitize/installed .venv/test.group
	$(SANITIZED) $(PY) tests/fuzz.py 600

# Builds an sdist of the last commit, then a wheel from it, and tries that in a clean environment.
wheel: .venv/build.group
	rm -rf dist
	$(PY) -P -m build --outdir dist $(WHEEL_OPTIONS) . > /dev/null
	PYTHON="$(PYTHON)" .ci/try-install "$$(echo "$(CURDIR)"/dist/*.whl)"

# One level builds in a third of the time, and gives that level a run of the whole suite.
oldest: WHEEL_OPTIONS := -Csetup-args=-Dlevels=baseline
oldest: wheel
	$(PYTHON) -m venv --clear build/oldest
	$(PY) -m pip --python build/oldest/bin/python install --quiet --group oldest --group test \
		"$$(echo dist/*.whl)[all]"
	$(subst $(PY),build/oldest/bin/python,$(PYTEST))

clean:
	rm -rf .venv build dist docs/_build

.venv/created:
	$(PYTHON) -m venv .venv
	$(PIP) 'pip>=25.1'
	touch $@

.venv/%.group: pyproject.toml .venv/created
	$(PIP) --group $*
	touch $@

.venv/installed: $(SOURCES) .venv/build.group
	@echo "Building skevalopt. The first build takes a few minutes."
	$(PIP) --no-build-isolation -Cbuild-dir=build/release '.[all]'
	touch $@
