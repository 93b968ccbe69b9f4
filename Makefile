PYTHON ?= python3
CXX ?= c++
VENV := .venv
BIN := $(VENV)/bin
LIBRARY := tf_serialize/libtf_serialize.so
CC_FILES := $(wildcard cc/*/*.cc cc/*/*.h)
BENCH_VENV := build/bench-venv
TORCH_BENCH_VENV := build/bench-torch-venv
AZURITE := build/azurite/node_modules/.bin/azurite-blob
FUZZ_SECONDS ?= 600
export TF_CPP_MIN_LOG_LEVEL ?= 2

.PHONY: build demo test test-heavy test-all test-portable test-aarch64 lint format bench fuzz \
  wheel build-macos compiler clean

# Installing builds the library too, so its age is looked at only afterwards.
build: $(VENV)/.installed
	@$(MAKE) -s $(LIBRARY)

demo: build
	$(BIN)/python examples/demo.py

test: build
	$(BIN)/python -m pytest -q -n auto -m 'not heavy'

test-heavy: build $(VENV)/.heavy $(AZURITE)
	TFS_AZURITE=$(CURDIR)/$(AZURITE) $(BIN)/python -m pytest -q -n auto --dist loadgroup -m heavy

test-all: test test-heavy

test-portable: build
	PATH=$(CURDIR)/$(BIN):$$PATH tools/test-portable

test-aarch64: build
	$(MAKE) wheel MACHINE=aarch64
	PATH=$(CURDIR)/$(BIN):$$PATH tools/test-aarch64-wheel $(AARCH64_ARGS)

lint: $(VENV)/.installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/clang-format --dry-run -Werror $(CC_FILES)

format: $(VENV)/.installed
	$(BIN)/ruff format
	$(BIN)/ruff check --fix
	$(BIN)/clang-format -i $(CC_FILES)

bench: build $(BENCH_VENV)/.installed $(TORCH_BENCH_VENV)/.installed
	$(BENCH_VENV)/bin/python -m benchmarks $(BENCH_ARGS)

fuzz:
	tools/fuzz -max_total_time=$(FUZZ_SECONDS)

wheel: $(VENV)/.installed
	PATH=$(CURDIR)/$(BIN):$$PATH tools/wheel $(MACHINE)

build-macos: $(VENV)/.installed
	PATH=$(CURDIR)/$(BIN):$$PATH tools/build-macos

compiler:
	@echo '#include <zlib.h>' | $(CXX) -std=c++17 -fsyntax-only -xc++ - 2>/dev/null || { \
	  echo "tf_serialize needs a C++17 compiler and zlib's headers: apt install g++ zlib1g-dev" >&2; \
	  exit 1; }

$(VENV)/.installed: pyproject.toml | compiler
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q -e '.[dev]'
	touch $@

# By name, pip takes the installed checkout as it is. By path, it would compile it again.
# PyTorch is pinned so that pip takes a CPU build of that version wherever it is offered one.
$(VENV)/.heavy: $(VENV)/.installed
	$(BIN)/pip install -q 'tf_serialize[tfds,spark,s3,gcs,azure]' torch==2.13.0 grain \
	  gcp-storage-emulator paramiko asyncssh jax orbax-checkpoint lightning accelerate transformers
	touch $@

$(AZURITE):
	npm install --prefix build/azurite --loglevel error --no-audit --no-fund --ignore-scripts \
	  azurite@3.35.0

$(LIBRARY): $(CC_FILES) cc/exports.lds setup.py | compiler
	$(BIN)/python setup.py -q build_ext --inplace
	touch $@

# tfx-bsl pins TensorFlow and Streaming pins NumPy, so each has an environment of its own.
$(BENCH_VENV)/.installed: benchmarks/requirements.txt
$(TORCH_BENCH_VENV)/.installed: benchmarks/requirements-torch.txt
$(BENCH_VENV)/.installed $(TORCH_BENCH_VENV)/.installed:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install -q -r $^
	touch $@

clean:
	rm -rf build dist bazel-* tf_serialize/*.so
