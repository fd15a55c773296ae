.PHONY: c-test c-snapshot

c-test: assets test-build
	$(VENV)/bin/python -m pytest -q -rs tests/c

c-snapshot: ## Accept a change to infermux.h
	$(PYTHON) tests/c/declarations.py > tests/c/declarations.txt
