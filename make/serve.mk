.PHONY: serve-test serve-fuzz

TEST_FOLDERS += serve
SLOW_TESTS += serve/test_waiting.py
MORE_STEPS += serve-test

serve-test: $(VENV)/.installed test-build
	$(VENV)/bin/python -m pytest -q -rs --numprocesses 2 tests/serve/test_waiting.py

serve-fuzz: ## Feed the server's parsers a million damaged requests each, in about a minute
	FUZZ_CASES=1000000 cargo test --locked -p infermux-server fuzz
