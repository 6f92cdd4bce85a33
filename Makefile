PYTHON ?= python3
VENV ?= .venv
# Real modules, for the tests that use them and for the benchmarks. See benchmarks/README.md.
CORPUS ?= $(or $(HLO_OPT_CORPUS),$(firstword $(wildcard corpus ../shared/corpus) corpus))
BIN := $(VENV)/bin
INSTALLED := .venv-bench
CUDA := .venv-cuda
BENCHMARKS := main_job cost protos memory scheduling jax_hook rematerialize advice verifier simplify \
	interpreter diff reduce profiles folders constants scaling
# The arguments of pytest.
TESTS ?= -n auto
# For `make versions`: the Pythons to test on, oldest first.
PYTHONS ?= 3.11 3.12 3.13
VERSIONS := .venv-versions

.PHONY: demo test lint bench cuda agreement fuzz versions pythons lowest wheel clean

demo: $(VENV)/.ready
	@mkdir -p build
	$(BIN)/hlo-opt --passes=cse,schedule --stats testdata/dumps/lstm.before.hlo -o build/lstm.hlo
	@echo "The optimized, scheduled module is in build/lstm.hlo."

test: $(VENV)/.ready lint
	HLO_OPT_CORPUS=$(abspath $(CORPUS)) $(BIN)/pytest -q $(TESTS)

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
	for name in $(or $(ONLY),$(BENCHMARKS)); do \
		echo "== $$name"; home=$(INSTALLED); parts=; \
		if [ $$name = rematerialize ]; then $(MAKE) cuda || exit; home=$(CUDA); parts="$(PARTS)"; fi; \
		$$home/bin/python benchmarks/$$name.py $(CORPUS) $$parts || exit; \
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

versions: pythons lowest

# uv looks on PATH, where pyenv puts only the Python in use.
PYENV_BINS := $(wildcard $(or $(PYENV_ROOT),$(HOME)/.pyenv)/versions/*/bin)
cuda pythons lowest wheel: export PATH := $(PATH)$(subst $() :,:,$(PYENV_BINS:%=:%))
UV := $(VERSIONS)/uv/bin/uv -q
WHEEL := $$(echo $(VERSIONS)/dist/*.whl)
# A safe path keeps the clone from standing in for the wheel.
TEST_WHEEL := PYTHONSAFEPATH=1 HLO_OPT_CORPUS=$(abspath $(CORPUS))

pythons: wheel
	for python in $(PYTHONS); do \
		echo "== Python $$python"; home=$(VERSIONS)/$$python; \
		$(UV) venv --clear --python $$python $$home && \
		$(UV) pip install --compile-bytecode --python $$home "$(WHEEL)[dev,jax]" && \
		$(TEST_WHEEL) $$home/bin/pytest -q $(TESTS) || exit; \
	done

# Without JAX, which needs a newer numpy and SciPy than we do.
lowest: wheel
	$(UV) venv --clear --python $(firstword $(PYTHONS)) $(VERSIONS)/lowest
	$(UV) pip compile --python $(VERSIONS)/lowest --resolution lowest-direct --no-deps \
		--no-header --no-annotate pyproject.toml > $(VERSIONS)/lowest.txt
	cat $(VERSIONS)/lowest.txt
	$(UV) pip install --compile-bytecode --python $(VERSIONS)/lowest \
		-c $(VERSIONS)/lowest.txt "$(WHEEL)[test]"
	$(TEST_WHEEL) $(VERSIONS)/lowest/bin/pytest -q $(TESTS)

# XLA's compiler for NVIDIA's GPUs, which works without one.
cuda: $(VERSIONS)/uv/bin/uv
	test -d $(CUDA) || $(UV) venv --python ">=3.12" $(CUDA)
	$(UV) pip install --python $(CUDA) --compile-bytecode --reinstall-package hlo-opt . matplotlib \
		$(patsubst %,%==0.12.1,jax jaxlib jax-cuda13-plugin jax-cuda13-pjrt)
	$(UV) pip install --python $(CUDA) --no-deps nvidia-cuda-nvcc==13.0.88 nvidia-nvvm==13.0.88

wheel: $(VERSIONS)/uv/bin/uv
	$(UV) build --clear --python $(firstword $(PYTHONS)) --out-dir $(VERSIONS)/dist

$(VERSIONS)/uv/bin/uv:
	$(PYTHON) -m venv $(VERSIONS)/uv
	$(VERSIONS)/uv/bin/pip install -q uv

$(VENV)/.ready: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q -e ".[dev,jax]"
	touch $@

clean:
	rm -rf $(VENV) $(INSTALLED) $(CUDA) $(VERSIONS) .venv-jax build dist *.egg-info
