/* The device JPEG encodes frames with libjpeg-turbo: uint8 [height, width, 3] in, and a file's bytes out.
 *
 * It is no neural network, so it reads no model, and its output's size depends on the data.
 *
 *     cc -std=c99 -O2 -shared -fPIC -I core/abi/include jpeg.c -ljpeg -o libinfermux_plugin_jpeg.so
 */

#define _GNU_SOURCE
#include <sched.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <infermux_plugin.h>
#include <jerror.h>
#include <jpeglib.h>

#define FAIL(status, ...) (snprintf(error->message, sizeof error->message, __VA_ARGS__), INFERMUX_STATUS_##status)

typedef struct {
    int quality;
} Model;

typedef struct {
    struct jpeg_compress_struct encoder;
    struct jpeg_error_mgr errors;
    struct jpeg_destination_mgr destination;
    jmp_buf on_error;
    int quality;
    /* The file that is being written. The next one starts with as much room as this one came to need. */
    JOCTET *file;
    size_t room;
} Slot;

static const InfermuxTensorInfo FRAME = {
    .name = "frame",
    .element_type = INFERMUX_ELEMENT_TYPE_UINT8,
    .rank = 3,
    .dims = {INFERMUX_DYNAMIC, INFERMUX_DYNAMIC, 3},
    .dim_names = {"height", "width"},
    .flags = INFERMUX_TENSOR_CHANNELS_LAST,
};

static const InfermuxTensorInfo JPEG = {
    .name = "jpeg",
    .element_type = INFERMUX_ELEMENT_TYPE_UINT8,
    .rank = 1,
    .dims = {INFERMUX_DYNAMIC},
    .dim_names = {"bytes"},
};

static InfermuxStatus list_devices(void *state, const char *family, const InfermuxDeviceSink *sink,
                                   InfermuxErrorText *error) {
    (void)state, (void)family, (void)error;
    const InfermuxDeviceInfo device = {
        .index = INFERMUX_NO_INDEX,
        .description = "encodes RGB frames with libjpeg-turbo",
        .memory_domain = "frames",
        .settings = "quality",
    };
    sink->add(sink->context, &device);
    return INFERMUX_STATUS_OK;
}

static InfermuxStatus compile(void *state, const InfermuxCompileArgs *args, InfermuxModelInfo *info,
                              InfermuxErrorText *error) {
    (void)state;
    long quality = 90;
    /* The host passes only keys that the device has listed, and this one has listed one. */
    if (args->setting_count > 0) {
        char *end;
        quality = strtol(args->settings[0].value, &end, 10);
        if (*end || quality < 1 || quality > 100)
            return FAIL(BAD_SETTING, "quality=%s is wrong: it takes 1 to 100", args->settings[0].value);
    }
    Model *model = malloc(sizeof *model);
    if (!model) return FAIL(TRANSIENT, "there is no memory for a model");
    model->quality = (int)quality;

    cpu_set_t cores;
    *info = (InfermuxModelInfo){.model = model, .inputs = &FRAME, .input_count = 1, .outputs = &JPEG, .output_count = 1};
    info->workers = sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
    return INFERMUX_STATUS_OK;
}

/* Left to itself, libjpeg ends the process. */
static void jump_back(j_common_ptr encoder) { longjmp(((Slot *)encoder->client_data)->on_error, 1); }

static void make_room(j_compress_ptr encoder, size_t used, size_t room) {
    Slot *slot = encoder->client_data;
    JOCTET *file = realloc(slot->file, room);
    if (!file) ERREXIT1(encoder, JERR_OUT_OF_MEMORY, 0);
    slot->file = file;
    slot->room = room;
    slot->destination.next_output_byte = file + used;
    slot->destination.free_in_buffer = room - used;
}

static void start_file(j_compress_ptr encoder) { make_room(encoder, 0, ((Slot *)encoder->client_data)->room); }

static boolean grow_file(j_compress_ptr encoder) {
    size_t used = ((Slot *)encoder->client_data)->room;
    make_room(encoder, used, 2 * used);
    return TRUE;
}

static void end_file(j_compress_ptr encoder) { (void)encoder; }

static void release_slot(void *handle) {
    Slot *slot = handle;
    jpeg_destroy_compress(&slot->encoder);
    free(slot);
}

static InfermuxStatus create_slot(void *model, void **handle, InfermuxErrorText *error) {
    Slot *volatile slot = calloc(1, sizeof *slot);
    if (!slot) return FAIL(TRANSIENT, "there is no memory for a slot");
    slot->quality = ((const Model *)model)->quality;
    slot->room = 4096;
    slot->destination.init_destination = start_file;
    slot->destination.empty_output_buffer = grow_file;
    slot->destination.term_destination = end_file;
    slot->encoder.client_data = slot;
    slot->encoder.err = jpeg_std_error(&slot->errors);
    slot->errors.error_exit = jump_back;
    if (setjmp(slot->on_error)) {
        slot->errors.format_message((j_common_ptr)&slot->encoder, error->message);
        release_slot(slot);
        return INFERMUX_STATUS_TRANSIENT;
    }
    jpeg_create_compress(&slot->encoder);
    slot->encoder.dest = &slot->destination;
    *handle = slot;
    return INFERMUX_STATUS_OK;
}

static void encode(Slot *slot, const InfermuxTensor *frame) {
    j_compress_ptr encoder = &slot->encoder;
    encoder->image_height = (JDIMENSION)frame->dims[0];
    encoder->image_width = (JDIMENSION)frame->dims[1];
    encoder->input_components = 3;
    encoder->in_color_space = JCS_RGB;
    jpeg_set_defaults(encoder);
    jpeg_set_quality(encoder, slot->quality, TRUE);
    jpeg_start_compress(encoder, TRUE);
    while (encoder->next_scanline < encoder->image_height) {
        JSAMPROW row = (JSAMPROW)frame->data + encoder->next_scanline * frame->strides[0];
        jpeg_write_scanlines(encoder, &row, 1);
    }
    jpeg_finish_compress(encoder);
}

static InfermuxStatus run(void *handle, InfermuxRunArgs *args, InfermuxErrorText *error) {
    Slot *slot = handle;
    const long long height = args->inputs[0].dims[0], width = args->inputs[0].dims[1];
    if (height < 1 || width < 1 || height > JPEG_MAX_DIMENSION || width > JPEG_MAX_DIMENSION)
        return FAIL(BAD_REQUEST, "the frame is %lld by %lld, but each side of a JPEG has 1 to %ld pixels", width, height,
                    JPEG_MAX_DIMENSION);
    if (setjmp(slot->on_error)) {
        slot->errors.format_message((j_common_ptr)&slot->encoder, error->message);
        jpeg_abort_compress(&slot->encoder);
        free(slot->file);
        slot->file = NULL;
        return INFERMUX_STATUS_TRANSIENT;
    }
    encode(slot, &args->inputs[0]);

    /* Nobody knew the size in advance, so the answer is in memory of ours, which the host frees when it is done. */
    InfermuxTensor *jpeg = &args->outputs[0];
    jpeg->data = jpeg->owner = slot->file;
    jpeg->release = free;
    jpeg->bytes = slot->room - slot->destination.free_in_buffer;
    jpeg->rank = 1;
    jpeg->dims[0] = (int64_t)jpeg->bytes;
    slot->file = NULL;
    return INFERMUX_STATUS_OK;
}

/* libjpeg could read any memory. The device has a domain all the same, as an encoder in hardware would, to show lending:
 * the application draws straight into these blobs, and a frame that lies elsewhere is copied into one. */
static InfermuxStatus allocate(void *state, const char *domain, const InfermuxBlobUsage *usage, InfermuxBlob *blob,
                               InfermuxErrorText *error) {
    (void)state, (void)domain, (void)usage;
    if (posix_memalign(&blob->data, INFERMUX_BLOB_ALIGNMENT, blob->bytes))
        return FAIL(TRANSIENT, "there is no memory for %llu bytes", (unsigned long long)blob->bytes);
    return INFERMUX_STATUS_OK;
}

static void release_blob(void *state, const InfermuxBlob *blob) {
    (void)state;
    free(blob->data);
}

static InfermuxStatus describe(void *state, const char *family, int32_t index, InfermuxHardwareInfo *info,
                               InfermuxErrorText *error) {
    (void)state, (void)family, (void)index, (void)error;
    *info = (InfermuxHardwareInfo){.kind = INFERMUX_DEVICE_KIND_CPU, .engine = "libjpeg-turbo", .hardware = "cpu"};
    return INFERMUX_STATUS_OK;
}

static const void *get_extension(void *state, const char *name) {
    (void)state;
    static const InfermuxMemory memory = {.allocate = allocate, .release = release_blob};
    static const InfermuxHardware hardware = {.describe = describe};
    if (strcmp(name, INFERMUX_HARDWARE_EXTENSION) == 0) return &hardware;
    return strcmp(name, INFERMUX_MEMORY_EXTENSION) == 0 ? &memory : NULL;
}

InfermuxStatus infermux_plugin_entry(const InfermuxHost *host, const InfermuxPlugin **plugin, InfermuxErrorText *error) {
    (void)host, (void)error;
    static const InfermuxPlugin table = {
        .abi_version = INFERMUX_ABI_VERSION,
        .size = sizeof table,
        .families = "JPEG",
        .list_devices = list_devices,
        .compile = compile,
        .create_slot = create_slot,
        .run = run,
        .release_slot = release_slot,
        .release_model = free,
        .get_extension = get_extension,
    };
    *plugin = &table;
    return INFERMUX_STATUS_OK;
}
