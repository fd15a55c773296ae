/* The device UNRULY computes the Relu of the conformance suite's model. The words in the variable UNRULY give it
 * abilities (memory, batch, submit, give, location, hardware, stop, capabilities) and faults. With no fault it keeps
 * every rule. */

#define _GNU_SOURCE
#include <fcntl.h>
#include <infermux_plugin.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define FAIL(status, text) (snprintf(error->message, sizeof error->message, "%s", text), INFERMUX_STATUS_##status)
#define OK INFERMUX_STATUS_OK
enum { COUNT = 4 * 8 * 8, BYTES = COUNT * sizeof(float) };

static int is(const char *word) {
    const char *words = getenv("UNRULY");
    for (const char *at = words; at && (at = strstr(at, word)); at++)
        if ((at == words || at[-1] == ' ') && (!at[strlen(word)] || at[strlen(word)] == ' ')) return 1;
    return 0;
}

typedef struct {
    InfermuxTensorInfo tensors[2];
} Model;

typedef struct {
    pthread_t thread;
    int has_thread, is_spoilt, is_stopped;
    InfermuxRunArgs *args;
    InfermuxCompletion completion;
    const float *first_input;
    float *last_answer, *late;
    float scratch[COUNT];
} Slot;

static const InfermuxHost *host;
static int has_ended, was_cancelled;
static void *volatile leaked;

static InfermuxStatus list_devices(void *state, const char *family, const InfermuxDeviceSink *sink,
                                   InfermuxErrorText *error) {
    if (is("absent")) return FAIL(LOST, "no card was found");
    InfermuxDeviceInfo device = {.index = INFERMUX_NO_INDEX, .formats = "onnx", .settings = "mood"};
    device.description = is("latin1-description") ? "caf\xe9" : "a test plugin";
    device.memory_domain = is("memory") || is("domain-only") ? "own" : NULL;
    device.location.kind = is("location") ? INFERMUX_MEMORY_KIND_CUDA : INFERMUX_MEMORY_KIND_CPU;
    if (is("other-format")) device.formats = "unruly";
    sink->add(sink->context, &device);
    if (is("listed-twice")) sink->add(sink->context, &device);
    return OK;
}

static int is_whole_model(const char *path) {
    char bytes[4096];
    FILE *file = fopen(path, "rb");
    if (!file) return 0;
    size_t length = fread(bytes, 1, sizeof bytes, file);
    fclose(file);
    /* The declaration of the output, which is near the end. */
    return memmem(bytes, length, "\n\1y", 3) != NULL;
}

static InfermuxStatus compile(void *state, const InfermuxCompileArgs *args, InfermuxModelInfo *info,
                              InfermuxErrorText *error) {
    if (has_ended) return FAIL(LOST, "the driver has been closed");
    if (was_cancelled) return FAIL(TRANSIENT, "the compiler is still busy");
    if (!args->progress(args->progress_context, "thinking", 0.5f)) {
        if (is("cancel-sticks")) was_cancelled = 1;
        return FAIL(TRANSIENT, "cancelled");
    }
    if (!is_whole_model(args->path)) {
        if (is("mute")) return INFERMUX_STATUS_BAD_REQUEST;
        return is("model-is-lost") ? FAIL(LOST, "not a model") : FAIL(BAD_REQUEST, "not a model");
    }
    if (args->setting_count && strcmp(args->settings[0].value, "good"))
        return is("setting-is-transient") ? FAIL(TRANSIENT, "no such mood") : FAIL(BAD_SETTING, "no such mood");
    Model *model = malloc(sizeof *model);
    InfermuxTensorInfo *x = &model->tensors[0], *y = &model->tensors[1];
    *x = *y = (InfermuxTensorInfo){"y", INFERMUX_ELEMENT_TYPE_FLOAT32, 4, {1, 4, 8, 8}};
    x->name = is("keeps-arguments") ? args->family : "x";
    if (is("latin1-name")) y->name = "\xff";
    if (is("bad-type")) y->element_type = 99;
    if (is("bad-rank")) y->rank = 9;
    *info = (InfermuxModelInfo){model, is("null-inputs") ? NULL : x, y, .input_count = 1, .output_count = 1};
    info->workers = is("countless-workers") ? UINT32_MAX : 1;
    info->batch = is("batch") || is("batch-only") ? 4 : 1;
    if (is("leak-file")) open("/dev/null", O_RDONLY);
    return OK;
}

static void *idle(void *unused) {
    while (pause()) continue;
    return NULL;
}

static InfermuxStatus create_slot(void *model, void **slot, InfermuxErrorText *error) {
    pthread_t thread;
    if (is("leak-thread")) pthread_create(&thread, NULL, idle, NULL);
    *slot = calloc(1, sizeof(Slot));
    return OK;
}

static void join(Slot *slot) {
    if (slot->has_thread) pthread_join(slot->thread, NULL);
    slot->has_thread = 0;
}

static void start(Slot *slot, void *(*work)(void *)) {
    slot->has_thread = !pthread_create(&slot->thread, NULL, work, slot);
}

static void release_slot(void *handle) {
    Slot *slot = handle;
    join(slot);
    if (is("slot-owns-answer") && slot->last_answer) memset(slot->last_answer, 0xdd, BYTES);
    free(slot);
}

/* Again and again, so that a slow machine sees it too. */
static void *write_late(void *handle) {
    for (int time = 0; time < 50; time++, usleep(10000)) ((Slot *)handle)->late[0] = 1;
    return NULL;
}

static void keep(void *owner) {}

/* Between a pointer and the device's address for it, which the processor cannot read. */
static void *translate(const InfermuxTensor *tensor) {
    return (void *)((uintptr_t)tensor->data ^ (tensor->location.kind ? (uintptr_t)1 << 54 : 0));
}

static InfermuxStatus compute(Slot *slot, InfermuxRunArgs *args, InfermuxErrorText *error) {
    static float shared_scratch[COUNT];
    InfermuxTensor *output = args->outputs;
    float *x = translate(args->inputs), *scratch = is("shared-scratch") ? shared_scratch : slot->scratch;
    if (is("crash")) fputs("the last words\n", stdout), fflush(stdout), abort();
    if (is("exit")) exit(0);
    if (is("hang")) idle(NULL);
    if (is("unknown-status")) return FAIL(OK, "a new kind of trouble") + 77;
    if (is("latin1-error")) return FAIL(BAD_REQUEST, "caf\xe9");
    if (is("endless-error")) return memset(error->message, 'e', sizeof error->message), INFERMUX_STATUS_BAD_REQUEST;
    if (__atomic_load_n(&slot->is_stopped, __ATOMIC_SEQ_CST))
        return is("stop-is-lost") ? FAIL(LOST, "stopped") : FAIL(TRANSIENT, "stopped");
    if (slot->is_spoilt) return FAIL(LOST, "an earlier input broke the slot");
    if (x[0] != x[0]) {
        slot->is_spoilt = is("input-spoils");
        return is("input-is-lost") ? FAIL(LOST, "NaN") : FAIL(BAD_REQUEST, "NaN");
    }
    if (is("needs-alignment") && (uintptr_t)x % 16) abort();
    if (is("no-import") && !args->inputs->blob) return FAIL(TRANSIENT, "not a blob of ours");
    if (is("remembers")) x = (float *)(slot->first_input = slot->first_input ? slot->first_input : x);
    for (int at = 0; at < COUNT; at++) scratch[at] = x[at] > 0 || is("identity") ? x[at] : 0;
    if (is("shared-scratch") || is("slow")) usleep(20000);

    if (output->location.kind && is("ignores-location")) return OK;
    if (is("give") || output->location.kind) {
        output->bytes = BYTES;
        output->data = output->owner = slot->last_answer = is("gives-scratch") ? scratch : malloc(BYTES);
        output->release = is("no-release") ? NULL : is("gives-scratch") || is("slot-owns-answer") ? keep : free;
    }
    float *y = output->data;
    output->data = translate(output);
    for (int at = 0; at < COUNT; at++)
        if (scratch[at] != 0 || !is("skips-zeroes")) y[at] = scratch[at];
    if (is("wrong-shape")) output->dims[3] = 800;
    if (is("writes-input")) x[5] = 77;
    if (is("overrun")) y[COUNT] = 1;
    if (is("underrun")) y[-1] = 1;
    if (is("leak-heap")) leaked = malloc(24);
    if (is("leak-pages")) leaked = mmap(NULL, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (is("late-write")) slot->late = y;
    return OK;
}

static InfermuxStatus run(void *handle, InfermuxRunArgs *args, InfermuxErrorText *error) {
    Slot *slot = handle;
    join(slot);
    InfermuxStatus status = compute(slot, args, error);
    if (slot->late) start(slot, write_late);
    return status;
}

static InfermuxStatus run_batch(void *slot, InfermuxRunArgs *requests, uint32_t count, InfermuxErrorText *error) {
    host->log(INFERMUX_LOG_LEVEL_INFO, "unruly", count >= 2 && count <= 4 ? "a batch" : "a batch of a wrong size");
    for (uint32_t row = 0; row < count; row++) {
        InfermuxRunArgs args = requests[row];
        if (is("mixes-rows")) args.inputs = requests[0].inputs;
        InfermuxStatus status = compute(slot, &args, error);
        if (status != OK) return status;
    }
    return OK;
}

static void *finish(void *handle) {
    Slot *slot = handle;
    InfermuxErrorText error;
    InfermuxStatus status = compute(slot, slot->args, &error);
    for (int times = is("never-completes") ? 0 : is("completes-twice") ? 2 : 1; times > 0; times--)
        slot->completion.complete(slot->completion.ticket, status, status == OK ? NULL : error.message);
    return NULL;
}

static InfermuxStatus submit(void *handle, InfermuxRunArgs *args, const InfermuxCompletion *completion,
                             InfermuxErrorText *error) {
    Slot *slot = handle;
    join(slot);
    const float first = *(const float *)translate(args->inputs);
    if (is("completes-refused") && first != first) {
        completion->complete(completion->ticket, INFERMUX_STATUS_BAD_REQUEST, "NaN");
        return FAIL(BAD_REQUEST, "NaN");
    }
    slot->args = args;
    slot->completion = *completion;
    start(slot, finish);
    return OK;
}

static InfermuxStatus allocate(void *state, const char *domain, const InfermuxBlobUsage *usage, InfermuxBlob *blob,
                               InfermuxErrorText *error) {
    static char arena[2 << 20] __attribute__((aligned(INFERMUX_BLOB_ALIGNMENT)));
    if (posix_memalign(&blob->handle, INFERMUX_BLOB_ALIGNMENT, blob->bytes + 16)) return FAIL(TRANSIENT, "no memory");
    blob->data = is("one-blob") && !usage ? arena : (char *)blob->handle + (is("misaligned") ? 16 : 0);
    return OK;
}

static InfermuxStatus import(void *state, const char *domain, InfermuxBlob *blob, InfermuxErrorText *error) { return OK; }

static void release_blob(void *state, const InfermuxBlob *blob) {
    if (!is("leak-blob")) free(blob->handle);
}

static InfermuxStatus describe(void *state, const char *family, int32_t index, InfermuxHardwareInfo *info,
                               InfermuxErrorText *error) {
    info->kind = is("unknown-kind") ? 99 : is("npu") ? INFERMUX_DEVICE_KIND_NPU : INFERMUX_DEVICE_KIND_GPU;
    strcpy(info->engine, "Unruly");
    strcpy(info->hardware, is("short-address") ? "0A:00.0" : "0000:0a:00.0");
    if (is("endless-engine")) memset(info->engine, 'e', sizeof info->engine);
    return OK;
}

static InfermuxStatus state_capabilities(void *state, const char *family, int32_t index, InfermuxCapabilitiesInfo *info,
                                         InfermuxErrorText *error) {
    info->precisions = INFERMUX_PRECISION_FP32 | (is("unknown-offer") ? 1024 : INFERMUX_PRECISION_FP16);
    strcpy(info->precision_setting, is("no-choice") ? "" : is("unlisted-key") ? "temper" : "mood");
    if (is("endless-key")) memset(info->threads_setting, 't', sizeof info->threads_setting);
    return OK;
}

static InfermuxPrecision precision_of(void *model) {
    return is("unknown-precision") ? 3 : is("unoffered") ? INFERMUX_PRECISION_INT8 : INFERMUX_PRECISION_FP32;
}

static void *create_stopper(void *slot) { return slot; }

static void set_stopped(void *slot, uint32_t is_stopped) {
    if (!is(is_stopped ? "ignores-stop" : "stop-sticks"))
        __atomic_store_n(&((Slot *)slot)->is_stopped, is_stopped, __ATOMIC_SEQ_CST);
}

static void release(void *state) {
    if (is("global-end")) has_ended = 1;
}

static const void *get_extension(void *state, const char *name) {
    static const InfermuxMemory memory = {allocate, import, release_blob}, hollow = {0};
    static const InfermuxBatch batch = {run_batch};
    static const InfermuxSubmit submission = {submit};
    static const InfermuxHardware hardware = {describe};
    static const InfermuxStop stop = {create_stopper, set_stopped, NULL};
    static const InfermuxCapabilities capabilities = {state_capabilities, precision_of};
    if (is("hollow-extension")) return &hollow;
    if (is("any-version") && !strncmp(name, "memory", 6)) return &memory;
    if (is("memory") && !strcmp(name, INFERMUX_MEMORY_EXTENSION)) return &memory;
    if (is("hardware") && !strcmp(name, INFERMUX_HARDWARE_EXTENSION)) return &hardware;
    if (is("stop") && !strcmp(name, INFERMUX_STOP_EXTENSION)) return &stop;
    if (is("capabilities") && !strcmp(name, INFERMUX_CAPABILITIES_EXTENSION)) return &capabilities;
    if (is("batch") && !strcmp(name, INFERMUX_BATCH_EXTENSION)) return &batch;
    return is("submit") && !strcmp(name, INFERMUX_SUBMIT_EXTENSION) ? &submission : NULL;
}

static InfermuxPlugin table;

__attribute__((constructor)) static void fill_table(void) {
    table = (InfermuxPlugin){INFERMUX_ABI_VERSION, sizeof table, 0, "UNRULY", NULL, list_devices, compile, create_slot,
                             run, release_slot, free, release, get_extension};
    if (is("null-run") || is("submit")) table.run = NULL;
    if (is("null-compile")) table.compile = NULL;
    if (is("null-families")) table.families = NULL;
    if (is("wrong-size")) table.size += 8;
    if (is("taken-name")) table.families = "UNRULY,CPU";
    if (is("engine-name")) table.families = "VULKAN";
    if (is("reserved-name")) table.families = "MULTI";
    if (is("latin1-family")) table.families = "CAF\xc9";
}

InfermuxStatus infermux_plugin_entry(const InfermuxHost *its_host, const InfermuxPlugin **plugin,
                                     InfermuxErrorText *error) {
    if (is("crash-at-entry")) abort();
    __atomic_store_n(&host, its_host, __ATOMIC_RELAXED);
    *plugin = is("null-table") ? NULL : &table;
    return OK;
}
