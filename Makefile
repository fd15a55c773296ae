# Whatever is downloaded stays under target/, and nothing here needs root.
# Each file in make/ adds the targets of one part, and appends to the lists of steps.

PYTHON ?= python3
VENV := target/venv
# `make test` builds with PROFILE=dev.
PROFILE ?= release
OUT = target/$(if $(filter dev,$(PROFILE)),debug,$(PROFILE))
FETCH := HF_HOME=target/downloads $(VENV)/bin/python scripts/fetch.py target

# Run by `make fakes`, `make test`, `make lint` and `make check-more`.
FAKES :=
TEST_STEPS :=
LINT_STEPS :=
MORE_STEPS :=
# The folders of tests/ that `make test` gives to one run of pytest, and the parts that it leaves to `make check-more`.
TEST_FOLDERS := engines python cli abi devices nvidia dpu c
SLOW_TESTS := engines/test_real_work.py python/ray_cluster devices/test_torch.py
include $(wildcard make/*.mk)

.DEFAULT_GOAL := help
.PHONY: help build demo test test-build lint loom soak fakes check-more assets lavapipe
.NOTPARALLEL:

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1|/p' $(MAKEFILE_LIST) | awk -F'|' '{ printf "make %-18s%s\n", $$1, $$2 }'

build: ## Build the command, the samples and the plugins that this machine can build, into target/release
	cargo build --profile $(PROFILE) --locked

demo: build $(VENV)/.installed ## Fetch the engines, ResNet-18 and a few photos, and classify them on every device here
	$(FETCH) runtime engines photos resnet18
	ln -sfn ../engines $(OUT)/engines
	$(OUT)/infermux devices
	$(OUT)/infermux run -m target/models/resnet18.onnx -d MULTI --strict --policy round-robin -i target/photos \
		--preprocess imagenet --labels target/models/labels.txt

test: PROFILE := dev
test check-more: export XDG_CACHE_HOME := $(abspath target/cache)
test: assets test-build loom $(TEST_STEPS) ## Run the tests
	cargo test --workspace --locked
	$(VENV)/bin/python -m pytest -q -rs --numprocesses 2 --dist loadfile $(TEST_FOLDERS:%=tests/%) $(SLOW_TESTS:%=--ignore tests/%)

test-build:
	rm -rf target/cache
	cargo build --workspace --locked

lint: $(VENV)/.installed $(LINT_STEPS) ## Check formatting, and run clippy, ruff and mypy
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --locked -- -D warnings
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy

check-more: PROFILE := dev
check-more: $(MORE_STEPS) ## Run the slow checks: installations, other TensorRT versions, aarch64

fakes: $(FAKES) ## Build the vendor stand-ins, and their target/fakes/*.env

loom: ## Check the interleavings of the hand-offs between threads
	cargo test --locked -p infermux-multi --features loom --lib interleavings

soak: ## Join and split a million tagged requests under faults
	cargo build --workspace --locked
	BATCHED_REQUESTS=1000000 cargo test --workspace --locked --test process mixed_sizes -- --nocapture

assets: $(VENV)/.installed
	$(FETCH) runtime engines photos resnet18 minilm

lavapipe: ## Fetch Mesa's software Vulkan driver with micromamba, so that `make test` runs Vulkan with no GPU
	test -e target/lavapipe/.installed || { rm -rf target/lavapipe && micromamba create --quiet --yes \
		--root-prefix target/downloads/conda --prefix $(abspath target/lavapipe) --channel conda-forge \
		--override-channels mesa-lavapipe libvulkan-loader && touch target/lavapipe/.installed; }

$(VENV)/.installed: scripts/requirements.txt
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/python -m pip install --quiet --no-cache-dir -r $<
	touch $@
