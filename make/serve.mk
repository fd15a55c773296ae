.PHONY: serve-test serve-fuzz serve-soak serve-bench kserve-test

TEST_FOLDERS += serve
SLOW_TESTS += serve/test_waiting.py serve/test_kserve.py
MORE_STEPS += serve-test

TRITON_VENV := target/venv-triton
KSERVE_VENV := target/venv-kserve

serve-test: $(VENV)/.installed test-build
	$(VENV)/bin/python -m pytest -q -rs --numprocesses 2 tests/serve/test_waiting.py

serve-fuzz: ## Feed the server's parsers a million damaged requests each, in about 2 minutes
	FUZZ_CASES=1000000 cargo test --locked -p infermux-server fuzz

serve-soak: $(VENV)/.installed ## Check the server's answers for ten minutes under simulated faults
	cargo build --release --locked -p infermux-cli
	$(VENV)/bin/python bench/serving_soak.py

serve-bench: assets $(TRITON_VENV)/.installed ## Measure the server beside Triton, in about 4 minutes; needs Debian's libb64-0d
	cargo build --release --locked -p infermux-cli
	$(VENV)/bin/python bench/serving.py $(STEPS)

kserve-test: $(KSERVE_VENV)/.installed test-build ## Try the server with KServe's own clients
	$(KSERVE_VENV)/bin/python -m pytest -q -rs --noconftest tests/serve/test_kserve.py

$(TRITON_VENV)/.installed: bench/serving-requirements.txt
$(KSERVE_VENV)/.installed: tests/serve/kserve-requirements.txt
$(TRITON_VENV)/.installed $(KSERVE_VENV)/.installed:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --no-cache-dir --no-compile -r $<
	touch $@
