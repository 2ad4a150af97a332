// The ways to connect, and the end of a connection.
#include "fixture.h"

static bellpull_state state_of(bellpull_endpoint *endpoint) {
    bellpull_state state;
    OK(bellpull_endpoint_state(worker, endpoint, &state));
    return state;
}

static void are_joined(bellpull_endpoint *from, bellpull_endpoint *to) {
    bellpull_buffer *buffer = counting(1, 0);
    bellpull_request *request;
    OK(bellpull_send(worker, from, 1, NULL, 0));
    OK(bellpull_recv(worker, BELLPULL_ANY_SOURCE, 1, BELLPULL_EXACT_TAG, buffer, 0, &request));
    ASSERT(finish(request).peer == to);
    OK(bellpull_buffer_free(buffer));
}

static void one_that_was_only_started_opens_with_progress(void) {
    bellpull_endpoint *from, *to;
    const char *address, *reason;
    GIVES(BELLPULL_WOULD_BLOCK, bellpull_try_accept(worker, listener, &to));
    GIVES(BELLPULL_TIMED_OUT, bellpull_accept(worker, listener, 0, &to));
    OK(bellpull_listener_address(worker, listener, &address));
    OK(bellpull_start_connect(worker, address, &from));
    ASSERT(state_of(from) == BELLPULL_STATE_CONNECTING);
    GIVES(BELLPULL_WOULD_BLOCK, bellpull_route(worker, from, NULL, NULL));
    SOON(bellpull_try_accept(worker, listener, &to));
    are_joined(from, to);
    ASSERT(state_of(from) == BELLPULL_STATE_OPEN);
    OK(bellpull_route(worker, from, NULL, &reason));
    ASSERT(strlen(reason) > 0);
    OK(bellpull_listener_free(worker, listener));
    are_joined(to, from);
}

static void a_workers_address_needs_no_socket(void) {
    bellpull_endpoint *from, *to;
    const void *address;
    size_t len;
    OK(bellpull_worker_address(worker, &address, &len));
    GIVES(BELLPULL_INVALID_INPUT, bellpull_connect_direct(worker, address, len - 1, &from));
    OK(bellpull_connect_direct(worker, address, len, &from));
    OK(bellpull_accept_direct(worker, PATIENCE, &to));
    are_joined(from, to);
    OK(bellpull_close(worker, from));
    OK(bellpull_close(worker, to));
    OK(bellpull_start_connect_direct(worker, address, len, &from));
    SOON(bellpull_try_accept_direct(worker, &to));
    are_joined(to, from);
}

static void a_watched_endpoint_tells_of_its_end(void) {
    bellpull_buffer *buffer = counting(1, 0);
    bellpull_request *request;
    bellpull_endpoint *ended;
    OK(bellpull_watch(worker, far, true));
    OK(bellpull_recv(worker, far, 9, BELLPULL_EXACT_TAG, buffer, 1, &request));
    GIVES(BELLPULL_WOULD_BLOCK, bellpull_next_ended(worker, &ended));
    OK(bellpull_start_close(worker, near));
    ASSERT(state_of(near) == BELLPULL_STATE_CLOSING);
    SOON(bellpull_next_ended(worker, &ended));
    ASSERT(ended == far && state_of(far) == BELLPULL_STATE_CLOSED);
    GIVES(BELLPULL_CLOSED, bellpull_wait(worker, request, PATIENCE, NULL));
    GIVES(BELLPULL_CLOSED, bellpull_send(worker, far, 1, NULL, 0));
    OK(bellpull_close(worker, far));
    OK(bellpull_close(worker, near));
    OK(bellpull_buffer_free(buffer));
}

static void run(void) {
    one_that_was_only_started_opens_with_progress();
    a_workers_address_needs_no_socket();
    a_watched_endpoint_tells_of_its_end();
}
