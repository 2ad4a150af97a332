// What a C programmer may get wrong. Each is an error, and what was refused can still be done.
#include "fixture.h"

static bellpull_buffer *buffer;
static bellpull_request *request;

static void bad_bytes_and_text_are_named(void) {
    bellpull_context *other = context;
    bellpull_endpoint *endpoint = near;
    bellpull_buffer *made;
    bellpull_exposed *exposed;
    INVALID("`data` is NULL", bellpull_send(worker, near, 1, NULL, 1));
    INVALID("`data` cannot have", bellpull_send(worker, near, 1, "x", (size_t)-1));
    INVALID("`header` is NULL", bellpull_send_active(worker, near, 1, NULL, 1, "x", 1));
    INVALID("256", bellpull_send_active(worker, near, 1, bytes(buffer), 257, "x", 1));
    INVALID("`address` is not UTF-8", bellpull_connect(worker, "\xff:1", &endpoint));
    ASSERT(endpoint == NULL);
    GIVES(BELLPULL_INVALID_INPUT, bellpull_connect(worker, "127.0.0.1", &endpoint));
    INVALID("`settings` is NULL", bellpull_context_new(NULL, 1, 0, &other));
    INVALID("`value` is NULL", bellpull_context_new(&(bellpull_setting){"mtu", NULL}, 1, 0, &other));
    INVALID("too many", bellpull_context_new(&(bellpull_setting){0}, (size_t)-1, 0, &other));
    ASSERT(other == NULL);
    INVALID("513", bellpull_buffer_split(buffer, 513, &made));
    INVALID("not GPU memory", bellpull_buffer_after(buffer, NULL));
    for (size_t len = SIZE_MAX; len > SIZE_MAX / 8; len /= 2) {
        bellpull_status all[] = {bellpull_buffer_new(context, len, &made),
                                 bellpull_buffer_new_shared(context, len, &made),
                                 bellpull_expose(context, len, BELLPULL_REMOTE_READ, &exposed)};
        for (int at = 0; at < 3; at++) ASSERT(all[at] != BELLPULL_OK && all[at] != BELLPULL_PANIC);
    }
}

static void a_buffer_in_a_request_is_busy(void) {
    bellpull_request *second;
    bellpull_info unset = {0};
    OK(bellpull_recv(worker, far, 1, BELLPULL_EXACT_TAG, buffer, 8, &request));
    FAILS(BELLPULL_BUSY, "in a request", bellpull_buffer_free(buffer));
    GIVES(BELLPULL_BUSY, bellpull_send_buffer(worker, near, 1, buffer, 8, &second));
    OK(bellpull_send(worker, near, 1, "safe", 4));
    INVALID("BELLPULL_INFO_INIT", bellpull_wait(worker, request, PATIENCE, &unset));
    ASSERT(finish(request).len == 4);
    // Its slot is used again at once.
    OK(bellpull_send_buffer(worker, near, 2, buffer, 4, &second));
    INVALID("the request is over", bellpull_wait(worker, request, PATIENCE, NULL));
    finish(second);
}

static void a_refused_receive_keeps_the_message_and_the_buffer(void) {
    bellpull_message *message;
    SOON(bellpull_probe(worker, far, 2, BELLPULL_EXACT_TAG, &message, NULL));
    INVALID("513", bellpull_recv_message(worker, message, buffer, 513, &request));
    INVALID("buffer is NULL", bellpull_recv_message(worker, message, NULL, 0, &request));
    INVALID("`request` is NULL", bellpull_recv_message(worker, message, buffer, 4, NULL));
    INVALID("message is NULL", bellpull_recv_message(worker, NULL, buffer, 4, &request));
    OK(bellpull_recv_message(worker, message, buffer, 512, &request));
    INVALID("the message is over", bellpull_message_free(worker, message));
    ASSERT(finish(request).len == 4 && !memcmp(bytes(buffer), "safe", 4));
    INVALID("only a handler", bellpull_keep(worker, &message));
}

static void note(void *is_released) { *(bool *)is_released = true; }

static void a_handle_is_good_only_for_its_kind_worker_and_time(void) {
    bellpull_worker *other, *next;
    bellpull_buffer *lost;
    bool is_released = false;
    char memory[8];
    INVALID("never was one", bellpull_progress((bellpull_worker *)context, NULL));
    INVALID("the endpoint", bellpull_send(worker, (bellpull_endpoint *)listener, 1, NULL, 0));
    OK(bellpull_worker_new(context, &other));
    INVALID("another worker", bellpull_send(other, near, 1, NULL, 0));

    OK(bellpull_buffer_wrap(memory, 8, note, &is_released, &lost));
    OK(bellpull_recv(other, BELLPULL_ANY_SOURCE, 0, BELLPULL_ANY_TAG, lost, 8, &request));
    INVALID("another worker", bellpull_test(worker, request, NULL));
    OK(bellpull_worker_free(other));
    OK(bellpull_worker_new(context, &next));
    INVALID("has been freed", bellpull_worker_free(other));
    OK(bellpull_worker_free(next));
    INVALID("can only be freed", bellpull_buffer_data(lost, NULL, NULL));
    ASSERT(!is_released);
    OK(bellpull_buffer_free(lost));
    ASSERT(is_released);

    OK(bellpull_close(worker, near));
    INVALID("the endpoint is over", bellpull_close(worker, near));
}

static void run(void) {
    buffer = counting(512, 0);
    bad_bytes_and_text_are_named();
    a_buffer_in_a_request_is_busy();
    a_refused_receive_keeps_the_message_and_the_buffer();
    a_handle_is_good_only_for_its_kind_worker_and_time();
    OK(bellpull_buffer_free(buffer));
    INVALID("has been freed", bellpull_buffer_free(buffer));
}
