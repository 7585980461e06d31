# Every target sets up what it needs in .venv.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
NATIVE_SOURCES := $(shell find csrc tests/native bench -name '*.h' -o -name '*.cpp' -o -name '*.cu' -o -name '*.cuh')

.PHONY: install demo test test-quick lint format bench clean

install: $(VENV)/.installed $(VENV)/.built

# pip speaks only if it fails.
pip = $(BIN)/python -m pip install $(1) > $@.log 2>&1 || { cat $@.log; exit 1; }

$(VENV)/pyvenv.cfg:
	@$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(VENV)/pyvenv.cfg
	@echo "Installing the dependencies into $(VENV). This takes a few minutes, once."
	@$(BIN)/python -c "import tomllib; p = tomllib.load(open('pyproject.toml', 'rb'))['project']; \
		print(*p['dependencies'], *sum(p['optional-dependencies'].values(), []), sep='\n')" > $(VENV)/requirements.txt
	@$(call pip,-r $(VENV)/requirements.txt)
	@touch $@

# The build needs none of the dependencies, so with -j2 it runs while they install.
$(VENV)/.built: pyproject.toml setup.py $(filter csrc/%,$(NATIVE_SOURCES)) | $(VENV)/pyvenv.cfg
	@echo "Compiling the kernels. This takes a minute or two."
	@$(call pip,--no-deps --editable .)
	@touch $@

demo:
	@$(MAKE) --no-print-directory --silent -j2 install
	@$(BIN)/odin-fast demo

# One thread a worker: the tests of threading ask for their own.
test: install
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n 2 --dist loadfile --no-loadscope-reorder \
		--benchmark-disable $(PYTEST_ARGS)

# The kernels against their twins, the modules, the readers, and an example of every public name.
QUICK_TESTS := tests/ops/test_values.py tests/ops/test_forward.py tests/ops/test_filtering.py \
	tests/training/test_native.py tests/nn/test_dendritic.py tests/nn/test_penalty.py tests/io tests/rows \
	tests/preprocessing/test_steps.py tests/test_examples.py tests/test_cli_files.py
test-quick: PYTEST_ARGS += -m "not slow" $(QUICK_TESTS)
test-quick: test

lint: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/clang-format --dry-run --Werror $(NATIVE_SOURCES)

format: $(VENV)/.installed
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .
	$(BIN)/clang-format -i $(NATIVE_SOURCES)

bench: install
	$(BIN)/python -m bench $(BENCH_ARGS)

clean:
	rm -rf $(VENV) build dist *.egg-info odin_fast/*.so odin_fast/_build_notes.json
