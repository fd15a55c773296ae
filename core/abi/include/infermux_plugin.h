/* The contract between infermux and its device plugins, for C99 and C++.
 *
 * Generated from the crate infermux-abi by `make header`: do not edit. SPDX-License-Identifier: Apache-2.0
 *
 * A plugin is a shared library that defines infermux_plugin_entry, at the end of this file, and links to nothing of
 * infermux. The least that it implements is list_devices, compile, create_slot and run, in InfermuxPlugin.
 * `infermux conform ./libmine.so` checks it against the rules below.
 *
 * Ownership  Whoever allocates frees. A pointer passed into a call is valid only during that call, and is not null,
 *            unless its comment says otherwise.
 * Strings    They end in NUL and are UTF-8, except paths, which are the system's bytes.
 * Threads    Each function says which threads call it, and whether it may block.
 * Errors     A function that fails writes its reason to error->message and returns the status that fits. No C++
 *            exception or longjmp may leave a function.
 * Growth     These structs never change. New abilities are named extensions, which get_extension gives or denies,
 *            so an old plugin loads in a new host and the reverse. Set every field that you do not use to 0.
 */

#ifndef INFERMUX_PLUGIN_H
#define INFERMUX_PLUGIN_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#if defined(__GNUC__)
#define INFERMUX_PLUGIN_EXPORT __attribute__((visibility("default")))
#else
#define INFERMUX_PLUGIN_EXPORT
#endif

/* The version of the base contract. Extensions do not change it; a host refuses a plugin with another. */
#define INFERMUX_ABI_VERSION 1

/* How a call ended. With any value but INFERMUX_STATUS_OK, the callee fills the call's InfermuxErrorText. The host
 * takes an unknown value for INFERMUX_STATUS_TRANSIENT. */
typedef uint32_t InfermuxStatus;
/* The call did its work. */
#define INFERMUX_STATUS_OK 0
/* The caller's fault: a bad input, or a bad model file. Never retried, never held against the device. */
#define INFERMUX_STATUS_BAD_REQUEST 1
/* The device failed this once. The host tries again, elsewhere if it can. */
#define INFERMUX_STATUS_TRANSIENT 2
/* The device and its fault domain are gone for now, or were never there. */
#define INFERMUX_STATUS_LOST 3
/* The model or request may be valid, but this device cannot do it. Another device is tried. */
#define INFERMUX_STATUS_UNSUPPORTED 4
/* A setting has a value that the device does not take. */
#define INFERMUX_STATUS_BAD_SETTING 5
/* There is too little memory for this. Another device is tried, and it is not held against this one. */
#define INFERMUX_STATUS_EXHAUSTED 6

/* The room for an error's message, with its NUL. */
#define INFERMUX_ERROR_TEXT_BYTES 2048

/* Why a call failed. The caller owns it, and never passes null. */
typedef struct InfermuxErrorText {
    /* What is at fault and what to do about it. */
    char message[INFERMUX_ERROR_TEXT_BYTES];
} InfermuxErrorText;

/* The most dimensions that a model's input or output may have. */
#define INFERMUX_MAX_RANK 8

/* In an InfermuxTensorInfo, a dimension or a rank that is known only at run time. */
#define INFERMUX_DYNAMIC (-1)

/* A tensor's element type, numbered as ONNX does. Elements are in the machine's byte order. */
typedef uint32_t InfermuxElementType;
/* 32-bit float. */
#define INFERMUX_ELEMENT_TYPE_FLOAT32 1
/* 8-bit unsigned integer. */
#define INFERMUX_ELEMENT_TYPE_UINT8 2
/* 8-bit signed integer. */
#define INFERMUX_ELEMENT_TYPE_INT8 3
/* 16-bit unsigned integer. */
#define INFERMUX_ELEMENT_TYPE_UINT16 4
/* 16-bit signed integer. */
#define INFERMUX_ELEMENT_TYPE_INT16 5
/* 32-bit signed integer. */
#define INFERMUX_ELEMENT_TYPE_INT32 6
/* 64-bit signed integer. */
#define INFERMUX_ELEMENT_TYPE_INT64 7
/* Text. The elements follow one another, each ending in NUL, and fill the tensor's `bytes` exactly. */
#define INFERMUX_ELEMENT_TYPE_STRING 8
/* One byte, 0 or 1. */
#define INFERMUX_ELEMENT_TYPE_BOOL 9
/* 16-bit float. */
#define INFERMUX_ELEMENT_TYPE_FLOAT16 10
/* 64-bit float. */
#define INFERMUX_ELEMENT_TYPE_FLOAT64 11
/* 32-bit unsigned integer. */
#define INFERMUX_ELEMENT_TYPE_UINT32 12
/* 64-bit unsigned integer. */
#define INFERMUX_ELEMENT_TYPE_UINT64 13
/* 16-bit brain float. */
#define INFERMUX_ELEMENT_TYPE_BFLOAT16 16
/* Not ONNX's: an output that is a sequence, a map or an optional, as bytes along one dimension. A value is 64-bit
 * numbers, of which the first is 0 for nothing; 1 for a tensor, then its type, rank, dimensions and length in bytes,
 * and those bytes, padded to 8; 2 for a sequence, then its length and its values; or 3 for a map, then a tensor of
 * keys and one of values. */
#define INFERMUX_ELEMENT_TYPE_NESTED 256

/* A kind of memory. Those beyond the CPU's reach are numbered as DLPack does, and any of its numbers may be used. */
typedef uint32_t InfermuxMemoryKind;
/* Memory that the CPU can read and write, in whatever domain. */
#define INFERMUX_MEMORY_KIND_CPU 0
/* A CUDA device's own memory, in its primary context. Its events are `CUevent`s. */
#define INFERMUX_MEMORY_KIND_CUDA 2

/* Where a tensor lies. */
typedef struct InfermuxLocation {
    /* The kind of memory. */
    InfermuxMemoryKind kind;
    /* The vendor's number for the device; 0 for the CPU. */
    uint32_t index;
} InfermuxLocation;

/* The tensor has its channels in its last dimension. The host reorders for a model that has them in its second. */
#define INFERMUX_TENSOR_CHANNELS_LAST 1

/* One input or output, as a model declares it. */
typedef struct InfermuxTensorInfo {
    /* Unique among the model's inputs, or among its outputs. */
    const char *name;
    /* The type of each element. */
    InfermuxElementType element_type;
    /* How many of `dims` count, or INFERMUX_DYNAMIC. */
    int32_t rank;
    /* Each size, or INFERMUX_DYNAMIC. */
    int64_t dims[INFERMUX_MAX_RANK];
    /* What the model calls each dynamic dimension, or null. */
    const char *dim_names[INFERMUX_MAX_RANK];
    /* For 8-bit integers that stand for `(element - zero_point) * scale`, or else 0. The host converts for a model
     * that has floats. */
    float scale;
    /* See `scale`. */
    int32_t zero_point;
    /* INFERMUX_TENSOR_CHANNELS_LAST, or 0. */
    uint32_t flags;
} InfermuxTensorInfo;

/* One input or output of a request. */
typedef struct InfermuxTensor {
    /* The first element, aligned for its type and perhaps no further. The CPU can reach it, unless `location` says
     * otherwise. */
    void *data;
    /* How many bytes there are at `data`. An output may have more than its shape needs. */
    uint64_t bytes;
    /* The handle of the InfermuxBlob that starts at `data`, or null for ordinary memory. */
    void *blob;
    /* The type of each element. */
    InfermuxElementType element_type;
    /* How many of `dims` and `strides` count. */
    uint32_t rank;
    /* Each size. */
    int64_t dims[INFERMUX_MAX_RANK];
    /* Elements from one index to the next. Dense and row-major, unless an extension agrees on another format. A
     * plugin that sets an output's shape need not set these. */
    int64_t strides[INFERMUX_MAX_RANK];
    /* Set by a plugin that answers with memory of its own. The host calls it once, with `owner`, from any thread,
     * before it releases the model: even if the run failed. Until then the memory is the host's alone. The slot may
     * be running by then, or released. It should not block. */
    void (*release)(void *owner);
    /* Passed to `release`. */
    void *owner;
    /* Zeroes, or the device's own InfermuxDeviceInfo.location. */
    InfermuxLocation location;
    /* For an input with a `location`: a vendor's event to wait for before reading it, or null. */
    void *ready;
} InfermuxTensor;

/* The index of a device that is alone in its family and is written without one, as `ORT` is. */
#define INFERMUX_NO_INDEX (-1)

/* A run may never return. The host watches such runs, and keeps the application's threads and buffers out of them. */
#define INFERMUX_DEVICE_CAN_HANG 1

/* Not real hardware. The host says so beside every result. */
#define INFERMUX_DEVICE_SIMULATED 2

/* It takes time but its outputs mean nothing, so only benchmarks may use it. */
#define INFERMUX_DEVICE_TIMING_ONLY 4

/* Its runtime may end the process during a run. The host keeps it in a child process, unless the user sets
 * `isolate=false`. */
#define INFERMUX_DEVICE_ISOLATED_BY_DEFAULT 8

/* One device of a family. */
typedef struct InfermuxDeviceInfo {
    /* The 1 of `DLA.1`, or INFERMUX_NO_INDEX. No two devices of a family have the same. */
    int32_t index;
    /* Any of INFERMUX_DEVICE_CAN_HANG, INFERMUX_DEVICE_SIMULATED, INFERMUX_DEVICE_TIMING_ONLY and
     * INFERMUX_DEVICE_ISOLATED_BY_DEFAULT. Other bits are 0. */
    uint32_t flags;
    /* Memory beyond the CPU's reach in which it also takes and leaves tensors, or zeroes if there is none. */
    InfermuxLocation location;
    /* One line for people. */
    const char *description;
    /* Devices of this plugin that give the same name can use one another's blobs. Null means ordinary memory;
     * anything else needs the InfermuxMemory extension. */
    const char *memory_domain;
    /* Devices of this plugin that give the same name are lost together. Null means that it is lost alone. */
    const char *fault_domain;
    /* The extensions of the model files that it takes, with commas between: `onnx,engine`. A bare `MULTI` picks the
     * device only for those. Null for a device that reads no model file. */
    const char *formats;
    /* The keys of its own settings, with commas between. The host refuses any other, unless one of them is `*`. May
     * be null. */
    const char *settings;
} InfermuxDeviceInfo;

/* Where a plugin reports its devices. */
typedef struct InfermuxDeviceSink {
    /* Passed to `add`. */
    void *context;
    /* Call once for each device, on the thread that is listing. The host copies what it needs. It neither blocks nor
     * fails. */
    void (*add)(void *context, const InfermuxDeviceInfo *device);
} InfermuxDeviceSink;

/* What the application wants most. Treat an unknown value as INFERMUX_HINT_THROUGHPUT. */
typedef uint32_t InfermuxHint;
/* The most requests a second. */
#define INFERMUX_HINT_THROUGHPUT 0
/* The shortest time for one request. */
#define INFERMUX_HINT_LATENCY 1

/* One of the user's settings. */
typedef struct InfermuxSetting {
    /* One of the keys that the device listed. */
    const char *key;
    /* As the user typed it. */
    const char *value;
} InfermuxSetting;

/* Which model to compile, for which device, and how. */
typedef struct InfermuxCompileArgs {
    /* The device's family. */
    const char *family;
    /* The device's index, as it was listed. */
    int32_t index;
    /* What to tune for. */
    InfermuxHint hint;
    /* The model file. A device that lists no `formats` may ignore it. */
    const char *path;
    /* Where the plugin may keep what it builds, or null. */
    const char *cache_dir;
    /* The user's settings for this device, each key once. */
    const InfermuxSetting *settings;
    /* Shapes that the application promises for dynamic inputs. Only `name`, `rank` and `dims` count, and an empty
     * name stands for every dynamic input. */
    const InfermuxTensorInfo *shapes;
    /* The length of `settings`. */
    uint32_t setting_count;
    /* The length of `shapes`. */
    uint32_t shape_count;
    /* How many slots the user asked for, or 0 to leave it to the plugin. */
    uint32_t workers;
    /* Passed to `progress`. */
    void *progress_context;
    /* Optional to call, from any thread, until `compile` returns; `done` runs from 0 to 1. It returns 0 when the
     * model is no longer wanted, and `compile` should then fail soon, with any status. `step` stays the plugin's. It
     * may block briefly. */
    uint32_t (*progress)(void *context, const char *step, float done);
} InfermuxCompileArgs;

/* A compiled model. The host zeroes it and `compile` fills it. Its pointers stay valid until `release_model`. */
typedef struct InfermuxModelInfo {
    /* The plugin's handle for the model; may be null. */
    void *model;
    /* The inputs, in the order that `run` receives them. */
    const InfermuxTensorInfo *inputs;
    /* The outputs, likewise. */
    const InfermuxTensorInfo *outputs;
    /* What the user should know of how the device runs this model, or null. */
    const char *notes;
    /* The length of `inputs`. */
    uint32_t input_count;
    /* The length of `outputs`. */
    uint32_t output_count;
    /* How many slots keep the device fed; 0 means 1. The user's number, if there is one, wins. */
    uint32_t workers;
    /* How many slots compute at once, while any others only wait or transfer; 0 means all of them. */
    uint32_t units;
    /* How many requests one slot computes in one go; 0 means 1. More needs the InfermuxBatch extension. */
    uint32_t batch;
} InfermuxModelInfo;

/* One request. Its tensors have been checked against the model, and lie in the device's memory domain. */
typedef struct InfermuxRunArgs {
    /* Never to be written: the request may be running elsewhere too, or be tried again. */
    const InfermuxTensor *inputs;
    /* An output of fixed size arrives with its shape and with memory for it. Any other arrives with rank 0 and
     * whatever memory the host has at hand, perhaps 0 `bytes`, and the plugin sets its `rank` and `dims`. The memory
     * holds rubbish, so write every element. For either kind the plugin may instead set `data`, `bytes`, `release`
     * and `owner` to memory of its own. It must, for an output that arrives with a `location`: the application wants
     * that one left on the device. */
    InfermuxTensor *outputs;
    /* The length of `inputs`. */
    uint32_t input_count;
    /* The length of `outputs`. */
    uint32_t output_count;
    /* The bytes that the host copied to bring the inputs into the domain. A plugin adds what it copies or converts
     * between these tensors and buffers of its own; a transfer over the device's bus does not count. */
    uint64_t copied_bytes;
    /* The nanoseconds spent moving the inputs over the device's bus. It stays 0 if the plugin cannot tell. */
    uint64_t upload_ns;
    /* Likewise, those spent computing. */
    uint64_t compute_ns;
    /* Likewise, those spent moving the outputs back. */
    uint64_t download_ns;
} InfermuxRunArgs;

/* The name of the InfermuxMemory extension. */
#define INFERMUX_MEMORY_EXTENSION "memory.v1"

/* A blob starts at a multiple of this many bytes, which suits every vendor runtime that we know. */
#define INFERMUX_BLOB_ALIGNMENT 256

/* A buffer in a memory domain. */
typedef struct InfermuxBlob {
    /* Where the CPU reads and writes it, aligned to INFERMUX_BLOB_ALIGNMENT. It stays valid while the device is
     * lost. */
    void *data;
    /* Its size. */
    uint64_t bytes;
    /* The plugin's own handle, which comes back in each tensor that lies in the blob; may be null. */
    void *handle;
} InfermuxBlob;

/* What a new blob is for. A runtime whose buffers belong to a model can hand out one of those. The blob may outlive
 * the model, and may come back as any tensor, of any model of its domain, that fits in it. */
typedef struct InfermuxBlobUsage {
    /* A model of a device in the domain. */
    void *model;
    /* Which of its inputs, or outputs. */
    uint32_t index;
    /* 0 for an input, 1 for an output. */
    uint32_t is_output;
} InfermuxBlobUsage;

/* The extension of a plugin whose devices have memory of their own, which the host lends to the application.
 * `get_extension` gives it for INFERMUX_MEMORY_EXTENSION. */
typedef struct InfermuxMemory {
    /* Sets `data` and `handle` of a blob whose `bytes`, never 0, the host has set. The host zeroes the memory.
     * `usage` may be null. The host ends the blob with `release`; after a failure there is nothing to release.
     *
     * Any thread, several at once; may block. Fails with INFERMUX_STATUS_TRANSIENT when memory runs out, or
     * INFERMUX_STATUS_LOST. */
    InfermuxStatus (*allocate)(void *state, const char *domain, const InfermuxBlobUsage *usage, InfermuxBlob *blob,
                               InfermuxErrorText *error);
    /* Optional. Makes the host's memory, at `data` and `bytes`, usable in the domain, and sets `handle`. The memory
     * is page-aligned and outlives the blob. Without this, an isolated device's tensors are copied.
     *
     * Any thread, several at once; may block. Fails with INFERMUX_STATUS_UNSUPPORTED if it cannot be done, and the
     * host then copies. */
    InfermuxStatus (*import)(void *state, const char *domain, InfermuxBlob *blob, InfermuxErrorText *error);
    /* Ends a blob that `allocate` or `import` made. No run is using it, and imported memory stays the host's. Any
     * thread, several at once; may block. */
    void (*release)(void *state, const InfermuxBlob *blob);
} InfermuxMemory;

/* The name of the InfermuxBatch extension. */
#define INFERMUX_BATCH_EXTENSION "batch.v1"

/* The largest InfermuxModelInfo.batch that the host makes use of. */
#define INFERMUX_MAX_BATCH 64

/* The extension of a plugin whose devices compute several requests in one go. `get_extension` gives it for
 * INFERMUX_BATCH_EXTENSION. */
typedef struct InfermuxBatch {
    /* As `run`, for `count` requests: at least 2, and at most the model's `batch`. The host passes whatever is
     * waiting, and never waits for a batch to fill. A request that is alone goes to `run`, or to `submit`.
     *
     * Any thread; blocks, and never overlaps another call on the slot. The status holds for all of the requests.
     * After any failure but INFERMUX_STATUS_LOST the host runs each alone, to find the one at fault. */
    InfermuxStatus (*run_batch)(void *slot, InfermuxRunArgs *requests, uint32_t count, InfermuxErrorText *error);
} InfermuxBatch;

/* The name of the InfermuxSubmit extension. */
#define INFERMUX_SUBMIT_EXTENSION "submit.v1"

/* How a submitted request is ended. The plugin copies it. */
typedef struct InfermuxCompletion {
    /* Passed to `complete`. */
    uint64_t ticket;
    /* Call it exactly once, from any thread, even before `submit` has returned, when the device no longer touches
     * the tensors. It does not block. `status` is as for `run`. `message` says why the request failed, stays the
     * plugin's, and is null with INFERMUX_STATUS_OK. The slot's next call may come before this one has returned. */
    void (*complete)(uint64_t ticket, InfermuxStatus status, const char *message);
} InfermuxCompletion;

/* The extension of a plugin whose vendor runtime calls back. The host then uses it in the place of `run`.
 * `get_extension` gives it for INFERMUX_SUBMIT_EXTENSION. */
typedef struct InfermuxSubmit {
    /* Starts one request. With INFERMUX_STATUS_OK, `args` and its tensors stay valid until the completion, and the
     * slot gets no other call until then. `completion` and `error` are valid only during the call.
     *
     * Any thread, and different slots at once; may block. It fails as `run` does, and the request has then ended,
     * and must not be completed. */
    InfermuxStatus (*submit)(void *slot, InfermuxRunArgs *args, const InfermuxCompletion *completion,
                             InfermuxErrorText *error);
} InfermuxSubmit;

/* The name of the InfermuxHardware extension. */
#define INFERMUX_HARDWARE_EXTENSION "hardware.v1"

/* The room for each name in an InfermuxHardwareInfo, with its NUL. */
#define INFERMUX_HARDWARE_NAME_BYTES 128

/* What kind of hardware a device computes on. Treat an unknown value as INFERMUX_DEVICE_KIND_OTHER. */
typedef uint32_t InfermuxDeviceKind;
/* None of the kinds below. */
#define INFERMUX_DEVICE_KIND_OTHER 0
/* The processor. */
#define INFERMUX_DEVICE_KIND_CPU 1
/* A graphics processor. */
#define INFERMUX_DEVICE_KIND_GPU 2
/* A neural processor. */
#define INFERMUX_DEVICE_KIND_NPU 3
/* NVIDIA's deep learning accelerator. */
#define INFERMUX_DEVICE_KIND_DLA 4
/* An FPGA. */
#define INFERMUX_DEVICE_KIND_FPGA 5

/* What a device is made of. The host zeroes it and `describe` fills it. */
typedef struct InfermuxHardwareInfo {
    /* Its kind. */
    InfermuxDeviceKind kind;
    /* The software that computes, such as `TensorRT`, with no version. It may be empty. */
    char engine[INFERMUX_HARDWARE_NAME_BYTES];
    /* `cpu` for the processor, or a PCI address in lower case, such as `0000:01:00.0`. Devices that give the same
     * are engines on one piece of hardware, whichever their plugins. Empty for hardware that is the device's own. */
    char hardware[INFERMUX_HARDWARE_NAME_BYTES];
} InfermuxHardwareInfo;

/* The extension of a plugin that says what its devices are made of. `get_extension` gives it for
 * INFERMUX_HARDWARE_EXTENSION. Without it, each device has hardware of its own. */
typedef struct InfermuxHardware {
    /* Fills `info` for a device that `list_devices` has reported.
     *
     * Any thread, several at once; may block. After a failure the host offers none of the family's devices. */
    InfermuxStatus (*describe)(void *state, const char *family, int32_t index, InfermuxHardwareInfo *info,
                               InfermuxErrorText *error);
} InfermuxHardware;

/* The name of the InfermuxStop extension. */
#define INFERMUX_STOP_EXTENSION "stop.v1"

/* The extension of a plugin that can end a run early, when nobody wants its answer any more. `get_extension` gives
 * it for INFERMUX_STOP_EXTENSION. Without it, every run goes on to its end. */
typedef struct InfermuxStop {
    /* Gives a handle with which other threads stop this slot's runs, or null if they cannot be stopped.
     *
     * Called at most once for a slot, before its first run. */
    void *(*create_stopper)(void *slot);
    /* With `is_stopped` 1, a run that is under way should end soon, and every run that begins must fail, with any
     * status but INFERMUX_STATUS_LOST. With 0, the slot runs as if it had never been stopped.
     *
     * Any thread, also during a run; it must not wait for that run. Calls on one stopper never overlap. */
    void (*set_stopped)(void *stopper, uint32_t is_stopped);
    /* Called once, just before `release_slot`. It may be null. */
    void (*release_stopper)(void *stopper);
} InfermuxStop;

/* The name of the InfermuxCapabilities extension. */
#define INFERMUX_CAPABILITIES_EXTENSION "capabilities.v1"

/* The room for each key in an InfermuxCapabilitiesInfo, with its NUL. */
#define INFERMUX_SETTING_KEY_BYTES 64

/* A type that a model is computed in. Each is one bit. Treat an unknown value as INFERMUX_PRECISION_UNKNOWN. */
typedef uint32_t InfermuxPrecision;
/* The plugin cannot tell. */
#define INFERMUX_PRECISION_UNKNOWN 0
/* 32-bit floats, or wider. As a setting's value it is `fp32`. */
#define INFERMUX_PRECISION_FP32 1
/* NVIDIA's TensorFloat-32: `tf32`. */
#define INFERMUX_PRECISION_TF32 2
/* IEEE's 16-bit floats: `fp16`. */
#define INFERMUX_PRECISION_FP16 4
/* bfloat16: `bf16`. */
#define INFERMUX_PRECISION_BF16 8
/* 8-bit integers, or narrower: `int8`. */
#define INFERMUX_PRECISION_INT8 16

/* What a device can do. The host zeroes it and `describe` fills it. Each key is one of those that the device listed,
 * or is empty if the device has no such setting. */
typedef struct InfermuxCapabilitiesInfo {
    /* The sum of each InfermuxPrecision in which it can compute a model of 32-bit floats, with no other help than
     * `precision_setting`. The host ignores other bits. */
    uint32_t precisions;
    /* The key whose value names the narrowest precision that the device may use. */
    char precision_setting[INFERMUX_SETTING_KEY_BYTES];
    /* The key for each worker's number of threads. Unless the user sets it, the device divides the processor's cores
     * among its workers, so the host may try other numbers of workers. */
    char threads_setting[INFERMUX_SETTING_KEY_BYTES];
    /* The key that gives all its workers one pool of threads. With it set, the device suits any number of requests
     * in flight. */
    char shared_threads_setting[INFERMUX_SETTING_KEY_BYTES];
    /* The key of a device that is faster when it is promised `shapes`. Unless the user sets it to `false`, the host
     * may also compile a model for its commonest shapes. */
    char fix_shapes_setting[INFERMUX_SETTING_KEY_BYTES];
    /* The key for the most rows that a model is built for. The host sets it when batching is on. */
    char max_batch_setting[INFERMUX_SETTING_KEY_BYTES];
    /* The key of a device that can take the inputs which have defaults in the model's file. The host sets it to
     * `true` for such a file, and the model then lists those inputs after the others. */
    char overridable_inputs_setting[INFERMUX_SETTING_KEY_BYTES];
} InfermuxCapabilitiesInfo;

/* The extension of a plugin that says what its devices can do. `get_extension` gives it for
 * INFERMUX_CAPABILITIES_EXTENSION. Without it, the host knows the keys `precision`, `fix_shapes` and
 * `overridable_inputs` by their names, and no model's precision. */
typedef struct InfermuxCapabilities {
    /* Fills `info` for a device that `list_devices` has reported.
     *
     * Any thread, several at once; may block. After a failure the host offers none of the family's devices. */
    InfermuxStatus (*describe)(void *state, const char *family, int32_t index, InfermuxCapabilitiesInfo *info,
                               InfermuxErrorText *error);
    /* Optional. The narrowest type that a compiled model computes in, whether its file or the device chose that. The
     * host allows for that type's rounding when it compares answers.
     *
     * Any thread, several at once; must not block. */
    InfermuxPrecision (*precision_of)(void *model);
} InfermuxCapabilities;

/* The name under which a plugin exports its infermux_plugin_entry. */
#define INFERMUX_ENTRY_SYMBOL "infermux_plugin_entry"

/* The vendor's runtime aborts the process where others return an error. Before the host lists a family's devices, or
 * compiles a model, it does the same in a child process, and there also runs the model once, on zeroes. That child
 * has `INFERMUX_TRIAL=1` in its environment, so the plugin may rehearse without a device that is in use. */
#define INFERMUX_PLUGIN_MAY_ABORT 1

/* How much a log message matters. */
typedef uint32_t InfermuxLogLevel;
/* Something failed. */
#define INFERMUX_LOG_LEVEL_ERROR 1
/* The user should know. */
#define INFERMUX_LOG_LEVEL_WARN 2
/* The user may want to know. */
#define INFERMUX_LOG_LEVEL_INFO 3
/* For finding faults. */
#define INFERMUX_LOG_LEVEL_DEBUG 4
/* For each request. */
#define INFERMUX_LOG_LEVEL_TRACE 5

/* What the host does for a plugin. Any thread may call these, several at once, and none of them can fail. */
typedef struct InfermuxHost {
    /* The host's INFERMUX_ABI_VERSION. */
    uint32_t abi_version;
    /* Returns 0 if a message at this level would be thrown away. It does not block. */
    uint32_t (*log_enabled)(InfermuxLogLevel level);
    /* Logs a message, and may block while it is written. `source` names the part of the plugin that speaks. Both
     * strings stay the plugin's. */
    void (*log)(InfermuxLogLevel level, const char *source, const char *message);
    /* The table of a host extension, valid until the process ends, or null if this host does not have it. It does
     * not block. */
    const void *(*get_extension)(const char *name);
} InfermuxHost;

/* What a plugin does for the host.
 *
 * An instance outlives its models and blobs. A model outlives its slots and the outputs that they gave. Every other
 * order of release is legal. A process may end with nothing released. */
typedef struct InfermuxPlugin {
    /* The INFERMUX_ABI_VERSION that the plugin was built for. */
    uint32_t abi_version;
    /* The size of this struct, as the plugin's compiler sees it. */
    uint32_t size;
    /* INFERMUX_PLUGIN_MAY_ABORT, or 0. */
    uint64_t flags;
    /* The families that it offers, with commas between: `GPU,DLA`. Each is made of capital letters, digits and
     * underscores, and starts and ends with a letter. A name that another plugin has is refused. */
    const char *families;
    /* The plugin's handle for this instance; may be null. */
    void *state;
    /* Reports a family's devices to `sink`, which is valid only during the call.
     *
     * Any thread, several at once; may block. Fails with INFERMUX_STATUS_LOST and the reason if there are none. */
    InfermuxStatus (*list_devices)(void *state, const char *family, const InfermuxDeviceSink *sink,
                                   InfermuxErrorText *error);
    /* Compiles a model for one device, and fills `info`. The host ends it with `release_model`; after a failure
     * there is nothing to release. `args` and its strings are valid only during the call.
     *
     * Any thread, several at once; may block. Fails with INFERMUX_STATUS_BAD_REQUEST for a missing or damaged file,
     * INFERMUX_STATUS_UNSUPPORTED for a model that this device cannot run, INFERMUX_STATUS_BAD_SETTING for a wrong
     * value, and INFERMUX_STATUS_LOST if the device is gone. */
    InfermuxStatus (*compile)(void *state, const InfermuxCompileArgs *args, InfermuxModelInfo *info,
                              InfermuxErrorText *error);
    /* Makes one worker's own state, such as a context and a stream, and sets `slot` to its handle, which may be
     * null. The host ends it with `release_slot`; after a failure there is nothing to release.
     *
     * Any thread, several at once, even while the model's other slots run; may block. Fails with
     * INFERMUX_STATUS_TRANSIENT or INFERMUX_STATUS_LOST. */
    InfermuxStatus (*create_slot)(void *model, void **slot, InfermuxErrorText *error);
    /* Runs one request to its end. The tensors are the host's: once this returns, with any status, the device no
     * longer touches them. The answer must not depend on earlier requests. Optional only for a plugin with the
     * InfermuxSubmit extension.
     *
     * Any thread, not always the same one; blocks. Calls on one slot never overlap, and different slots run at once.
     * Fails with INFERMUX_STATUS_BAD_REQUEST if the input is at fault, INFERMUX_STATUS_UNSUPPORTED if only this
     * device cannot take it, or INFERMUX_STATUS_TRANSIENT, and the slot must still work after each of those. After
     * INFERMUX_STATUS_LOST the host quarantines the device, and may compile again later. */
    InfermuxStatus (*run)(void *slot, InfermuxRunArgs *args, InfermuxErrorText *error);
    /* Optional. Ends a slot that is not running. Outputs that it gave stay valid. Any thread; may block. */
    void (*release_slot)(void *slot);
    /* Optional. Ends a model whose slots and given outputs have been released. Blobs that were made for it stay
     * valid. Any thread; may block. */
    void (*release_model)(void *model);
    /* Optional. Ends an instance whose models and blobs have been released. Other instances carry on. Any thread;
     * may block. */
    void (*release)(void *state);
    /* Optional. The table of an extension, valid as long as the instance, or null for a name that it lacks. Any
     * thread, several at once; must not block. */
    const void *(*get_extension)(void *state, const char *name);
} InfermuxPlugin;

/* Starts one instance of a plugin, and points `plugin` at its table, which stays valid until its `release`.
 *
 * It may be called many times, from several threads at once, and must be quick: vendor libraries wait for
 * `list_devices`. `host` is valid until the process ends, and the library is never unloaded. Any status but
 * INFERMUX_STATUS_OK makes the host refuse the plugin, with nothing to release. */
INFERMUX_PLUGIN_EXPORT
InfermuxStatus infermux_plugin_entry(const InfermuxHost *host, const InfermuxPlugin **plugin, InfermuxErrorText *error);

#ifdef __cplusplus
}
#endif

#endif
