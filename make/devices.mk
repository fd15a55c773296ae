.PHONY: torch-test devices-bench devices-soak

TORCH_ENV := target/torch

torch-test: python-link $(TORCH_ENV)/.installed ## Test TORCH with conda-forge's PyTorch, which micromamba fetches
	$(TORCH_ENV)/bin/python -m pytest -q --noconftest tests/devices/test_torch.py
	PYTHONPATH=frontends/python $(TORCH_ENV)/bin/python scripts/gpu_check_torch.py 3 TORCH

devices-bench: bench-build ## Measure devices in Python, in about a minute
	$(call LINK_MODULE,target/release)
	$(VENV)/bin/python bench/python_devices.py

devices-soak: $(VENV)/.installed python-link ## Kill the children of devices in Python 100 times, under 100,000 tagged requests
	KILLS=100 KILLED_REQUESTS=100000 $(VENV)/bin/python -m pytest -q -s tests/devices/test_kit.py -k killed

$(TORCH_ENV)/.installed:
	rm -rf $(@D)
	micromamba create --quiet --yes --root-prefix target/downloads/conda --prefix $(abspath $(@D)) \
		--channel conda-forge --override-channels pytorch-cpu numpy pytest
	touch $@
