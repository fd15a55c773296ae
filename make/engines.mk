.PHONY: engines-test

MORE_STEPS += engines-test

engines-test: assets python-link
	$(VENV)/bin/python -m pytest -q -rs tests/engines
