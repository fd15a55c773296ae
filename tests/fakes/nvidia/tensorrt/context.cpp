// The stand-in's execution context. A model that is one Neg is a PTX kernel, which a real driver runs too. Any other
// is evaluated on the processor, on the stand-in driver's stream.

#include "engine.h"
#include "stubs.h"

#include <algorithm>

using namespace nvinfer1;
using namespace stand_in;

asm(".section .rodata\nnegate_ptx: .incbin \"negate.ptx\"\n.byte 0\n.previous");
extern "C" __attribute__((visibility("hidden"))) char const negate_ptx[];

namespace {

struct Context : IExecutionContext, apiv::StubExecutionContext {
    Loaded& engine;
    Graph const& graph;
    int32_t profile = 0;
    std::vector<Dims> input_shapes;
    mutable std::optional<std::vector<Dims>> output_shapes;
    std::vector<void*> inputs, outputs;
    std::vector<IOutputAllocator*> allocators;
    cudaStream_t own_stream = nullptr;
    std::atomic<bool> is_enqueuing = false;
    bool has_run_these_shapes = false;
    // Replaced when the shapes change, which spoils whatever was launched or captured before.
    std::shared_ptr<void> state = std::make_shared<char>();
    CUmodule module = nullptr;
    CUfunction negate = nullptr;

    explicit Context(Loaded& engine)
        : engine(engine), graph(*engine.graph), inputs(graph.inputs.size()), outputs(graph.outputs.size()),
          allocators(outputs.size()) {
        mImpl = this;
        for (Tensor const& input : graph.inputs) input_shapes.push_back(input.dims);
        std::lock_guard lock(engine.mutex);
        if (needs_own_profile() && engine.profiles_in_use.count(0)) profile = -1;
        engine.profiles_in_use.insert(profile);
    }
    ~Context() noexcept override {
        if (module) cuModuleUnload(module);
        for (auto* addresses : {&inputs, &outputs}) {
            for (void*& address : *addresses) bind(address, nullptr);
        }
        std::lock_guard lock(engine.mutex);
        engine.profiles_in_use.erase(engine.profiles_in_use.find(profile));
    }

    bool needs_own_profile() const { return NV_TENSORRT_MAJOR < 10 && engine.header.profiles > 0 && !engine.header.shares_profiles; }
    bool is_negation() const {
        return graph.nodes.size() == 1 && graph.has("Neg") && graph.inputs[0].type == DataType::kFLOAT;
    }
    bool fail(std::string const& why) const { return refuse<bool>(engine.logger, why); }
    bool setNvtxVerbosity(ProfilingVerbosity) noexcept override { return true; }

    bool setOptimizationProfileAsync(int32_t wanted, cudaStream_t) noexcept override {
        std::lock_guard lock(engine.mutex);
        if (wanted >= engine.header.profiles) return fail("There is no such profile");
        if (wanted != profile && needs_own_profile() && engine.profiles_in_use.count(wanted)) {
            return fail("The profile has been chosen by another IExecutionContext");
        }
        engine.profiles_in_use.erase(engine.profiles_in_use.find(profile));
        engine.profiles_in_use.insert(profile = wanted);
        return true;
    }

    bool setInputShape(char const* name, Dims const& dims) noexcept override {
        Range const& range = engine.range(profile, engine.input(name));
        if (!is_within(range.of[0], dims) || !is_within(dims, range.of[2])) return fail("The shape is outside the profile");
        input_shapes[engine.input(name)] = dims;
        output_shapes.reset();
        has_run_these_shapes = false;
        state = std::make_shared<char>();
        return true;
    }

    // Found by a run on zeroes, where the model does not state them. Empty if the inputs do not go together.
    std::vector<Dims> infer_shapes() const {
        require(std::none_of(input_shapes.begin(), input_shapes.end(), is_dynamic), "an input's shape was not set");
        if (is_negation()) return input_shapes;
        std::vector<Dims> shapes;
        for (Tensor const& output : graph.outputs) shapes.push_back(output.dims);
        if (engine.has_data_dependent_shapes() || std::none_of(shapes.begin(), shapes.end(), is_dynamic)) return shapes;
        return graph.shapes_for(input_shapes);
    }

    Dims getTensorShape(char const* name) const noexcept override {
        if (!output_shapes) output_shapes = infer_shapes();
        if (output_shapes->empty()) fail("Shape calculation failed");
        return output_shapes->empty() ? Dims{-1, {}} : output_shapes->at(engine.output(name));
    }

    // A DLA's tensor is registered with cuDLA for as long as it is bound.
    void bind(void*& place, void* address) {
        if (engine.header.dla_core >= 0) standInRegister(place, address);
        place = address;
    }

    bool setTensorAddress(char const* name, void* address) noexcept override {
        require(reinterpret_cast<uintptr_t>(address) % 256 == 0, "a tensor is not aligned to 256 bytes");
        bind(engine.is_input(name) ? inputs[engine.input(name)] : outputs.at(engine.output(name)), address);
        return true;
    }

    bool setOutputAllocator(char const* name, IOutputAllocator* allocator) noexcept override {
        allocators.at(engine.output(name)) = allocator;
        return true;
    }

    bool enqueueV3(cudaStream_t stream) noexcept override {
        require(current_context() == engine.context, "an engine ran in another device's context");
        require(!is_enqueuing.exchange(true), "two threads share a context");
        require(!own_stream || own_stream == stream, "two streams share a context");
        own_stream = stream;
        if (injected("warning")) engine.logger.log(ILogger::Severity::kWARNING, "A warning of every run");
        CUresult const result = injected("enqueueV3") ? CUDA_ERROR_UNKNOWN : launch(stream);
        is_enqueuing = false;
        has_run_these_shapes |= result == CUDA_SUCCESS;
        return result == CUDA_SUCCESS || fail("Cuda Runtime (error " + std::to_string(result) + ")");
    }

    CUresult launch(cudaStream_t stream) {
        CUstreamCaptureStatus capture;
        if (CUresult failed = cuStreamIsCapturing(stream, &capture)) return failed;
        require(!capture || engine.header.dla_core < 0, "a DLA's work was captured in a graph");
        require(!capture || has_run_these_shapes, "the first run after a change of shape was captured in a graph");
        // As another thread of the application might, at the worst moment.
        if (capture && injected("synchronizeInCapture")) cuCtxSynchronize();
        require(!std::count(inputs.begin(), inputs.end(), nullptr), "an input has no address");
        note("enqueue dla=" + std::to_string(engine.header.dla_core < 0 ? -1 : engine.runtime_core));
        if (is_negation()) return launch_ptx(stream);
        require(standInLaunch, "on a real driver, the stand-in TensorRT runs only a model that is one Neg");

        auto values = std::make_shared<std::vector<Value>>();
        Work compute;
        for (size_t input = 0; input < inputs.size(); ++input) {
            auto const address = reinterpret_cast<CUdeviceptr>(inputs[input]);
            compute.spans.push_back({address, graph.inputs[input].bytes(input_shapes[input]), false});
        }
        compute.run = [values, graph = engine.graph, shapes = input_shapes, alive = std::weak_ptr(state)](auto const& bytes) {
            require(!alive.expired(), "a launch outlived its context, or its context's shapes");
            *values = graph->evaluate(shapes, bytes);
            require(!values->empty(), "rten cannot evaluate this model on these inputs");
        };
        if (CUresult failed = standInLaunch(stream, &compute)) return failed;
        return deliver(stream, values);
    }

    CUresult deliver(cudaStream_t stream, std::shared_ptr<std::vector<Value>> values) {
        Work write;
        for (size_t index = 0; index < outputs.size(); ++index) {
            Tensor const& output = graph.outputs[index];
            Dims shape = getTensorShape(output.name.c_str());
            void* address = outputs[index];
            if (is_dynamic(shape)) {
                require(allocators[index], "an output whose shape depends on the data has no allocator");
                if (CUresult failed = cuStreamSynchronize(stream)) return failed;
                shape = values->at(index).dims;
                address = allocators[index]->reallocateOutputAsync(output.name.c_str(), address, output.bytes(shape), 256, stream);
                if (!address) return CUDA_ERROR_OUT_OF_MEMORY;
                allocators[index]->notifyShape(output.name.c_str(), shape);
            }
            write.spans.push_back({reinterpret_cast<CUdeviceptr>(address), output.bytes(shape), true});
        }
        write.run = [values, spans = write.spans](auto const& bytes) {
            for (size_t index = 0; index < spans.size(); ++index) {
                require(values->at(index).bytes.size() == spans[index].bytes, "an output is not of its stated shape");
                values->at(index).bytes.copy(bytes[index], spans[index].bytes);
            }
        };
        return standInLaunch(stream, &write);
    }

    CUresult launch_ptx(cudaStream_t stream) {
        if (CUresult failed = module ? CUDA_SUCCESS : cuModuleLoadData(&module, negate_ptx)) return failed;
        if (CUresult failed = negate ? CUDA_SUCCESS : cuModuleGetFunction(&negate, module, "negate")) return failed;
        uint32_t count = graph.inputs[0].bytes(input_shapes[0]) / sizeof(float);
        void* arguments[] = {&inputs[0], &outputs[0], &count};
        return cuLaunchKernel(negate, count / 256 + 1, 1, 1, 256, 1, 1, 0, stream, arguments, nullptr);
    }
};

}  // namespace

IExecutionContext* stand_in::create_context(Loaded& engine) {
    require(current_context() == engine.context, "a context was made on another device than its engine's");
    return new Context(engine);
}
