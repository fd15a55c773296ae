/* A Vulkan layer that hides every GPU but one. The WebGPU provider takes the first that it likes, and the loader's own
 * filters go by vendor and product, so they cannot tell two cards of one model apart.
 *
 * The structs are the leading fields of Vulkan's, so that building needs none of its headers. */

#include <stddef.h>
#include <stdint.h>
#include <string.h>

typedef void (*Function)(void);
typedef Function (*Lookup)(void *owner, const char *name);

typedef struct Link {
    struct Link *next;
    Lookup of_instance, of_device;
} Link;

/* Any struct of a chain. Only the loader's own have the last two fields. */
typedef struct Chained {
    int32_t type;
    struct Chained *next;
    int32_t function;
    Link *link;
} Chained;

enum { SUCCESS = 0, INCOMPLETE = 5, MAX_GPUS = 256 };
enum { LOADER_INSTANCE_INFO = 47, LOADER_DEVICE_INFO = 48, PROPERTIES_2 = 1000059001, ID_PROPERTIES = 1000071004 };

/* The GPU to show: its own UUID and its driver's, and how many others with both come before it. */
static uint8_t wanted_uuids[32];
static uint32_t wanted_twin;
static Lookup next_of_instance, next_of_device;
static int32_t (*next_list_gpus)(void *instance, uint32_t *count, void **gpus);
static void (*next_get_properties)(void *gpu, void *properties);

void infermux_show_only(const uint8_t uuids[32], uint32_t twin) {
    memcpy(wanted_uuids, uuids, sizeof wanted_uuids);
    wanted_twin = twin;
}

/* The layer below this one. It then finds the one below itself in the same place. */
static Link *take_link(Chained *info, int32_t type) {
    while (info->type != type || info->function != 0) info = info->next;
    Link *link = info->link;
    info->link = link->next;
    return link;
}

static int32_t create_instance(Chained *info, const void *allocator, void **instance) {
    next_of_instance = take_link(info, LOADER_INSTANCE_INFO)->of_instance;
    Function create = next_of_instance(NULL, "vkCreateInstance");
    int32_t result = ((int32_t(*)(Chained *, const void *, void **))create)(info, allocator, instance);
    if (result != SUCCESS) return result;
    /* Asked later, a loader may answer with this layer's own functions. */
    next_list_gpus = (void *)next_of_instance(*instance, "vkEnumeratePhysicalDevices");
    next_get_properties = (void *)next_of_instance(*instance, "vkGetPhysicalDeviceProperties2");
    return SUCCESS;
}

static int32_t create_device(void *gpu, Chained *info, const void *allocator, void **device) {
    Link *link = take_link(info, LOADER_DEVICE_INFO);
    next_of_device = link->of_device;
    return ((int32_t(*)(void *, Chained *, const void *, void **))link->of_instance(NULL, "vkCreateDevice"))(
        gpu, info, allocator, device);
}

static int has_wanted_uuids(void *gpu) {
    struct { int32_t type; void *next; uint8_t uuids[32], rest[16]; } ids = {.type = ID_PROPERTIES};
    struct { int32_t type; void *next; uint64_t rest[128]; } properties = {.type = PROPERTIES_2, .next = &ids};
    next_get_properties(gpu, &properties);
    return memcmp(ids.uuids, wanted_uuids, sizeof wanted_uuids) == 0;
}

static int32_t list_gpus(void *instance, uint32_t *count, void **shown) {
    void *gpus[MAX_GPUS], *found = NULL;
    uint32_t total = MAX_GPUS, twin = 0;
    int32_t result = next_list_gpus(instance, &total, gpus);
    if (result < 0) return result;
    for (uint32_t at = 0; at < total; at++)
        if (has_wanted_uuids(gpus[at]) && twin++ == wanted_twin) found = gpus[at];
    if (found && shown && *count == 0) return INCOMPLETE;
    if (found && shown) *shown = found;
    *count = found != NULL;
    return SUCCESS;
}

Function infermux_device_function(void *device, const char *name) {
    return strcmp(name, "vkGetDeviceProcAddr") ? next_of_device(device, name) : (Function)infermux_device_function;
}

Function infermux_instance_function(void *instance, const char *name) {
    if (!strcmp(name, "vkGetInstanceProcAddr")) return (Function)infermux_instance_function;
    if (!strcmp(name, "vkGetDeviceProcAddr")) return (Function)infermux_device_function;
    if (!strcmp(name, "vkCreateInstance")) return (Function)create_instance;
    if (!strcmp(name, "vkCreateDevice")) return (Function)create_device;
    if (!strcmp(name, "vkEnumeratePhysicalDevices")) return (Function)list_gpus;
    return next_of_instance ? next_of_instance(instance, name) : NULL;
}
