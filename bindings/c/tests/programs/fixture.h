// A worker that is connected to itself, on the transport that the one argument names. A program
// includes this first, and defines `run`.
#define _GNU_SOURCE
#include <bellpull.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define PATIENCE (60 * BELLPULL_SECOND)
#define WATCHDOG 300 // seconds, for the loops that have no deadline
#define LARGE (256 * 1024)

#define ASSERT(truth) assert_that(truth, #truth, __FILE__, __LINE__)
#define GIVES(status, call) ASSERT((call) == (status))
#define OK(call) GIVES(BELLPULL_OK, call)
#define FAILS(status, words, call) (GIVES(status, call), ASSERT(strstr(bellpull_last_error(), words)))
#define INVALID(words, call) FAILS(BELLPULL_INVALID_INPUT, words, call)

static bellpull_context *context;
static bellpull_worker *worker;
static bellpull_listener *listener;
// The two ends.
static bellpull_endpoint *near, *far;
static const char *transport;

static inline void assert_that(bool truth, const char *text, const char *file, int line) {
    if (!truth) {
        fprintf(stderr, "%s:%d: not %s\nlast error: %s\n", file, line, text, bellpull_last_error());
        exit(1);
    }
}

// A new buffer, whose bytes count up from `first`.
static inline bellpull_buffer *counting(size_t len, unsigned first) {
    bellpull_buffer *buffer;
    void *data;
    OK(bellpull_buffer_new(context, len, &buffer));
    OK(bellpull_buffer_data(buffer, &data, NULL));
    for (size_t at = 0; at < len; at++) ((unsigned char *)data)[at] = (first + at) % 251;
    return buffer;
}

static inline void *bytes(bellpull_buffer *buffer) {
    void *data;
    OK(bellpull_buffer_data(buffer, &data, NULL));
    return data;
}

static inline bellpull_info finish(bellpull_request *request) {
    bellpull_info info = BELLPULL_INFO_INIT;
    OK(bellpull_wait(worker, request, PATIENCE, &info));
    return info;
}

// Of an endpoint, or with NULL of the worker.
static inline uint64_t counter(bellpull_endpoint *endpoint, const char *name) {
    const bellpull_counter *all;
    size_t count, at = 0;
    OK(endpoint ? bellpull_endpoint_counters(worker, endpoint, &all, &count)
                : bellpull_worker_counters(worker, &all, &count));
    while (strcmp(all[at].name, name)) ASSERT(++at < count);
    return all[at].value;
}

// Makes progress for as long as the call gives BELLPULL_WOULD_BLOCK. It must then succeed.
#define SOON(call)                                                  \
    for (bellpull_status last; (last = (call)) != BELLPULL_OK;) {   \
        ASSERT(last == BELLPULL_WOULD_BLOCK && #call);              \
        bellpull_wait_for_work(worker, BELLPULL_MILLISECOND);       \
    }

static void run(void);

int main(int argc, char **argv) {
    ASSERT(argc == 2);
    alarm(WATCHDOG);
    transport = argv[1];
    bool needs_card = strcmp(transport, "shm") && strcmp(transport, "tcp");
    bellpull_setting settings[] = {{"transports", transport}, {"device", "model:connectx-6-dx"}};
    const char *text;
    OK(bellpull_context_new(settings, 1 + needs_card, 0, &context));
    OK(bellpull_worker_new(context, &worker));
    OK(bellpull_listen(worker, "127.0.0.1:0", &listener));
    OK(bellpull_listener_address(worker, listener, &text));
    OK(bellpull_connect(worker, text, &near));
    OK(bellpull_accept(worker, listener, PATIENCE, &far));
    OK(bellpull_route(worker, near, &text, NULL));
    ASSERT(!strcmp(text, transport));
    run();
    OK(bellpull_context_free(context));
    OK(bellpull_worker_free(worker));
    puts("passed");
}
