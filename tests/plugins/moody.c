/* A device that negates float32 [1, 8], in batches, and goes wrong when a file in the folder MOODS says so. */
#define _POSIX_C_SOURCE 200809L
#include "../../core/abi/include/infermux_plugin.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { ELEMENTS = 8, POISON = -1 };

static const InfermuxTensorInfo X = {
    .name = "x", .element_type = INFERMUX_ELEMENT_TYPE_FLOAT32, .rank = 2, .dims = {1, ELEMENTS}};
static const InfermuxTensorInfo Y = {
    .name = "y", .element_type = INFERMUX_ELEMENT_TYPE_FLOAT32, .rank = 2, .dims = {1, ELEMENTS}};

static const InfermuxTensorInfo FLAT_X = {
    .name = "x", .element_type = INFERMUX_ELEMENT_TYPE_FLOAT32, .rank = 1, .dims = {ELEMENTS}};

static int is(const char *mood) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s", getenv("MOODS"), mood);
    return access(path, F_OK) == 0;
}

/* Leaves a file, for the test to see. */
static void tell(const char *what, int number) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s-%d", getenv("MOODS"), what, number);
    /* A scratch request may come after the test has ended. */
    FILE *file = fopen(path, "w");
    if (file) fclose(file);
}

static void wait_while(const char *mood) {
    while (is(mood)) nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
}

static void hang_if(const char *mood) {
    if (!is(mood)) return;
    tell("hung", 0);
    for (;;) pause();
}

static InfermuxStatus list_devices(void *state, const char *family, const InfermuxDeviceSink *sink,
                                   InfermuxErrorText *error) {
    if (is("absent")) return INFERMUX_STATUS_LOST;
    InfermuxDeviceInfo device = {
        .index = INFERMUX_NO_INDEX, .description = "moody", .memory_domain = "card", .flags = INFERMUX_DEVICE_CAN_HANG};
    sink->add(sink->context, &device);
    return INFERMUX_STATUS_OK;
}

static InfermuxStatus compile(void *state, const InfermuxCompileArgs *args, InfermuxModelInfo *info,
                              InfermuxErrorText *error) {
    hang_if("compile-hangs");
    tell("compiling", 0);
    wait_while("compile-waits");
    if (strstr(args->path, "fatal")) _exit(1);
    *info = (InfermuxModelInfo){.inputs = &X, .input_count = 1, .outputs = &Y, .output_count = 1, .workers = 1, .batch = 4};
    if (is("flat")) info->inputs = &FLAT_X;
    return INFERMUX_STATUS_OK;
}

static InfermuxStatus create_slot(void *model, void **slot, InfermuxErrorText *error) {
    hang_if("slot-hangs");
    return INFERMUX_STATUS_OK;
}

static InfermuxStatus run(void *slot, InfermuxRunArgs *args, InfermuxErrorText *error) {
    const float *x = args->inputs[0].data;
    float *y = args->outputs[0].data;
    tell("ran", (int)x[0]);
    wait_while("stuck");
    if (is("aborts")) _exit(1);
    if (is("spoils")) return memset(args->inputs[0].data, 0, ELEMENTS * sizeof *x), INFERMUX_STATUS_TRANSIENT;
    if (x[0] == POISON) return INFERMUX_STATUS_TRANSIENT;
    for (int i = 0; i < ELEMENTS; i++) y[i] = -x[i];
    return INFERMUX_STATUS_OK;
}

static InfermuxStatus run_batch(void *slot, InfermuxRunArgs *requests, uint32_t count, InfermuxErrorText *error) {
    InfermuxStatus status = INFERMUX_STATUS_OK;
    for (uint32_t i = 0; i < count && status == INFERMUX_STATUS_OK; i++) status = run(slot, requests + i, error);
    return status;
}

static InfermuxStatus allocate(void *state, const char *domain, const InfermuxBlobUsage *usage, InfermuxBlob *blob,
                               InfermuxErrorText *error) {
    wait_while("allocation-hangs");
    if (is("no-memory") || posix_memalign(&blob->data, INFERMUX_BLOB_ALIGNMENT, blob->bytes)) return INFERMUX_STATUS_LOST;
    blob->handle = blob->data;
    return INFERMUX_STATUS_OK;
}

static InfermuxStatus import(void *state, const char *domain, InfermuxBlob *blob, InfermuxErrorText *error) {
    return is("no-import") ? INFERMUX_STATUS_UNSUPPORTED : INFERMUX_STATUS_OK;
}

static void release_blob(void *state, const InfermuxBlob *blob) {
    wait_while("stuck");
    free(blob->handle);
}

static void release_model(void *model) { wait_while("stuck"); }

static const void *get_extension(void *state, const char *name) {
    static const InfermuxMemory memory = {.allocate = allocate, .import = import, .release = release_blob};
    static const InfermuxBatch batch = {.run_batch = run_batch};
    if (!strcmp(name, INFERMUX_MEMORY_EXTENSION)) return &memory;
    return strcmp(name, INFERMUX_BATCH_EXTENSION) ? NULL : &batch;
}

InfermuxStatus infermux_plugin_entry(const InfermuxHost *host, const InfermuxPlugin **plugin, InfermuxErrorText *error) {
    static const InfermuxPlugin table = {
        .abi_version = INFERMUX_ABI_VERSION,
        .size = sizeof table,
        .families = "MOODY",
        .list_devices = list_devices,
        .compile = compile,
        .create_slot = create_slot,
        .run = run,
        .release_model = release_model,
        .get_extension = get_extension,
    };
    *plugin = &table;
    return INFERMUX_STATUS_OK;
}
