// Puts, gets and atomics, and the rights that they need.
#include "fixture.h"

static bellpull_key *key_of(bellpull_exposed *exposed) {
    const void *data;
    size_t len;
    bellpull_key *key;
    OK(bellpull_exposed_key(exposed, &data, &len));
    GIVES(BELLPULL_INVALID_INPUT, bellpull_key_new(data, len - 1, &key));
    OK(bellpull_key_new(data, len, &key));
    return key;
}

static void each_operation_takes_effect(bellpull_buffer *in, bellpull_buffer *out) {
    uint32_t all = BELLPULL_REMOTE_READ | BELLPULL_REMOTE_WRITE | BELLPULL_REMOTE_ATOMIC;
    bellpull_exposed *exposed;
    bellpull_request *request, *put;
    uint64_t word;
    char text[8];
    OK(bellpull_expose(context, 16 + LARGE, all, &exposed));
    bellpull_key *key = key_of(exposed);
    OK(bellpull_key_len(key, &word));
    ASSERT(word == 16 + LARGE);

    OK(bellpull_exposed_write(exposed, 12, "dong", 4));
    OK(bellpull_put(worker, near, key, 8, "ding", 4));
    OK(bellpull_put_buffer(worker, near, key, 16, out, LARGE, &put));
    OK(bellpull_fence(worker, near));
    OK(bellpull_get(worker, near, key, 16, in, LARGE, &request));
    finish(put), finish(request);
    ASSERT(!memcmp(bytes(in), bytes(out), LARGE));
    OK(bellpull_exposed_flush(exposed));
    OK(bellpull_exposed_read(exposed, 8, text, 8));
    ASSERT(!memcmp(text, "dingdong", 8));

    OK(bellpull_exposed_store(exposed, 0, 40));
    OK(bellpull_fetch_add(worker, near, key, 0, 2, in, &request));
    ASSERT(finish(request).len == 8 && *(uint64_t *)bytes(in) == 40);
    OK(bellpull_compare_swap(worker, near, key, 0, 42, 7, in, &request));
    OK(bellpull_key_free(key));
    ASSERT(finish(request).len == 8 && *(uint64_t *)bytes(in) == 42);
    OK(bellpull_exposed_load(exposed, 0, &word));
    ASSERT(word == 7 && counter(near, "atomics") == 2);

    GIVES(BELLPULL_INVALID_INPUT, bellpull_exposed_load(exposed, 3, &word));
    GIVES(BELLPULL_INVALID_INPUT, bellpull_exposed_read(exposed, SIZE_MAX, text, 2));
    OK(bellpull_exposed_free(exposed));
}

static bool works(bellpull_request *request) {
    return bellpull_wait(worker, request, PATIENCE, NULL) == BELLPULL_OK;
}

static void each_right_allows_only_its_operation(bellpull_buffer *buffer) {
    bellpull_exposed *exposed;
    bellpull_request *request;
    INVALID("0x8", bellpull_expose(context, 8, 8, &exposed));
    for (uint32_t right = 1; right < 8; right *= 2) {
        OK(bellpull_expose(context, 8, right, &exposed));
        bellpull_key *key = key_of(exposed);
        OK(bellpull_get(worker, near, key, 0, buffer, 8, &request));
        ASSERT(works(request) == (right == BELLPULL_REMOTE_READ));
        OK(bellpull_put_buffer(worker, near, key, 0, buffer, 8, &request));
        ASSERT(works(request) == (right == BELLPULL_REMOTE_WRITE));
        OK(bellpull_fetch_add(worker, near, key, 0, 1, buffer, &request));
        ASSERT(works(request) == (right == BELLPULL_REMOTE_ATOMIC));
        OK(bellpull_flush(worker, near, PATIENCE));
        OK(bellpull_key_free(key));
        OK(bellpull_exposed_free(exposed));
    }
}

static void run(void) {
    bellpull_buffer *in = counting(LARGE, 0), *out = counting(LARGE, 100);
    each_operation_takes_effect(in, out);
    each_right_allows_only_its_operation(in);
    OK(bellpull_buffer_free(in));
    OK(bellpull_buffer_free(out));
}
