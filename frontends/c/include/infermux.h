/* infermux for applications in C and C++: run one model on every accelerator in a machine at once.
 *
 * A model lends a request, a started request is pending, and each pending request ends in exactly one result.
 * More devices help only while several requests are in flight: keep infermux_model_depth() of them.
 *
 * - Any thread may use a model. Each other object is for one thread at a time, which may be any.
 * - The library allocates the structs that it gives you, and later versions may add fields at their ends.
 * - A function that can fail returns NULL, or an error for the caller to free.
 * - Each _free function accepts NULL. Any other object that is NULL gives an error, or does nothing.
 * - In a child of fork(), a model made before it fails with INFERMUX_ERROR_FORKED.
 */
#ifndef INFERMUX_H
#define INFERMUX_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct InfermuxModel InfermuxModel;
typedef struct InfermuxRequest InfermuxRequest;
typedef struct InfermuxPending InfermuxPending;

/* Kinds of error. Later versions may add more. */
enum {
    INFERMUX_ERROR_OTHER = 1,       /* none of the kinds below */
    INFERMUX_ERROR_BAD_CONFIG = 2,  /* a device string, an option or a profile is wrong */
    INFERMUX_ERROR_BAD_MODEL = 3,   /* a model file cannot be read, or does not match the other files */
    INFERMUX_ERROR_BAD_REQUEST = 4, /* the request is wrong, on any device */
    INFERMUX_ERROR_UNSUPPORTED = 5, /* no device can do this model or request */
    INFERMUX_ERROR_TRANSIENT = 6,   /* the devices failed, but may not next time */
    INFERMUX_ERROR_LOST = 7,        /* the devices are gone for now, or were never there */
    INFERMUX_ERROR_EXHAUSTED = 8,   /* the application holds every request that may exist, or memory ran out */
    INFERMUX_ERROR_EXPIRED = 9,     /* the request's deadline passed */
    INFERMUX_ERROR_CANCELLED = 10,  /* the request was cancelled */
    INFERMUX_ERROR_FORKED = 11      /* the model was made before a fork(), in the parent */
};

/* Types of element, numbered as in ONNX. */
enum {
    INFERMUX_FLOAT32 = 1,
    INFERMUX_UINT8 = 2,
    INFERMUX_INT8 = 3,
    INFERMUX_UINT16 = 4,
    INFERMUX_INT16 = 5,
    INFERMUX_INT32 = 6,
    INFERMUX_INT64 = 7,
    INFERMUX_STRING = 8, /* outputs only: one after the other, each ending in NUL */
    INFERMUX_BOOL = 9,   /* one byte, 0 or 1 */
    INFERMUX_FLOAT16 = 10,
    INFERMUX_FLOAT64 = 11,
    INFERMUX_UINT32 = 12,
    INFERMUX_UINT64 = 13,
    INFERMUX_BFLOAT16 = 16
};

/* The type of an output that is a sequence or a map. Its bytes are as INFERMUX_ELEMENT_TYPE_NESTED describes them, in
 * infermux_plugin.h. */
#define INFERMUX_NESTED 256

typedef struct InfermuxError {
    int32_t kind;
    const char *message; /* names the thing at fault */
} InfermuxError;

/* A dense, row-major input or output. In a model's description of one, `data` is NULL, a dynamic dimension is -1,
 * and `rank` is -1 and `shape` NULL if even that is open. */
typedef struct InfermuxArray {
    const char *name;
    int32_t dtype;
    int32_t rank;
    const int64_t *shape;
    void *data;
    size_t bytes;
    float scale; /* 0, unless it is quantised: each integer then stands for (element - zero_point) * scale */
    int32_t zero_point;
} InfermuxArray;

enum { INFERMUX_RGB = 1, INFERMUX_BGR = 2, INFERMUX_GRAY = 3, INFERMUX_NV12 = 4, INFERMUX_I420 = 5 };

/* A picture of 8 bits, and of up to 128 megapixels. For a crop, point into a larger one and give that one's strides. */
typedef struct InfermuxFrame {
    int32_t color;
    size_t width;
    size_t height;
    const uint8_t *data;
    size_t stride;     /* the bytes from one row to the next, or 0 if there is no gap */
    const uint8_t *uv; /* NV12's second plane, or I420's U, which V follows. NULL if it follows the first plane */
    size_t uv_stride;  /* or 0 if it is `stride`, or half of that in I420 */
} InfermuxFrame;

/* Where a frame lay in an input, across and then down. A point of the frame is (point of the input - offset) / scale. */
typedef struct InfermuxPlacement {
    double scale[2];
    double offset[2];
} InfermuxPlacement;

/* How a request ended. Everything in it lives until infermux_result_free(). */
typedef struct InfermuxResult {
    const InfermuxError *error; /* NULL if it was answered */
    const char *device;         /* the one that answered, such as "DLA.1", or else "" */
    bool simulated;             /* whether that device is */
    uint32_t attempts;          /* more than 1 after a fault */
    uint64_t copied_bytes;      /* between the application's memory and a device's buffers */
    size_t output_count;        /* 0 after an error */
    const InfermuxArray *const *outputs;
    size_t batch_size;          /* the rows of its run under batching, the requests of a hardware batch, or 1 */
    const char *devices;        /* each that made a part of it, as in "GPU.0,GPU.1" */
    const char *precision;      /* "fp32", "tf32", "bf16", "fp16" or "int8", or "" if the device does not say */
} InfermuxResult;

/* What infermux_model_tune() has tried. It lives until infermux_tuning_free(). */
typedef struct InfermuxTuning {
    const char *table; /* for people to read */
} InfermuxTuning;

/* A device that is here, or a family that is not. A text that is not known is "". */
typedef struct InfermuxDevice {
    const char *name;
    const char *description; /* what it is or, if it is not available, why */
    const char *engine;      /* the software that computes, such as "TensorRT" */
    const char *kind;        /* "cpu", "gpu", "npu", "dla" or "fpga" */
    const char *hardware;    /* equal for engines on one piece of hardware: "cpu", a PCI address, or else its name */
    bool available;
    bool simulated;
} InfermuxDevice;

/* Everything in it lives until infermux_devices_free(). */
typedef struct InfermuxDevices {
    size_t count;
    const InfermuxDevice *const *devices;
} InfermuxDevices;

/* The options of one request. Start from {.size = sizeof(InfermuxRequestOptions)}: each zero means the default. */
typedef struct InfermuxRequestOptions {
    size_t size;        /* of this struct, so that later versions may add fields */
    const char *device; /* a device or a family. The request stays there, and does not fail over to others */
    double deadline_ms; /* from the request's start, in the place of the model's deadline_ms */
    bool skip_zeroing;  /* as infermux_request_set_zeroing() with false */
} InfermuxRequestOptions;

/* Where a device stands. Later versions may add more. */
enum {
    INFERMUX_STATE_COMPILING = 1,
    INFERMUX_STATE_ACTIVE = 2,      /* it takes requests */
    INFERMUX_STATE_IDLE = 3,        /* it works, but is left idle or excluded; `idle_reason` says why */
    INFERMUX_STATE_PAUSED = 4,      /* by infermux_model_pause() */
    INFERMUX_STATE_QUARANTINED = 5, /* it is lost, failing or hung, and will be taken back when it recovers */
    INFERMUX_STATE_UNAVAILABLE = 6  /* it is not here, or cannot run the model */
};

/* One device's part in a model. A text that does not apply is "", and a figure that is not known is -1. */
typedef struct InfermuxDeviceStats {
    const char *name;
    int32_t state;
    bool simulated;
    bool isolated;                   /* whether it runs in a child process */
    size_t workers;                  /* how many runs it takes at once */
    size_t batch;                    /* how many requests one run can hold */
    uint64_t completed;              /* requests that it answered */
    uint64_t errors;                 /* runs that failed through its own fault */
    double busy_ms;                  /* for how long this model has kept it busy */
    double service_ms;               /* how long one request has lately taken it */
    const InfermuxError *last_error; /* its latest fault, or why it is unavailable, or NULL */
    const char *idle_reason;
    const char *notes;               /* what its plugin says of how it runs the model */
    const char *race;                /* among the engines on its hardware: "undecided", "won", "lost" or "differs" */
    double race_rate;                /* the requests a second that it reached in that race */
    double difference;               /* the largest share of their size by which its outputs have differed */
    const char *precision;           /* as in InfermuxResult */
} InfermuxDeviceStats;

/* A model's counts since it was compiled, all from one moment. Each started request is in exactly one of the first five.
 * Everything in it lives until infermux_stats_free(). */
typedef struct InfermuxStats {
    const char *model; /* the model's name */
    uint64_t completed;
    uint64_t failed;
    uint64_t expired;
    uint64_t cancelled;
    uint64_t in_flight;
    uint64_t retried;      /* requests that ran more than once */
    uint64_t copied_bytes; /* between the application's memory and devices' buffers */
    double latency_p50_ms; /* percentiles of the time from start to answer, to 2%, or -1 before the first answer */
    double latency_p90_ms;
    double latency_p99_ms;
    size_t device_count;
    const InfermuxDeviceStats *const *devices;
    const char *prometheus; /* the counts and states as a page in Prometheus's text format */
} InfermuxStats;

/* What happened to a device. Later versions may add more. */
enum {
    INFERMUX_CHANGE_COMPILING = 1,   /* it reports progress, in `step` and `done` */
    INFERMUX_CHANGE_READY = 2,       /* it has compiled the model */
    INFERMUX_CHANGE_UNAVAILABLE = 3, /* it cannot run the model */
    INFERMUX_CHANGE_OVERDUE = 4,     /* a request on it is overdue */
    INFERMUX_CHANGE_QUARANTINED = 5, /* it is out of service, and is being probed */
    INFERMUX_CHANGE_READMITTED = 6   /* it passed a probe, and serves again */
};

/* A change in one of a model's devices. Everything in it lives until the callback returns. */
typedef struct InfermuxEvent {
    const char *device;
    int32_t change;
    const InfermuxError *error; /* why it is unavailable or quarantined, or else NULL */
    const char *step;           /* what it is doing while it compiles, or else "" */
    float done;                 /* how far that step has come, from 0 to 1 */
} InfermuxEvent;

/* Such as "0.1.0". */
const char *infermux_version(void);

/* Sends the log to `log`, which any thread may call, and which must not call this function. Until then, and with NULL,
 * errors and warnings go to standard error. The levels are 1 for an error, 2 for a warning and 3 for information.
 * The earlier callback is not in use once this returns. */
void infermux_set_log(void (*log)(void *context, int32_t level, const char *message), void *context);

void infermux_error_free(InfermuxError *error);

/* What is here, what is not, and why. Of the options of infermux_compile(), simulate and plugin_path count. */
InfermuxError *infermux_devices(const char *const *options, InfermuxDevices **devices);

void infermux_devices_free(InfermuxDevices *devices);

/* Compiles the model in `path` for a device, such as "CPU", or for many, such as "MULTI:GPU,DLA0,DLA1". NULL means
 * "MULTI". It returns when the first is ready, and the others join as they can.
 *
 * `options` is NULL, or strings up to a NULL. Each is one of the options that docs/reference/options.md lists, such as
 * "hint=latency", "deadline_ms=25" or "shape=ids[1,128]", or one of these:
 *
 *   DEVICE:key=value     a setting of a device or a family, such as "DLA:isolate=true"
 *   file=DEVICE=PATH     that device's own file; `path` may be NULL if each has one
 *   simulate=PATH        add the simulated devices of a profile
 *   plugin_path=PATH     also load this plugin, or this folder of plugins
 *
 * Models with the same simulate and plugin_path share the devices.
 */
InfermuxError *infermux_compile(const char *path, const char *devices, const char *const *options,
                                InfermuxModel **model);

/* As infermux_compile(), and calls `on_event` whenever a device's state changes. The calls come in order, one at a time,
 * on another thread, and begin before this function returns. They have ended once the model has been freed, or once this
 * function has failed. The callback must not throw or free the model, nor use it once infermux_model_free() has been
 * called. */
InfermuxError *infermux_compile_with_events(const char *path, const char *devices, const char *const *options,
                                            void (*on_event)(void *context, const InfermuxEvent *event), void *context,
                                            InfermuxModel **model);

/* Waits for the started requests and their callbacks, and cancels those that no working device can finish. Requests,
 * pending requests and results may be freed later. */
void infermux_model_free(InfermuxModel *model);

/* The description of an input or an output, which lives as long as the model. NULL past the last one. */
const InfermuxArray *infermux_model_input(const InfermuxModel *model, size_t index);
const InfermuxArray *infermux_model_output(const InfermuxModel *model, size_t index);

/* How many requests to keep in flight so that every device is fed. It changes as they are measured. */
size_t infermux_model_depth(const InfermuxModel *model);

/* Whether a device can answer now. It is false while all are lost, hung or paused. */
bool infermux_model_ready(const InfermuxModel *model);

/* The model's counts and its devices' health, for the caller to free. They may outlive the model. */
InfermuxError *infermux_model_stats(const InfermuxModel *model, InfermuxStats **stats);

void infermux_stats_free(InfermuxStats *stats);

/* Gives a device, or a family, no new requests. Those that no other device may run wait until it is resumed. */
InfermuxError *infermux_model_pause(const InfermuxModel *model, const char *device);
InfermuxError *infermux_model_resume(const InfermuxModel *model, const char *device);

/* A request with the buffers of the device that is expected to serve it. At the limit of max_requests it waits, or
 * fails with INFERMUX_ERROR_EXHAUSTED if the application itself holds them all. */
InfermuxError *infermux_model_request(const InfermuxModel *model, InfermuxRequest **request);

/* As infermux_model_request(), with options, which may be NULL. They are read before this returns. */
InfermuxError *infermux_model_request_with(const InfermuxModel *model, const InfermuxRequestOptions *options,
                                           InfermuxRequest **request);

/* Lends an input's buffer. `shape` may be NULL unless the input is dynamic. The buffer starts as zeros, and keeps
 * what was written if it is asked for again in the same shape. `*input` and its data are valid until the request is
 * started or freed, or this input is asked for again. */
InfermuxError *infermux_request_input(InfermuxRequest *request, size_t index, const int64_t *shape, size_t rank,
                                      const InfermuxArray **input);

/* With false, the buffers that this request lends from now on are not zeroed first. They then hold the inputs of
 * earlier requests, so write all of each. */
void infermux_request_set_zeroing(InfermuxRequest *request, bool zeroing);

/* Makes an input from a frame, straight in its lent buffer. The frame is free again when this returns. It fails
 * for an input that infermux_request_input() has lent. */
InfermuxError *infermux_request_set_frame(InfermuxRequest *request, size_t index, const InfermuxFrame *frame);

/* Makes a result's output an input, where it lies, as for a decoder's cache. The request prefers that device. The
 * result may then be freed, but that output must not be written to. No other thread may use the result meanwhile. */
InfermuxError *infermux_request_use_output(InfermuxRequest *request, size_t index, InfermuxResult *result, size_t output);

/* Times and verifies every candidate on these filled requests, serves with the best, and remembers it for later
 * processes. It consumes the requests, even if it fails, and uses the first 64. */
InfermuxError *infermux_model_tune(const InfermuxModel *model, InfermuxRequest *const *samples, size_t count,
                                   InfermuxTuning **tuning);

void infermux_tuning_free(InfermuxTuning *tuning);

/* Only for a request that was not started. */
void infermux_request_free(InfermuxRequest *request);

/* Consumes the request. Whatever goes wrong from here on arrives in the result. */
InfermuxPending *infermux_request_start(InfermuxRequest *request);

/* Consumes `pending`, and blocks until it has ended. It never returns NULL. */
InfermuxResult *infermux_pending_wait(InfermuxPending *pending);

/* Blocks for at most this long, and returns whether it has ended. */
bool infermux_pending_wait_timeout(const InfermuxPending *pending, uint64_t milliseconds);

/* Consumes `pending`, and calls `callback` once, with a result for it to free. The callback has a thread to itself, so
 * it may be slow, and may start or wait for other requests. It must not throw. */
void infermux_pending_on_done(InfermuxPending *pending, void (*callback)(void *context, InfermuxResult *result),
                              void *context);

/* Ends it with INFERMUX_ERROR_CANCELLED at once, unless it has ended. It must still be consumed or freed. */
void infermux_pending_cancel(const InfermuxPending *pending);

/* Lets the request run on, and discards its result. */
void infermux_pending_free(InfermuxPending *pending);

/* Returns false, and writes nothing, if the request was not answered or that input was no frame. */
bool infermux_result_placement(const InfermuxResult *result, size_t index, InfermuxPlacement *placement);

void infermux_result_free(InfermuxResult *result);

#ifdef __cplusplus
}
#endif

#endif
