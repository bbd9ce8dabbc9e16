# Environments and caches live under the user's cache folder, named by their content, so that clones share them.
CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/drover
environment = $(CACHE)/envs/$(1)-$(firstword $(shell cksum < $(2)))
BUILD_ENV := $(call environment,build,environment.yml)
TEST_ENV := $(call environment,test,tests/environment.yml)

PRESET ?= release
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
# Each worker holds PyTorch and a model, so more would only cost memory.
TEST_JOBS ?= 2
BUILD_DIR := build/$(PRESET)
CMAKE := $(BUILD_ENV)/bin/cmake
PYTHON := $(TEST_ENV)/bin/python

export DROVER_ENV := $(BUILD_ENV)
export DROVER_BIN := $(CURDIR)/$(BUILD_DIR)/bin
export CCACHE_DIR ?= $(CACHE)/ccache
export CCACHE_BASEDIR := $(CURDIR)

.PHONY: build demo test fuzz lint format bench bench-data bench-memory docs configure build-env test-env

build: configure
	$(CMAKE) --build --preset $(PRESET) --parallel $(JOBS)

demo: build
	@examples/demo.sh "$(DROVER_BIN)/drover"

test: build test-env
	$(CMAKE) --build --preset $(PRESET) --parallel $(JOBS) --target tests
	$(BUILD_ENV)/bin/ctest --preset $(PRESET)
	$(PYTHON) -m pytest --numprocesses $(TEST_JOBS) $(ARGS)

FUZZ_SECONDS ?= 600
FUZZERS ?= $(patsubst tests/fuzz/%_fuzzer.cpp,%,$(wildcard tests/fuzz/*_fuzzer.cpp))

fuzz: test-env
	DROVER_TEST_ENV="$(TEST_ENV)" $(MAKE) --no-print-directory configure PRESET=fuzz
	$(CMAKE) --build --preset fuzz --parallel $(JOBS) --target $(FUZZERS:%=%_fuzzer)
	@for name in $(FUZZERS); do tests/fuzz/run.sh build/fuzz $$name $(FUZZ_SECONDS) $(ARGS) || exit; done

CXX_FILES = $(shell find src tests bench -name '*.cpp' -o -name '*.h')

lint: configure test-env
	@$(TEST_ENV)/bin/clang-format --dry-run --Werror $(CXX_FILES)
	$(PYTHON) scripts/check_folder_order.py
	$(TEST_ENV)/bin/ruff check .
	$(TEST_ENV)/bin/ruff format --check .
	$(TEST_ENV)/bin/mypy scripts bench examples/reward_command.py
	$(PYTHON) scripts/cached_tidy.py $(TEST_ENV)/bin/clang-tidy $(BUILD_DIR) $(CACHE)/tidy --jobs $(JOBS)

format: test-env
	@$(TEST_ENV)/bin/clang-format -i $(CXX_FILES)
	$(TEST_ENV)/bin/ruff format .

bench: bench-data
	$(CMAKE) --build --preset $(PRESET) --target peak
	$(PYTHON) bench/compare.py --drover "$(DROVER_BIN)/drover" $(ARGS)
	$(PYTHON) bench/ranks.py --drover "$(DROVER_BIN)/drover" $(ARGS)
	$(PYTHON) bench/alignment.py --drover "$(DROVER_BIN)/drover" $(ARGS)

bench-data: build test-env
	$(CMAKE) --build --preset $(PRESET) --target data_probe
	$(PYTHON) bench/data.py --drover "$(DROVER_BIN)/drover" $(ARGS)

bench-memory: build test-env
	$(PYTHON) bench/memory.py --drover "$(DROVER_BIN)/drover" $(ARGS)

docs: build
	"$(DROVER_BIN)/drover" config --reference > docs/config.md

# A build folder that was configured for another environment starts afresh.
configure: build-env
	@if [ "$$(cat $(BUILD_DIR)/.environment 2>/dev/null)" != "$(BUILD_ENV)" ]; then \
	  PATH="$(BUILD_ENV)/bin:$$PATH" $(CMAKE) --preset $(PRESET) --fresh && echo "$(BUILD_ENV)" > $(BUILD_DIR)/.environment; \
	else \
	  $(BUILD_ENV)/bin/ninja -C $(BUILD_DIR) --quiet build.ninja; \
	fi

build-env:
	@scripts/ensure-env.sh environment.yml "$(BUILD_ENV)"

test-env:
	@scripts/ensure-env.sh tests/environment.yml "$(TEST_ENV)"
