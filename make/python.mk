.PHONY: decoder wheel python-link python-test python-snapshot python-bench large-weights programs-test programs-bench ray-test

TEST_STEPS += python-link
MORE_STEPS += large-weights programs-test

RAY_VENV := target/venv-ray
PROGRAMS_VENV := target/venv-programs
LINK_MODULE = ln -sfn ../../../$(1)/libinfermux_python.so frontends/python/infermux/_native.abi3.so

BUILD_WHEEL = $(VENV)/bin/python -m hatchling build --target wheel --directory target/dist

# The headers are fetched first, because a build from pip goes on without them.
wheel: $(VENV)/.installed $(WHEEL_TENSORRT:%=$(WHEEL_SHIMS)/%.so) ## Build the Python wheels for this machine and for aarch64, into target/dist
	INFERMUX_PROFILE=$(PROFILE) $(BUILD_WHEEL)
	[ $$(uname -m) = aarch64 ] || INFERMUX_PROFILE=$(PROFILE:dev=quick) scripts/aarch64.sh $(BUILD_WHEEL)

decoder: $(VENV)/.installed ## Write the model of samples/python/generate.py, into target/models
	$(FETCH) gpt2

# Makes frontends/python importable, with the module of the debug build.
python-link: test-build
	$(call LINK_MODULE,target/debug)

python-test: assets python-link fakes
	$(VENV)/bin/python -m pytest -q -rs --numprocesses 2 --dist loadfile tests/python --ignore tests/python/ray_cluster

python-snapshot: $(VENV)/.installed python-link ## Accept a change to the Python API
	PYTHONPATH=frontends/python $(VENV)/bin/python tests/python/surface.py > target/surface.txt
	mv target/surface.txt tests/python/surface.txt

python-bench: assets ## Measure a Python call beside OpenVINO's and ONNX Runtime's, in about 2 minutes
	cargo build --release --locked -p infermux-python -p infermux-cli
	$(call LINK_MODULE,target/release)
	PYTHONPATH=frontends/python:bench:target/engines $(VENV)/bin/python frontends/python/bench.py

large-weights: $(VENV)/.installed python-link
	LARGE_WEIGHTS=1 $(VENV)/bin/python -m pytest -q tests/python/test_weights.py -k 2_gib

# The shared fixtures need onnx, which these programs do without.
programs-test: $(PROGRAMS_VENV)/.installed assets python-link
	HF_HOME=target/downloads $(PROGRAMS_VENV)/bin/python -m pytest -q -rs --noconftest tests/programs

programs-bench: $(PROGRAMS_VENV)/.installed assets ## Measure published programs on infermux and on ONNX Runtime, in about 12 minutes
	cargo build --release --locked -p infermux-python -p infermux-cli
	$(call LINK_MODULE,target/release)
	HF_HOME=target/downloads $(VENV)/bin/python bench/programs.py $(NAMES)

# Ray's defaults may contact outside addresses, so it gets a network that has only loopback.
ray-test: $(RAY_VENV)/.installed python-link ## Test the Ray adapters on a local cluster, in about 4 minutes
	@if unshare --map-root-user --net true; then \
		unshare --map-root-user --net sh -c \
			'PATH=$$PATH:/sbin ip link set lo up && $(RAY_VENV)/bin/python -m pytest -q -rs --disable-warnings tests/python/ray_cluster'; \
	else echo "Skipping the Ray tests: this user may not make a network namespace" >&2; [ -z "$$CI" ]; fi

$(RAY_VENV)/.installed: tests/python/ray_cluster/requirements.txt
$(PROGRAMS_VENV)/.installed: tests/programs/requirements.txt
$(RAY_VENV)/.installed $(PROGRAMS_VENV)/.installed:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --no-cache-dir --no-compile -r $<
	touch $@
