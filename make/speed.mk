.PHONY: bench overhead-bench speed-check int8-bench scheduler-report bench-build

PEER := target/peer
OPENVINO := target/engines/openvino

bench: bench-build $(PEER)/openvino_bench ## Measure real models beside ONNX Runtime and OpenVINO, in about 20 minutes
	$(FETCH) resnet50 bench_models gpt2
	$(call LINK_MODULE,target/release)
	$(VENV)/bin/python bench/cold.py $(ROWS)
	PYTHONPATH=frontends/python $(VENV)/bin/python bench/engines.py $(ROWS)
	$(if $(ROWS),,PYTHONPATH=frontends/python $(VENV)/bin/python bench/decoder.py)

overhead-bench: bench-build $(PEER)/openvino_bench ## Measure what infermux itself costs, beside OpenVINO's MULTI, in about 6 minutes
	$(VENV)/bin/python bench/peers.py
	$(VENV)/bin/python bench/layer.py

speed-check: bench-build ## Measure scheduling, sharing, faults and isolation, mostly on simulated machines, in about 30 minutes
	$(FETCH) resnet50
	$(VENV)/bin/python bench/simulated.py $(STEPS)
	$(if $(STEPS),,$(MAKE) --no-print-directory scheduler-report)

int8-bench: assets ## Measure exact INT8 on ORT beside bare ONNX Runtime, in about 2 minutes
	cargo build --release --locked -p infermux-python -p infermux-cli
	$(call LINK_MODULE,target/release)
	PYTHONPATH=frontends/python $(VENV)/bin/python bench/quantised.py

scheduler-report: ## Run the scheduler on 1,000 random machines that the tests do not use
	FIRST_SEED=2000 MACHINES=1000 cargo test --locked -p infermux-sched --test virtual_clock --no-fail-fast -- --nocapture

bench-build: assets
	cargo build --release --locked -p infermux-cli -p infermux-python -p infermux-samples -p infermux-probe -p infermux-null

$(PEER)/openvino_bench: bench/openvino_bench.cpp | assets
	mkdir -p $(@D)
	$(CXX) -O2 -std=c++17 -pthread $< -I$(OPENVINO)/include $(OPENVINO)/libs/libopenvino.so.* \
		-Wl,-rpath,'$$ORIGIN/../engines/openvino/libs' -o $@
