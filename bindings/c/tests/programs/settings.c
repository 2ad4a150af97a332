// usage: settings FLAGS [NAME VALUE]
// Prints the error, or the warnings and the transport that a connection takes.
#include <bellpull.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    bellpull_setting setting = {argv[argc - 2], argv[argc - 1]};
    bellpull_context *context;
    bellpull_worker *worker;
    bellpull_listener *listener;
    bellpull_endpoint *peer;
    const char *warnings, *address, *transport;
    bellpull_status status = bellpull_context_new(&setting, argc == 4, atoi(argv[1]), &context);
    if (status) return printf("error %d: %s\n", status, bellpull_last_error()) < 0;
    return bellpull_context_warnings(context, &warnings) || bellpull_worker_new(context, &worker) ||
           bellpull_listen(worker, "127.0.0.1:0", &listener) ||
           bellpull_listener_address(worker, listener, &address) ||
           bellpull_connect(worker, address, &peer) || bellpull_route(worker, peer, &transport, NULL) ||
           printf("%s%s\n", warnings, transport) < 0;
}
