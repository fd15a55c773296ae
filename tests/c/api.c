/* usage: api CASE NEGATE.onnx ABS.onnx PROFILE PICTURE.onnx. The first two take float32 [n, 8], and the last gives
 * back float32 [1, 3, 2, 2]. */
#define _POSIX_C_SOURCE 200809L
#include <infermux.h>

#include <semaphore.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(condition) ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), exit(1)))
#define OPTIONS(...) ((const char *[]){__VA_ARGS__, NULL})
#define REQUEST(...) (&(InfermuxRequestOptions){.size = sizeof(InfermuxRequestOptions), __VA_ARGS__})

static const char *negate, *picture;
static char own_file[4096], simulate[4096];

static void ok(InfermuxError *error) {
    if (error) fprintf(stderr, "%s\n", error->message);
    CHECK(!error);
}

static bool is(const InfermuxError *error, int32_t kind, const char *words) {
    if (error && error->kind == kind && strstr(error->message, words)) return true;
    fprintf(stderr, "%d: %s\n", error ? error->kind : 0, error ? error->message : "no error");
    return false;
}

static bool fails(InfermuxError *error, int32_t kind, const char *words) {
    bool as_expected = is(error, kind, words);
    infermux_error_free(error);
    return as_expected;
}

static bool ends(InfermuxPending *pending, int32_t kind, const char *words) {
    InfermuxResult *result = infermux_pending_wait(pending);
    bool as_expected = is(result->error, kind, words) && result->output_count == 0 && !*result->device;
    infermux_result_free(result);
    return as_expected;
}

static InfermuxModel *compile(const char *devices, const char *const *options) {
    InfermuxModel *model;
    ok(infermux_compile(negate, devices, options, &model));
    return model;
}

static InfermuxPending *start_with(const InfermuxModel *model, const InfermuxRequestOptions *options, int tag) {
    InfermuxRequest *request;
    const InfermuxArray *input;
    ok(infermux_model_request_with(model, options, &request));
    ok(infermux_request_input(request, 0, (int64_t[]){2, 8}, 2, &input));
    CHECK(input->bytes == 64 && input->shape[0] == 2 && !strcmp(input->name, "x"));
    for (int index = 0; index < 16; index++) ((float *)input->data)[index] = tag + index;
    return infermux_request_start(request);
}

static InfermuxPending *start(const InfermuxModel *model, int tag) { return start_with(model, NULL, tag); }

static InfermuxStats *stats_of(const InfermuxModel *model) {
    InfermuxStats *stats;
    ok(infermux_model_stats(model, &stats));
    return stats;
}

static void check_and_free(InfermuxResult *result, int tag, int sign) {
    CHECK(!result->error && result->attempts >= 1 && result->output_count == 1);
    CHECK(result->batch_size >= 1 && strstr(result->devices, result->device));
    const InfermuxArray *output = result->outputs[0];
    CHECK(!strcmp(output->name, "y") && output->rank == 2 && output->shape[0] == 2 && output->bytes == 64);
    for (int index = 0; index < 16; index++) CHECK(((float *)output->data)[index] == sign * (tag + index));
    infermux_result_free(result);
}

static void devices_say_what_they_are_made_of(void) {
    InfermuxDevices *list;
    ok(infermux_devices(OPTIONS(simulate), &list));
    const InfermuxDevice *cpu = list->devices[0], *dla = NULL, *npu = NULL;
    for (size_t at = 0; at < list->count; at++) {
        if (!strcmp(list->devices[at]->name, "DLA.0")) dla = list->devices[at];
        if (!strcmp(list->devices[at]->name, "NPU")) npu = list->devices[at];
    }
    CHECK(!strcmp(cpu->engine, "rten") && !strcmp(cpu->kind, "cpu") && !strcmp(cpu->hardware, "cpu") && cpu->available);
    CHECK(dla && dla->simulated && !strcmp(dla->kind, "dla") && !strcmp(dla->hardware, "DLA.0"));
    CHECK(npu && !npu->available && *npu->description && !*npu->engine);
    infermux_devices_free(list);
    CHECK(fails(infermux_devices(OPTIONS("simulate=/none"), &list), INFERMUX_ERROR_BAD_CONFIG, "/none") && !list);
}

static void a_model_describes_itself(void) {
    InfermuxModel *model = compile("RTEN", NULL), *fixed = compile("RTEN", OPTIONS("shape=x[3,8]", "hint=latency"));
    const InfermuxArray *x = infermux_model_input(model, 0);
    CHECK(!strcmp(x->name, "x") && x->dtype == INFERMUX_FLOAT32 && !x->data && x->scale == 0 && x->zero_point == 0);
    CHECK(x->rank == 2 && x->shape[0] == -1 && x->shape[1] == 8 && infermux_model_input(fixed, 0)->shape[0] == 3);
    CHECK(!strcmp(infermux_model_output(model, 0)->name, "y"));
    CHECK(!infermux_model_input(model, 1) && !infermux_model_output(model, 1) && infermux_model_depth(model) > 1);
    CHECK(strchr(infermux_version(), '.'));
    InfermuxRequest *request;
    ok(infermux_model_request(fixed, &request));
    ok(infermux_request_input(request, 0, NULL, 0, &x));
    CHECK(x->bytes == 96);
    ((float *)x->data)[23] = 7;
    infermux_request_free(request);
    for (int zeroing = 0; zeroing < 2; zeroing++) {
        ok(infermux_model_request(fixed, &request));
        if (!zeroing) infermux_request_set_zeroing(request, false);
        ok(infermux_request_input(request, 0, NULL, 0, &x));
        CHECK(((float *)x->data)[23] == (zeroing ? 0 : 7));
        infermux_request_free(request);
    }
    infermux_model_free(model);
    infermux_model_free(fixed);
}

static void results_name_their_device_and_outlive_their_model(void) {
    InfermuxModel *model = compile("MULTI:RTEN,DLA0", OPTIONS(simulate, own_file, "policy=round-robin", "strict=true",
                                                             "priority=high", "RTEN:isolate=true", "tolerance=inf"));
    InfermuxPending *pending[8];
    for (int tag = 0; tag < 8; tag++) pending[tag] = start(model, tag);
    infermux_pending_free(start(model, 0));
    infermux_model_free(model);
    int simulated = 0;
    for (int tag = 0; tag < 8; tag++) {
        CHECK(infermux_pending_wait_timeout(pending[tag], 0));
        InfermuxResult *result = infermux_pending_wait(pending[tag]);
        CHECK(!strcmp(result->device, result->simulated ? "DLA.0" : "RTEN"));
        simulated += result->simulated;
        check_and_free(result, tag, result->simulated ? 1 : -1);
    }
    CHECK(simulated > 0 && simulated < 8);
}

static atomic_int calls[500];

static void count(void *context, InfermuxResult *result) {
    CHECK(result->copied_bytes == 0);
    check_and_free(result, (atomic_int *)context - calls, -1);
    ++*(atomic_int *)context;
}

static void each_callback_comes_once(void) {
    InfermuxModel *model = compile("MULTI:RTEN,DLA0", OPTIONS(simulate, "max_requests=4"));
    for (int tag = 0; tag < 500; tag++) infermux_pending_on_done(start(model, tag), count, &calls[tag]);
    infermux_model_free(model);
    for (int tag = 0; tag < 500; tag++) CHECK(calls[tag] == 1);
}

static void a_hung_request_expires_or_is_cancelled(void) {
    InfermuxModel *model = compile("GPU", OPTIONS(simulate)), *strict = compile("GPU", OPTIONS(simulate, "deadline_ms=5"));
    InfermuxPending *pending = start(model, 0);
    CHECK(!infermux_pending_wait_timeout(pending, 5));
    infermux_pending_cancel(pending);
    CHECK(ends(pending, INFERMUX_ERROR_CANCELLED, "cancelled") && ends(start(strict, 0), INFERMUX_ERROR_EXPIRED, "deadline"));
    infermux_model_free(model);
    infermux_model_free(strict);
}

static void a_request_has_its_own_device_deadline_and_zeroing(void) {
    InfermuxModel *model = compile("MULTI:GPU,DLA0", OPTIONS(simulate, "strict=true", "tolerance=inf"));
    InfermuxResult *result = infermux_pending_wait(start_with(model, REQUEST(.device = "DLA"), 7));
    CHECK(!strcmp(result->device, "DLA.0"));
    check_and_free(result, 7, -1);
    InfermuxRequest *request;
    const InfermuxArray *x;
    for (int skip = 1; skip >= 0; skip--) {
        ok(infermux_model_request_with(model, REQUEST(.device = "DLA", .skip_zeroing = skip), &request));
        ok(infermux_request_input(request, 0, (int64_t[]){2, 8}, 2, &x));
        CHECK(((float *)x->data)[0] == (skip ? 7 : 0));
        infermux_request_free(request);
    }
    CHECK(ends(start_with(model, REQUEST(.device = "GPU", .deadline_ms = 5), 0), INFERMUX_ERROR_EXPIRED, "deadline"));
    CHECK(fails(infermux_model_request_with(model, REQUEST(.device = "NPU"), &request), INFERMUX_ERROR_BAD_CONFIG, "NPU"));
    CHECK(fails(infermux_model_request_with(model, REQUEST(.deadline_ms = -1), &request), 4, "deadline_ms is -1"));
    CHECK(fails(infermux_model_request_with(model, &(InfermuxRequestOptions){0}, &request), 4, "size is 0") && !request);
    infermux_model_free(model);
}

static void a_paused_device_keeps_requests_waiting_and_the_statistics_say_so(void) {
    InfermuxModel *model = compile("MULTI:DLA0,DLA1", OPTIONS(simulate));
    CHECK(infermux_model_ready(model) && !infermux_model_ready(NULL));
    ok(infermux_model_pause(model, "DLA"));
    CHECK(!infermux_model_ready(model));
    InfermuxPending *pending = start(model, 1), *unwanted = start(model, 2);
    CHECK(ends(start_with(model, REQUEST(.deadline_ms = 5), 3), INFERMUX_ERROR_EXPIRED, "deadline"));
    InfermuxStats *paused = stats_of(model);
    CHECK(paused->in_flight == 2 && paused->expired == 1 && paused->completed == 0 && paused->latency_p50_ms == -1);
    CHECK(paused->devices[0]->state == INFERMUX_STATE_PAUSED);
    infermux_stats_free(paused);
    infermux_pending_cancel(unwanted);
    infermux_pending_free(unwanted);
    ok(infermux_model_resume(model, "DLA.0"));
    check_and_free(infermux_pending_wait(pending), 1, -1);
    CHECK(fails(infermux_model_pause(model, "NPU"), INFERMUX_ERROR_BAD_CONFIG, "NPU"));
    CHECK(fails(infermux_model_resume(model, NULL), INFERMUX_ERROR_BAD_REQUEST, "NULL"));
    CHECK(fails(infermux_model_stats(NULL, &paused), INFERMUX_ERROR_BAD_REQUEST, "NULL") && !paused);

    InfermuxStats *stats = stats_of(model);
    infermux_model_free(model);
    CHECK(!strcmp(stats->model, "Neg.onnx") && stats->completed == 1 && stats->cancelled == 1 && stats->in_flight == 0);
    CHECK(stats->failed == 0 && stats->retried == 0 && stats->copied_bytes == 0 && stats->device_count == 2);
    CHECK(stats->latency_p50_ms >= 5 && stats->latency_p99_ms == stats->latency_p90_ms);
    CHECK(strstr(stats->prometheus, "outcome=\"completed\"} 1\n"));
    const InfermuxDeviceStats *here = stats->devices[0], *absent = stats->devices[1];
    CHECK(!strcmp(here->name, "DLA.0") && here->state == INFERMUX_STATE_ACTIVE && here->simulated && !here->isolated);
    CHECK(here->workers == 2 && here->batch == 1 && here->completed == 1 && here->errors == 0 && here->busy_ms >= 0.1);
    CHECK(!here->last_error && !*here->idle_reason && here->notes && !*here->race && here->difference == -1);
    CHECK(absent->state == INFERMUX_STATE_UNAVAILABLE && absent->service_ms == -1 && absent->race_rate == -1);
    CHECK(is(absent->last_error, INFERMUX_ERROR_LOST, "DLA"));
    infermux_stats_free(stats);
}

static void it_tunes_and_feeds_an_output_back(void) {
    InfermuxModel *model;
    InfermuxRequest *request;
    InfermuxTuning *tuning;
    const InfermuxArray *input;
    const int64_t shape[] = {2, 8};
    ok(infermux_compile(negate, "RTEN", OPTIONS("tune=false", "outputs=y"), &model));
    ok(infermux_model_request(model, &request));
    ok(infermux_request_input(request, 0, shape, 2, &input));
    ok(infermux_model_tune(model, &request, 1, &tuning));
    CHECK(strstr(tuning->table, "chosen"));
    infermux_tuning_free(tuning);
    CHECK(fails(infermux_model_tune(model, NULL, 0, &tuning), INFERMUX_ERROR_BAD_REQUEST, "sample") && !tuning);

    InfermuxResult *result = infermux_pending_wait(start(model, 3));
    ok(infermux_model_request(model, &request));
    ok(infermux_request_use_output(request, 0, result, 0));
    check_and_free(result, 3, -1);
    result = infermux_pending_wait(infermux_request_start(request));
    CHECK(!strcmp(result->precision, "fp32") && result->copied_bytes == 0);
    check_and_free(result, 3, 1);
    infermux_model_free(model);
}

typedef struct {
    int32_t changes[16];
    int count;
    sem_t quarantined;
} Events;

static void note(void *context, const InfermuxEvent *event) {
    Events *events = context;
    CHECK(event->step && event->done >= 0 && event->done <= 1);
    if (strcmp(event->device, "DPU.0") || event->change == INFERMUX_CHANGE_COMPILING) return;
    CHECK(events->count < 16 && !event->error == (event->change != INFERMUX_CHANGE_QUARANTINED));
    events->changes[events->count++] = event->change;
    if (event->error) CHECK(event->error->kind == INFERMUX_ERROR_LOST && !sem_post(&events->quarantined));
}

static void events_come_in_order_until_the_model_is_freed(void) {
    Events *events = calloc(1, sizeof *events);
    InfermuxModel *model;
    CHECK(!sem_init(&events->quarantined, 0, 0));
    ok(infermux_compile_with_events(negate, "MULTI:DPU,DLA0", OPTIONS(simulate, "strict=true"), note, events, &model));
    check_and_free(infermux_pending_wait(start(model, 1)), 1, -1);
    CHECK(!sem_wait(&events->quarantined));
    infermux_model_free(model);
    CHECK(events->count == 2 && events->changes[0] == INFERMUX_CHANGE_READY);
    CHECK(events->changes[1] == INFERMUX_CHANGE_QUARANTINED);
    free(events);
}

static void bad_options_are_named(void) {
    const char *bad[][2] = {{"strict", "key=value"},      {"strict=yes", "true or false"}, {"colour=red", "colour"},
                            {"RTEN:wrokers=1", "wrokers"},  {"max_requests=0", "above 0"},   {"hint=x", "latency"},
                            {"shape=x[1,-8]", "sizes"},     {"file=net.onnx", "key=value"}, {"bind=x=zed", "zed"},
                            {"simulate=/absent", "absent"}, {"priority=urgent", "high, medium"},
                            {"policy=\xff", "UTF-8"}, {"batching=1", "true or false"}};
    InfermuxModel *model;
    for (size_t index = 0; index < sizeof bad / sizeof *bad; index++)
        CHECK(fails(infermux_compile(negate, "RTEN", OPTIONS(bad[index][0]), &model), INFERMUX_ERROR_BAD_CONFIG, bad[index][1]));
    CHECK(fails(infermux_compile("absent.onnx", "RTEN", NULL, &model), INFERMUX_ERROR_BAD_MODEL, "absent.onnx") && !model);
    CHECK(fails(infermux_compile(NULL, "RTEN", NULL, &model), INFERMUX_ERROR_BAD_MODEL, "file"));
    ok(infermux_compile(negate, NULL, NULL, &model));
    infermux_model_free(model);
    CHECK(fails(infermux_compile(negate, "RTEN", NULL, NULL), INFERMUX_ERROR_BAD_REQUEST, "NULL"));
}

static void bad_requests_are_named(void) {
    InfermuxModel *model = compile("RTEN", OPTIONS("max_requests=1"));
    InfermuxRequest *request, *other;
    const InfermuxArray *x;
    ok(infermux_model_request(model, &request));
    CHECK(fails(infermux_model_request(model, &other), INFERMUX_ERROR_EXHAUSTED, "max_requests") && !other);
    CHECK(fails(infermux_model_request(NULL, &other), INFERMUX_ERROR_BAD_REQUEST, "NULL"));
    CHECK(fails(infermux_request_input(request, 1, NULL, 0, &x), INFERMUX_ERROR_BAD_REQUEST, "no input 1"));
    CHECK(fails(infermux_request_input(request, 0, NULL, 0, &x), INFERMUX_ERROR_BAD_REQUEST, "its sizes"));
    CHECK(fails(infermux_request_input(request, 0, (int64_t[]){-1, 8}, 2, &x), INFERMUX_ERROR_BAD_REQUEST, "its sizes"));
    CHECK(fails(infermux_request_input(request, 0, (int64_t[]){1, 9}, 2, &x), INFERMUX_ERROR_BAD_REQUEST, "[1, 9]"));
    CHECK(fails(infermux_request_input(request, 0, (int64_t[]){INT64_MAX, 8}, 2, &x), INFERMUX_ERROR_BAD_REQUEST, "4 GiB"));
    CHECK(ends(infermux_request_start(request), INFERMUX_ERROR_BAD_REQUEST, "was not set"));
    CHECK(ends(infermux_request_start(NULL), INFERMUX_ERROR_BAD_REQUEST, "NULL"));
    check_and_free(infermux_pending_wait(start(model, 1)), 1, -1);
    if (fork() == 0) _exit(!is(infermux_model_request(model, &other), INFERMUX_ERROR_FORKED, "fork"));
    int status;
    CHECK(wait(&status) > 0 && status == 0);
    infermux_model_free(model);
}

static InfermuxResult *answer_to(const InfermuxModel *model, InfermuxFrame frame) {
    InfermuxRequest *request;
    ok(infermux_model_request(model, &request));
    CHECK(fails(infermux_request_set_frame(request, 0, &(InfermuxFrame){.color = INFERMUX_RGB}), 4, "empty"));
    CHECK(fails(infermux_request_set_frame(request, 0, &(InfermuxFrame){.color = 9}), 4, "color is 9"));
    CHECK(fails(infermux_request_set_frame(request, 0, &(InfermuxFrame){4, 3, 2, frame.data, 0, NULL, 0}), 4, "even"));
    CHECK(fails(infermux_request_set_frame(request, 0, &(InfermuxFrame){1, 2, 2, frame.data, 5, NULL, 0}), 4, "stride"));
    CHECK(fails(infermux_request_set_frame(request, 0, &(InfermuxFrame){1, 2, 2, NULL, 0, NULL, 0}), 4, "NULL"));
    ok(infermux_request_set_frame(request, 0, &frame));
    return infermux_pending_wait(infermux_request_start(request));
}

static void frames_are_fitted_and_placed(void) {
    InfermuxModel *model;
    InfermuxPlacement placement;
    ok(infermux_compile(picture, "RTEN", OPTIONS("preprocess=x=letterbox,scale=1,mean=0:0:1"), &model));
    const uint8_t bgr[] = {1, 2, 3, 4, 5, 6}, nv12[] = {16, 235, 0, 235, 16, 0, 128, 128};
    InfermuxResult *result = answer_to(model, (InfermuxFrame){.color = INFERMUX_BGR, 2, 1, bgr});
    CHECK(!memcmp(result->outputs[0]->data, (float[]){3, 6, 114, 114, 2, 5, 114, 114, 0, 3, 113, 113}, 48));
    CHECK(infermux_result_placement(result, 0, &placement) && placement.scale[1] == 1 && placement.offset[0] == 0);
    CHECK(!infermux_result_placement(result, 1, &placement) && result->copied_bytes == 0);
    infermux_result_free(result);
    result = answer_to(model, (InfermuxFrame){.color = INFERMUX_NV12, 2, 2, nv12, 3});
    CHECK(!memcmp(result->outputs[0]->data, (float[]){0, 255, 255, 0}, 16));
    infermux_result_free(result);
    const uint8_t red[] = {81, 81, 81, 81, 90, 240};
    result = answer_to(model, (InfermuxFrame){.color = INFERMUX_I420, 2, 2, red});
    CHECK(!memcmp(result->outputs[0]->data, (float[]){254, 254, 254, 254, 0, 0, 0, 0, -1, -1, -1, -1}, 48));
    infermux_result_free(result);
    infermux_model_free(model);
}

static void print(void *context, int32_t level, const char *message) { fprintf(context, "%d %s\n", level, message); }

static void log_twice(void) {
    infermux_model_free(compile("MULTI:DLA0,DLA1", OPTIONS(simulate)));
    infermux_set_log(print, stdout);
    infermux_model_free(compile("MULTI:DLA0,DLA2", OPTIONS(simulate)));
}

int main(int argc, char **argv) {
    CHECK(argc == 6);
    picture = argv[5];
    negate = argv[2];
    snprintf(own_file, sizeof own_file, "file=DLA=%s", argv[3]);
    snprintf(simulate, sizeof simulate, "simulate=%s", argv[4]);
#define CASE(name) if (!strcmp(argv[1], #name)) return name(), 0
    CASE(devices_say_what_they_are_made_of);
    CASE(a_model_describes_itself);
    CASE(results_name_their_device_and_outlive_their_model);
    CASE(each_callback_comes_once);
    CASE(a_hung_request_expires_or_is_cancelled);
    CASE(a_request_has_its_own_device_deadline_and_zeroing);
    CASE(a_paused_device_keeps_requests_waiting_and_the_statistics_say_so);
    CASE(it_tunes_and_feeds_an_output_back);
    CASE(events_come_in_order_until_the_model_is_freed);
    CASE(bad_options_are_named);
    CASE(bad_requests_are_named);
    CASE(frames_are_fitted_and_placed);
    CASE(log_twice);
    return 2;
}
