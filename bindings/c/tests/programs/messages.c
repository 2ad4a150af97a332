// Tagged and active messages, from bytes and from buffers.
#include "fixture.h"

static bellpull_buffer *in, *out;
static bellpull_request *send, *recv;

static void a_receive_matches_by_tag_mask_and_source(void) {
    OK(bellpull_send(worker, far, 0x1234, "back", 4));
    OK(bellpull_send(worker, near, 0x3412, "no", 2));
    SOON(bellpull_try_send(worker, near, 0x1256, "yes", 3));
    OK(bellpull_recv(worker, far, 0x1200, 0xff00, in, 8, &recv));
    bellpull_info info = finish(recv);
    ASSERT(info.peer == far && info.tag == 0x1256 && info.len == 3 && info.buffer == in);
    ASSERT(!memcmp(bytes(in), "yes", 3));

    OK(bellpull_recv(worker, BELLPULL_ANY_SOURCE, 0x1234, BELLPULL_EXACT_TAG, in, 8, &recv));
    ASSERT(finish(recv).peer == near);
    OK(bellpull_recv(worker, BELLPULL_ANY_SOURCE, 0, BELLPULL_ANY_TAG, in, 8, &recv));
    ASSERT(finish(recv).tag == 0x3412);

    OK(bellpull_flush(worker, near, PATIENCE));
    ASSERT(counter(near, "messages_sent") == 2 && counter(far, "bytes_received") == 5);
    ASSERT(counter(NULL, "messages_sent") == 3);
}

static void a_large_message_is_probed_and_received_whole(void) {
    bellpull_message *message;
    bellpull_info info = BELLPULL_INFO_INIT;
    OK(bellpull_send_buffer(worker, near, 5, out, LARGE - 1, &send));
    SOON(bellpull_probe(worker, far, 5, BELLPULL_EXACT_TAG, &message, &info));
    ASSERT(info.peer == far && info.tag == 5 && info.len == LARGE - 1 && !info.buffer);
    OK(bellpull_recv_message(worker, message, in, LARGE, &recv));
    ASSERT(finish(recv).len == LARGE - 1 && finish(send).buffer == out);
    ASSERT(!memcmp(bytes(in), bytes(out), LARGE - 1) && memcmp(bytes(in), bytes(out), LARGE));
}

static void a_failed_request_gives_its_buffer_back(void) {
    bellpull_info info = BELLPULL_INFO_INIT;
    bool is_sure = false;
    OK(bellpull_recv(worker, far, 6, BELLPULL_EXACT_TAG, in, 2, &recv));
    GIVES(BELLPULL_PENDING, bellpull_test(worker, recv, NULL));
    GIVES(BELLPULL_PENDING, bellpull_wait(worker, recv, 0, NULL));
    GIVES(BELLPULL_PENDING, bellpull_wait(worker, recv, BELLPULL_MILLISECOND, NULL));
    OK(bellpull_send(worker, near, 6, "long", 4));
    GIVES(BELLPULL_TRUNCATED, bellpull_wait(worker, recv, BELLPULL_FOREVER, &info));
    ASSERT(info.buffer == in && !memcmp(bytes(in), "lo", 2));

    OK(bellpull_recv(worker, far, 6, BELLPULL_EXACT_TAG, in, 2, &recv));
    OK(bellpull_cancel(worker, recv, &is_sure));
    ASSERT(is_sure);
    GIVES(BELLPULL_CANCELLED, bellpull_test(worker, recv, NULL));
}

static void try_send_has_a_limit(void) {
    bellpull_message *message;
    size_t most;
    OK(bellpull_max_try_send(worker, near, &most));
    ASSERT(most < LARGE);
    GIVES(BELLPULL_INVALID_INPUT, bellpull_try_send(worker, near, 7, bytes(out), most + 1));
    SOON(bellpull_try_send(worker, near, 7, bytes(out), most));
    SOON(bellpull_probe(worker, far, 7, BELLPULL_EXACT_TAG, &message, NULL));
    OK(bellpull_message_free(worker, message));
}

// Echoes a small message under its id, and receives a large one.
static void handle(bellpull_worker *own, const bellpull_active *active, void *sum) {
    ASSERT(own == worker && active->size == sizeof *active && active->peer == far);
    ASSERT(active->header_len == 4 && !memcmp(active->header, "head", 4));
    *(uint32_t *)sum += active->id;
    if (active->data) {
        OK(bellpull_send(own, active->peer, active->id, active->data, active->len));
        return;
    }
    bellpull_message *message, *again;
    OK(bellpull_keep(own, &message));
    INVALID("only once", bellpull_keep(own, &again));
    FAILS(BELLPULL_BUSY, "handler", bellpull_worker_free(own));
    OK(bellpull_recv_message(own, message, in, active->len, &recv));
}

static void active_messages_reach_the_handler(void) {
    uint32_t sum = 0;
    GIVES(BELLPULL_TIMED_OUT, bellpull_wait_active(worker, 0));
    memset(bytes(in), 0, LARGE);
    OK(bellpull_send_active(worker, near, 1, "head", 4, "one", 3));
    SOON(bellpull_try_send_active(worker, near, 2, "head", 4, NULL, 0));
    OK(bellpull_send_active_buffer(worker, near, 4, "head", 4, out, LARGE, &send));
    for (size_t handled = 0, count; handled < 3; handled += count) {
        OK(bellpull_wait_active(worker, PATIENCE));
        OK(bellpull_dispatch(worker, handle, &sum, &count));
    }
    ASSERT(sum == 7 && finish(recv).tag == 4 && finish(send).len == LARGE);
    ASSERT(!memcmp(bytes(in), bytes(out), LARGE));
    OK(bellpull_recv(worker, near, 1, BELLPULL_EXACT_TAG, in, 8, &recv));
    ASSERT(finish(recv).len == 3 && !memcmp(bytes(in), "one", 3));
    OK(bellpull_recv(worker, near, 2, BELLPULL_EXACT_TAG, in, 8, &recv));
    ASSERT(finish(recv).len == 0);
}

static void count(void *releases) { ++*(int *)releases; }

static void wrapped_memory_is_released_with_its_last_part(void) {
    static char memory[2 * LARGE];
    bellpull_buffer *front, *back, *shared;
    int releases = 0;
    size_t len;
    OK(bellpull_buffer_wrap(memory, sizeof memory, count, &releases, &front));
    OK(bellpull_buffer_register(context, front));
    OK(bellpull_buffer_split(front, LARGE, &back));
    OK(bellpull_buffer_data(front, NULL, &len));
    ASSERT(len == LARGE && bytes(back) == memory + LARGE);
    OK(bellpull_buffer_free(front));

    OK(bellpull_buffer_new_shared(context, LARGE, &shared));
    memset(bytes(shared), 'x', LARGE);
    OK(bellpull_send_buffer(worker, near, 8, shared, LARGE, &send));
    OK(bellpull_recv(worker, far, 8, BELLPULL_EXACT_TAG, back, LARGE, &recv));
    finish(send), finish(recv);
    ASSERT(!memory[LARGE - 1] && !memcmp(memory + LARGE, bytes(shared), LARGE) && releases == 0);
    OK(bellpull_buffer_free(back));
    OK(bellpull_buffer_free(shared));
    ASSERT(releases == 1);
}

static void run(void) {
    in = counting(LARGE, 0), out = counting(LARGE, 100);
    a_receive_matches_by_tag_mask_and_source();
    a_large_message_is_probed_and_received_whole();
    a_failed_request_gives_its_buffer_back();
    try_send_has_a_limit();
    active_messages_reach_the_handler();
    wrapped_memory_is_released_with_its_last_part();
    OK(bellpull_buffer_free(in));
    OK(bellpull_buffer_free(out));
}
