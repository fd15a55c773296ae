# The NVIDIA plugin is a Rust archive, which needs no NVIDIA software, linked with a shim for one TensorRT version.

.PHONY: nvidia nvidia-archives nvidia-fakes nvidia-versions nvidia-aarch64 gpu-check
FAKES += nvidia-fakes
TEST_STEPS += nvidia-fakes
MORE_STEPS += nvidia-versions nvidia-aarch64

# The folder with NvInfer.h and NvOnnxParser.h.
TENSORRT_INCLUDE ?= $(patsubst %/NvInfer.h,%,$(firstword $(wildcard \
	$(if $(TENSORRT_ROOT),$(TENSORRT_ROOT)/include/NvInfer.h) /usr/include/$(shell uname -m)-linux-gnu/NvInfer.h \
	/usr/include/NvInfer.h /usr/local/include/NvInfer.h /usr/local/tensorrt/include/NvInfer.h)))

NVIDIA_SHIM := plugins/nvidia/shim
NVIDIA_PLUGIN := libinfermux_plugin_nvidia.so
NVIDIA_CXX = $(CXX) -std=c++17 -fPIC -Wall -Wextra -Wno-deprecated-declarations -I$(NVIDIA_SHIM)
NVIDIA_LINK = $(OUT)/libinfermux_nvidia.a -shared -Wl,-u,infermux_plugin_entry,-u,infermux_layout_abi_stable_0_11 \
	-Wl,--version-script=$(NVIDIA_SHIM)/exports.map,--gc-sections,--no-undefined,--strip-debug -pthread -ldl

nvidia: ## Build the GPU and DLA plugin for the installed TensorRT, or for the headers in TENSORRT_INCLUDE
	@test -f '$(TENSORRT_INCLUDE)/NvInfer.h' -a -f '$(TENSORRT_INCLUDE)/NvOnnxParser.h' || { echo \
		"TensorRT's headers were not found: install libnvinfer-dev and libnvonnxparsers-dev, or set TENSORRT_INCLUDE" \
		>&2; false; }
	cargo build --profile $(PROFILE) --locked
	$(NVIDIA_CXX) -O2 -isystem '$(TENSORRT_INCLUDE)' $(NVIDIA_SHIM)/*.cpp $(NVIDIA_LINK) -o $(OUT)/$(NVIDIA_PLUGIN)

build: $(if $(wildcard $(TENSORRT_INCLUDE)/NvOnnxParser.h),nvidia)

# The stand-ins. target/fakes/nvidia has the driver in cuda/, and for each major version of TensorRT its headers in
# include-N/, its libraries in tensorrt-N/ and the plugin that goes with them in plugin-N/.

NVIDIA_FAKE := tests/fakes/nvidia
NVIDIA_BUILT := target/fakes/nvidia
NVIDIA_EVALUATOR := libinfermux_fake_nvidia.so
NVIDIA_FAKE_CXX = $(NVIDIA_CXX) -Werror -pthread -isystem $(NVIDIA_BUILT)/include-cuda
.PRECIOUS: $(addprefix $(NVIDIA_BUILT)/,include-%/stubs.h tensorrt-%/.built shim-%.o)

nvidia-archives:
	cargo build --profile $(PROFILE) --workspace --locked

$(NVIDIA_BUILT)/include-cuda/cuda.h: | $(VENV)/.installed
	$(VENV)/bin/python scripts/nvidia_headers.py cuda $(@D)

$(NVIDIA_BUILT)/include-%/stubs.h: scripts/nvidia_headers.py
	$(PYTHON) $< $* $(@D)

$(NVIDIA_BUILT)/cuda/libcuda.so.1: $(wildcard $(NVIDIA_FAKE)/*.h $(NVIDIA_FAKE)/cuda/*) $(NVIDIA_BUILT)/include-cuda/cuda.h
	mkdir -p $(@D)
	$(NVIDIA_FAKE_CXX) -shared -Wl,-soname,$(@F) $(filter %.cpp,$^) -o $@
	ln -sf $(@F) $(@D)/libcuda.so

# The evaluator is found when the library loads, beside it.
$(NVIDIA_BUILT)/tensorrt-%/.built: $(wildcard $(NVIDIA_FAKE)/*.h $(NVIDIA_FAKE)/tensorrt/*) \
		$(NVIDIA_BUILT)/include-%/stubs.h $(NVIDIA_BUILT)/cuda/libcuda.so.1 | nvidia-archives
	mkdir -p $(@D)
	$(call nvidia_library,libnvinfer.so.$*,graph builder runtime context library) -Wa,-I$(NVIDIA_FAKE)/tensorrt \
		-L$(OUT) -l:$(NVIDIA_EVALUATOR) $(NVIDIA_BUILT)/cuda/libcuda.so.1 -ldl
	$(call nvidia_library,libnvonnxparser.so.$*,parser) $(@D)/libnvinfer.so.$*
	$(call nvidia_library,libnvinfer_plugin.so.$*,layers) $(@D)/libnvinfer.so.$* -DSTANDARD
	$(call nvidia_library,layers_on_load.so,layers) $(@D)/libnvinfer.so.$*
	$(call nvidia_library,layers_on_request.so,layers) $(@D)/libnvinfer.so.$* -DON_REQUEST
	touch $@
nvidia_library = $(NVIDIA_FAKE_CXX) -isystem $(NVIDIA_BUILT)/include-$* -shared -Wl,-soname,$(1),-rpath,'$$ORIGIN' \
	-o $(@D)/$(1) $(2:%=$(NVIDIA_FAKE)/tensorrt/%.cpp)

$(NVIDIA_BUILT)/shim-%.o: $(wildcard $(NVIDIA_SHIM)/*) $(NVIDIA_BUILT)/include-%/stubs.h
	$(NVIDIA_CXX) -Werror -O2 -isystem $(NVIDIA_BUILT)/include-$* $(filter %.cpp,$^) -r -o $@

nvidia-fake-%: $(NVIDIA_BUILT)/shim-%.o $(NVIDIA_BUILT)/tensorrt-%/.built nvidia-archives
	mkdir -p $(NVIDIA_BUILT)/plugin-$*
	$(NVIDIA_CXX) $< $(NVIDIA_LINK) -o $(NVIDIA_BUILT)/plugin-$*/$(NVIDIA_PLUGIN)
	ln -srf $(OUT)/$(NVIDIA_EVALUATOR) $(NVIDIA_BUILT)/tensorrt-$*/

$(NVIDIA_BUILT)/misuse: $(NVIDIA_FAKE)/misuse.cpp $(NVIDIA_BUILT)/shim-10.o $(NVIDIA_BUILT)/tensorrt-10/.built
	$(NVIDIA_FAKE_CXX) -isystem $(NVIDIA_BUILT)/include-10 $(wordlist 1,2,$^) -Wl,-rpath-link,$(OUT) -o $@ \
		$(NVIDIA_BUILT)/tensorrt-10/libnvinfer.so.10 $(NVIDIA_BUILT)/cuda/libcuda.so.1

nvidia-fakes: nvidia-fake-10
	sed 's|@BUILT@|$(abspath $(NVIDIA_BUILT))|g' $(NVIDIA_FAKE)/nvidia.env.in > target/fakes/nvidia.env

nvidia-versions: nvidia-fake-8 $(NVIDIA_BUILT)/misuse gpu-check
	INFERMUX_TEST_MORE=1 $(VENV)/bin/python -m pytest -q -rs tests/cli/test_nvidia_more.py

nvidia-aarch64:
	scripts/nvidia_aarch64.sh

gpu-check: nvidia-fake-10 nvidia-fake-11 $(VENV)/.installed ## Prepare target/gpu-check, to run on a machine with a GPU
	$(NVIDIA_FAKE_CXX) -O2 $(NVIDIA_FAKE)/gpu-check/bus.cpp $(NVIDIA_BUILT)/cuda/libcuda.so.1 -o $(NVIDIA_BUILT)/bus
	$(FETCH) engines
	$(VENV)/bin/python scripts/gpu_check.py $(OUT) $(NVIDIA_BUILT) target/gpu-check
