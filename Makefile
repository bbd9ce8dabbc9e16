# Environments and caches live under the user's cache folder, named by their content, so that clones share them.
CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/drover
environment = $(CACHE)/envs/$(1)-$(firstword $(shell scripts/merge-env.sh $(2) | cksum))

PRESET ?= release
BUILD_SPEC := environment.yml $(wildcard environment-$(PRESET).yml)
TEST_SPEC ?= tests/environment.yml
BUILD_ENV := $(call environment,$(or $(filter cuda wheel,$(PRESET)),build),$(BUILD_SPEC))
TEST_ENV := $(call environment,test,$(TEST_SPEC))
# The PyTorch release that the wheel is built against, and requires.
TORCH_VERSION ?= $(or $(DROVER_TORCH_VERSION),$(shell sed -n 's/^default-torch = "\(.*\)"/\1/p' pyproject.toml))
export DROVER_TORCH_VERSION := $(TORCH_VERSION)
ifeq ($(PRESET),wheel)
WHEEL_PARTS := $(CACHE)/envs/torch-$(TORCH_VERSION)-$(firstword $(shell cksum < scripts/ensure-wheel-parts.sh))
WHEEL_HOST ?= $(CACHE)/envs/host-$(TORCH_VERSION)
override OPTIONS += -DDROVER_WHEEL_PARTS=$(WHEEL_PARTS)
# Packages are then chosen for the oldest system that the wheel runs on.
export CONDA_OVERRIDE_GLIBC := 2.28
endif
# TORCH is a LibTorch in place of the environment's, and OPTIONS are for CMake, such as -DDROVER_WITH_MPI=OFF.
CMAKE_OPTIONS := $(strip $(if $(TORCH),-DDROVER_TORCH=$(abspath $(TORCH))) $(OPTIONS))
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
# Each worker holds PyTorch and a model, so more would only cost memory.
TEST_JOBS ?= 2
BUILD_DIR := build/$(PRESET)
CMAKE := $(BUILD_ENV)/bin/cmake
PYTHON := $(TEST_ENV)/bin/python

export DROVER_ENV := $(BUILD_ENV)
# CUDA's packages then install on a machine without a GPU.
export CONDA_OVERRIDE_CUDA ?= 13.0
export DROVER_BIN := $(CURDIR)/$(BUILD_DIR)/bin
export CCACHE_DIR ?= $(CACHE)/ccache
export CCACHE_BASEDIR := $(CURDIR)
# The compiler finds its environment's headers unasked, so commands alone do not tell two environments apart.
export CCACHE_NAMESPACE := $(notdir $(BUILD_ENV))

.PHONY: build cuda rocm install package wheel wheel-files gpu-kit check-cuda demo test test-wheel test-gpu fuzz lint \
  format bench bench-data bench-memory docs configure build-env test-env

build: configure
	$(CMAKE) --build --preset $(PRESET) --parallel $(JOBS)

cuda:
	$(MAKE) --no-print-directory build PRESET=cuda

rocm:
	$(if $(TORCH),,$(error Name the `torch` folder of a PyTorch for ROCm, 2.11 or later: make rocm TORCH=DIR))
	$(MAKE) --no-print-directory build PRESET=rocm

install:
	$(if $(PREFIX),,$(error Name the folder to install into: make install PREFIX=DIR))
	$(MAKE) --no-print-directory build
	$(CMAKE) --install $(BUILD_DIR) --prefix "$(patsubst ~/%,$(HOME)/%,$(PREFIX))"

package: build
	@scripts/package.sh $(BUILD_DIR) "$(BUILD_ENV)" $(BUILD_DIR)/channel

ifneq ($(PRESET),wheel)
wheel wheel-files gpu-kit check-cuda test-wheel:
	$(MAKE) --no-print-directory $@ PRESET=wheel
else
# The wheel's native files, in build/wheel/native. The build hook of pyproject.toml asks for them.
wheel-files: build
	rm -rf $(BUILD_DIR)/native
	$(CMAKE) --install $(BUILD_DIR) --prefix $(CURDIR)/$(BUILD_DIR)/native --strip > $(BUILD_DIR)/install.log

wheel: build-env
	rm -f dist/drover-*.whl
	$(BUILD_ENV)/bin/python -m build --wheel --no-isolation

gpu-kit: wheel-files
	$(BUILD_ENV)/bin/python scripts/make_gpu_kit.py $(BUILD_DIR)/native $(WHEEL_PARTS) dist/gpu-kit

check-cuda: configure
	$(CMAKE) --build --preset $(PRESET) --parallel $(JOBS) --target drover_gpu_runtime drover_gpu_ptx
	$(BUILD_ENV)/bin/python scripts/check_ptx.py $(BUILD_DIR)/src/backend/device/CMakeFiles/drover_gpu_ptx.dir/cuda_launch.ptx

test-wheel: wheel gpu-kit
	$(BUILD_ENV)/bin/python -m venv $(WHEEL_HOST)
	$(WHEEL_HOST)/bin/pip install --quiet torch==$(TORCH_VERSION) --requirement tests/wheel/requirements.txt
	PYTHONPATH=dist/gpu-kit/site $(WHEEL_HOST)/bin/python -m pytest -p pytest_timeout tests/wheel $(ARGS)
endif

demo: build
	@examples/demo.sh "$(DROVER_BIN)/drover"

test: build test-env
	$(CMAKE) --build --preset $(PRESET) --parallel $(JOBS) --target tests
	$(BUILD_ENV)/bin/ctest --preset $(PRESET)
	$(PYTHON) -m pytest --numprocesses $(TEST_JOBS) $(ARGS)

GPU_TESTS := training families adapters quantised precision experts muon generate preferences rollouts checkpoints \
  layouts alignment_layouts qat techniques step_rewards adapter_variants distillation vision_families
# The benchmark's peer needs a PyTorch for the GPU. With PRESET=rocm, PEER_PYTHON names one that has transformers.
PEER_SPEC := tests/environment.yml tests/environment-cuda.yml
PEER_PYTHON ?= $(call environment,test,$(PEER_SPEC))/bin/python

ifeq ($(PRESET),release)
test-gpu:
	$(MAKE) --no-print-directory test-gpu PRESET=cuda
else
test-gpu: build test-env
	"$(DROVER_BIN)/drover" doctor --device $(PRESET)
	$(PYTHON) -m pytest --numprocesses $(TEST_JOBS) --on-gpu $(if $(filter cuda,$(PRESET)),--full-size tests/gpu) \
	  $(GPU_TESTS:%=tests/reference/test_%.py) $(ARGS)
	$(if $(filter cuda,$(PRESET)),$(MAKE) --no-print-directory test-env TEST_SPEC="$(PEER_SPEC)")
	$(PEER_PYTHON) bench/compare.py --drover "$(DROVER_BIN)/drover" --gpu --precision bf16 --peers eager compiled --steps 12
endif

FUZZ_SECONDS ?= 600
FUZZERS ?= $(patsubst tests/fuzz/%_fuzzer.cpp,%,$(wildcard tests/fuzz/*_fuzzer.cpp))

fuzz: test-env
	DROVER_TEST_ENV="$(TEST_ENV)" $(MAKE) --no-print-directory configure PRESET=fuzz
	$(CMAKE) --build --preset fuzz --parallel $(JOBS) --target $(FUZZERS:%=%_fuzzer)
	@for name in $(FUZZERS); do tests/fuzz/run.sh build/fuzz $$name $(FUZZ_SECONDS) $(ARGS) || exit; done

CXX_FILES = $(shell find src include tests bench examples -name '*.cpp' -o -name '*.h' -o -name '*.cu')

lint: configure test-env
	@$(TEST_ENV)/bin/clang-format --dry-run --Werror $(CXX_FILES)
	$(PYTHON) scripts/check_folder_order.py
	$(TEST_ENV)/bin/ruff check .
	$(TEST_ENV)/bin/ruff format --check .
	$(TEST_ENV)/bin/mypy scripts bench gpu_kit python src examples/reward_command.py examples/calculator examples/shapes
	$(PYTHON) scripts/cached_tidy.py $(TEST_ENV)/bin/clang-tidy $(BUILD_DIR) $(CACHE)/tidy --jobs $(JOBS)

format: test-env
	@$(TEST_ENV)/bin/clang-format -i $(CXX_FILES)
	$(TEST_ENV)/bin/ruff format .

bench: bench-data
	$(CMAKE) --build --preset $(PRESET) --target peak decode
	$(PYTHON) bench/compare.py --drover "$(DROVER_BIN)/drover" $(ARGS)
	$(PYTHON) bench/decoding.py --drover "$(DROVER_BIN)/drover" $(ARGS)
	$(PYTHON) bench/estimates.py --drover "$(DROVER_BIN)/drover" $(ARGS)
	$(PYTHON) bench/ranks.py --drover "$(DROVER_BIN)/drover" $(ARGS)
	$(PYTHON) bench/alignment.py --drover "$(DROVER_BIN)/drover" $(ARGS)
	$(PYTHON) bench/images.py --drover "$(DROVER_BIN)/drover" $(ARGS)

bench-data: build test-env
	$(CMAKE) --build --preset $(PRESET) --target data_probe
	$(PYTHON) bench/data.py --drover "$(DROVER_BIN)/drover" $(ARGS)

bench-memory: build test-env
	$(PYTHON) bench/memory.py --drover "$(DROVER_BIN)/drover" $(ARGS)

docs: build
	"$(DROVER_BIN)/drover" config --reference > docs/config.md

# A build folder that was configured for another environment, or with other options, starts afresh. Its objects go too,
# since another LibTorch's headers may be older than they are.
configure: build-env
	@if [ "$$(cat $(BUILD_DIR)/.environment 2>/dev/null)" != "$(strip $(BUILD_ENV) $(CMAKE_OPTIONS))" ]; then \
	  PATH="$(BUILD_ENV)/bin:$$PATH" $(CMAKE) --preset $(PRESET) --fresh $(CMAKE_OPTIONS) && \
	    $(BUILD_ENV)/bin/ninja -C $(BUILD_DIR) --quiet -t clean > /dev/null && \
	    echo "$(strip $(BUILD_ENV) $(CMAKE_OPTIONS))" > $(BUILD_DIR)/.environment; \
	else \
	  $(BUILD_ENV)/bin/ninja -C $(BUILD_DIR) --quiet build.ninja; \
	fi

build-env:
	@scripts/ensure-env.sh "$(BUILD_ENV)" $(BUILD_SPEC)
	@$(if $(WHEEL_PARTS),scripts/ensure-wheel-parts.sh "$(WHEEL_PARTS)" "$(BUILD_ENV)/bin/python" $(TORCH_VERSION))

test-env:
	@scripts/ensure-env.sh "$(TEST_ENV)" $(TEST_SPEC)
