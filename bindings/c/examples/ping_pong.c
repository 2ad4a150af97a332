// Tagged messages between two processes, and the time that a round trip takes.
//
//   cc -O2 ping_pong.c $(pkg-config --cflags --libs bellpull) -o ping_pong
//   ./ping_pong --listen 127.0.0.1:7000 &
//   ./ping_pong --connect 127.0.0.1:7000
#define _POSIX_C_SOURCE 200809L
#include <bellpull.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { PING = 1, PONG = 2, ROUNDS = 1000 };
#define PATIENCE (60 * BELLPULL_SECOND)

static bellpull_worker *worker;
static bellpull_buffer *buffer;
static uint64_t word; // what the buffer is over

static void check(bellpull_status status) {
    if (status != BELLPULL_OK) {
        fprintf(stderr, "ping_pong: %s\n", bellpull_last_error());
        exit(1);
    }
}

static uint64_t receive(bellpull_endpoint *peer, uint64_t tag) {
    bellpull_request *request;
    check(bellpull_recv(worker, peer, tag, BELLPULL_EXACT_TAG, buffer, sizeof word, &request));
    check(bellpull_wait(worker, request, PATIENCE, NULL));
    return word;
}

static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static void serve(const char *address) {
    bellpull_listener *listener;
    bellpull_endpoint *peer;
    check(bellpull_listen(worker, address, &listener));
    check(bellpull_listener_address(worker, listener, &address));
    printf("listening on %s\n", address);
    fflush(stdout);
    check(bellpull_accept(worker, listener, PATIENCE, &peer));
    for (int round = 0; round < ROUNDS; round++) {
        uint64_t next = receive(peer, PING) + 1;
        check(bellpull_send(worker, peer, PONG, &next, sizeof next));
    }
    check(bellpull_close(worker, peer));
}

static void call(const char *address) {
    bellpull_endpoint *peer;
    const char *transport;
    check(bellpull_connect(worker, address, &peer));
    check(bellpull_route(worker, peer, &transport, NULL));
    uint64_t count = 0;
    double start = seconds();
    for (int round = 0; round < ROUNDS; round++) {
        check(bellpull_send(worker, peer, PING, &count, sizeof count));
        count = receive(peer, PONG);
    }
    printf("counted to %llu on %s, at %.2f us a round trip\n", (unsigned long long)count, transport,
           (seconds() - start) * 1e6 / ROUNDS);
    check(bellpull_close(worker, peer));
}

int main(int argc, char **argv) {
    if (argc != 3 || (strcmp(argv[1], "--listen") && strcmp(argv[1], "--connect"))) {
        fputs("usage: ping_pong --listen HOST:PORT | --connect HOST:PORT\n", stderr);
        return 2;
    }
    bellpull_context *context;
    const char *warnings;
    check(bellpull_context_new(NULL, 0, 0, &context));
    check(bellpull_context_warnings(context, &warnings));
    fputs(warnings, stderr);
    check(bellpull_worker_new(context, &worker));
    check(bellpull_buffer_wrap(&word, sizeof word, NULL, NULL, &buffer));

    (strcmp(argv[1], "--listen") ? call : serve)(argv[2]);

    check(bellpull_buffer_free(buffer));
    check(bellpull_worker_free(worker));
    check(bellpull_context_free(context));
    return 0;
}
