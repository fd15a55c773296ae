/* Mock devices that compute Relu on [n], report success, and may be wrong. They ignore the model file.
 *
 * LIAR.0 to LIAR.3 each have hardware of their own. ONE.0 and TWO.0 are two engines on one card.
 *
 * Settings  wrong_after, wrong_until  its answers are wrong between these numbers of runs, scratch runs among them
 *           wrong_longer              an input of more elements than this is answered wrongly
 *           rubbish                   what a wrong answer is filled with; 12345 by default, and it may be nan
 *           refuse_longer             an input of more elements than this is refused, as Unsupported
 *           wobble                    the share by which answers vary from run to run, as atomic sums on a GPU do
 *           mixes                     1 adds the first element to each other one, which no reading of the file shows
 *           states                    the InfermuxPrecision that a model states, which changes no answer */
#define _DEFAULT_SOURCE
#include "../../core/abi/include/infermux_plugin.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define FAIL(status, text) (snprintf(error->message, sizeof error->message, text), INFERMUX_STATUS_##status)

typedef struct {
    InfermuxTensorInfo x, y;
    double wrong_after, wrong_until, wrong_longer, rubbish, refuse_longer, wobble, mixes, states;
    long runs;
} Model;

static double setting(const InfermuxCompileArgs *args, const char *key, double otherwise) {
    for (uint32_t i = 0; i < args->setting_count; i++)
        if (strcmp(args->settings[i].key, key) == 0) return atof(args->settings[i].value);
    return otherwise;
}

static InfermuxStatus list_devices(void *state, const char *family, const InfermuxDeviceSink *sink,
                                   InfermuxErrorText *error) {
    for (int index = 0; index < (strcmp(family, "LIAR") == 0 ? 4 : 1); index++) {
        InfermuxDeviceInfo device = {
            .index = index,
            .flags = INFERMUX_DEVICE_CAN_HANG,
            .description = "a mock that may be wrong",
            .settings = "wrong_after,wrong_until,wrong_longer,rubbish,refuse_longer,wobble,mixes,states"};
        sink->add(sink->context, &device);
    }
    return INFERMUX_STATUS_OK;
}

static InfermuxStatus compile(void *state, const InfermuxCompileArgs *args, InfermuxModelInfo *info,
                              InfermuxErrorText *error) {
    Model *model = calloc(1, sizeof *model);
    if (!model) return FAIL(TRANSIENT, "there is no memory for a model");
    model->x = (InfermuxTensorInfo){.name = "x", .element_type = INFERMUX_ELEMENT_TYPE_FLOAT32, .rank = 1};
    model->x.dims[0] = INFERMUX_DYNAMIC;
    model->y = model->x;
    model->y.name = "y";
    model->mixes = setting(args, "mixes", 0);
    model->states = setting(args, "states", INFERMUX_PRECISION_UNKNOWN);
    model->wrong_after = setting(args, "wrong_after", 1e18);
    model->wrong_until = setting(args, "wrong_until", 1e18);
    model->wrong_longer = setting(args, "wrong_longer", 1e18);
    model->rubbish = setting(args, "rubbish", 12345);
    model->refuse_longer = setting(args, "refuse_longer", 1e18);
    model->wobble = setting(args, "wobble", 0);
    *info = (InfermuxModelInfo){.model = model, .inputs = &model->x, .outputs = &model->y,
                                .input_count = 1, .output_count = 1, .workers = 2};
    return INFERMUX_STATUS_OK;
}

static InfermuxStatus create_slot(void *model, void **slot, InfermuxErrorText *error) {
    *slot = model;
    return INFERMUX_STATUS_OK;
}

static InfermuxStatus run(void *slot, InfermuxRunArgs *args, InfermuxErrorText *error) {
    Model *model = slot;
    const float *x = args->inputs->data;
    InfermuxTensor *y = args->outputs;
    size_t count = args->inputs->dims[0], bytes = count * sizeof(float);
    if (count > model->refuse_longer) return FAIL(UNSUPPORTED, "the mock refuses so long an input");
    if (y->bytes < bytes) {
        void *memory = malloc(bytes);
        if (!memory) return FAIL(TRANSIENT, "there is no memory for the output");
        y->data = y->owner = memory, y->bytes = bytes, y->release = free;
    }
    y->rank = 1, y->dims[0] = count;
    long number = __atomic_add_fetch(&model->runs, 1, __ATOMIC_RELAXED);
    int is_wrong = (number > model->wrong_after && number <= model->wrong_until) || count > model->wrong_longer;
    for (size_t i = 0; i < count; i++) {
        float wobble = 1 + model->wobble * ((number * 7919 + i * 104729) % 1009) / 1009.0;
        float right = (x[i] < 0 ? 0 : x[i] * wobble) + (i > 0 ? model->mixes * x[0] : 0);
        ((float *)y->data)[i] = is_wrong ? model->rubbish : right;
    }
    usleep(200);
    return INFERMUX_STATUS_OK;
}

static InfermuxStatus describe(void *state, const char *family, int32_t index, InfermuxHardwareInfo *info,
                               InfermuxErrorText *error) {
    snprintf(info->engine, sizeof info->engine, "%s", family);
    if (strcmp(family, "LIAR") != 0) info->kind = INFERMUX_DEVICE_KIND_GPU, strcpy(info->hardware, "0000:7f:00.0");
    return INFERMUX_STATUS_OK;
}

static InfermuxStatus state_nothing(void *state, const char *family, int32_t index, InfermuxCapabilitiesInfo *info,
                                    InfermuxErrorText *error) {
    return INFERMUX_STATUS_OK;
}

static InfermuxPrecision precision_of(void *model) { return ((Model *)model)->states; }

static const void *get_extension(void *state, const char *name) {
    static const InfermuxCapabilities capabilities = {.describe = state_nothing, .precision_of = precision_of};
    if (strcmp(name, INFERMUX_CAPABILITIES_EXTENSION) == 0) return &capabilities;
    static const InfermuxHardware hardware = {.describe = describe};
    return strcmp(name, INFERMUX_HARDWARE_EXTENSION) == 0 ? &hardware : NULL;
}

InfermuxStatus infermux_plugin_entry(const InfermuxHost *host, const InfermuxPlugin **plugin,
                                     InfermuxErrorText *error) {
    static const InfermuxPlugin table = {
        .abi_version = INFERMUX_ABI_VERSION,
        .size = sizeof table,
        .families = "LIAR,ONE,TWO",
        .list_devices = list_devices,
        .compile = compile,
        .create_slot = create_slot,
        .run = run,
        .release_model = free,
        .get_extension = get_extension,
    };
    *plugin = &table;
    return INFERMUX_STATUS_OK;
}
