PYTHON ?= python3
VENV ?= .venv
# Real modules, for the tests that use them and for the benchmarks.
CORPUS ?= ../shared/corpus
BIN := $(VENV)/bin
INSTALLED := .venv-bench

.PHONY: demo test lint bench agreement fuzz clean

demo: $(VENV)/.ready
	@mkdir -p build
	$(BIN)/hlo-opt --passes=cse,schedule --stats testdata/dumps/lstm.before.hlo -o build/lstm.hlo
	@echo "The optimized, scheduled module is in build/lstm.hlo."

test: $(VENV)/.ready lint
	HLO_OPT_CORPUS=$(abspath $(CORPUS)) $(BIN)/pytest -q -n auto

lint: $(VENV)/.ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Timed as users get it: installed from a wheel, with its bytecode compiled.
bench:
	test -d $(INSTALLED) || $(PYTHON) -m venv $(INSTALLED)
	rm -rf build/lib
	$(INSTALLED)/bin/pip install -q ".[jax]"
	$(INSTALLED)/bin/pip install -q --force-reinstall --no-deps .
	for name in $(or $(ONLY),main_job cost protos memory scheduling jax_hook verifier simplify interpreter diff folders scaling); do \
		echo "== $$name"; $(INSTALLED)/bin/python benchmarks/$$name.py $(CORPUS) || exit; \
	done

agreement: $(VENV)/.ready
	$(BIN)/python benchmarks/agreement.py $(CORPUS)

# Stops at the first traceback, hang or large allocation, and leaves that input in build/fuzz/.
fuzz: $(VENV)/.ready
	$(BIN)/pip install -q -e ".[fuzz]"
	for reader in $(or $(ONLY),text proto); do \
		$(BIN)/python fuzz/run.py $$reader build/fuzz/$$reader -artifact_prefix=build/fuzz/$$reader- \
			-max_total_time=$(or $(FUZZ_SECONDS),1200) -timeout=60 -rss_limit_mb=2048 \
			-max_len=16384 -print_final_stats=1 || exit; \
	done

$(VENV)/.ready: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q -e ".[dev]"
	touch $@

clean:
	rm -rf $(VENV) $(INSTALLED) .venv-jax build dist *.egg-info
