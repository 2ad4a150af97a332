// A server on a thread of its own, which sums the numbers in each active message, and its client.
//
//   c++ -std=c++17 -O2 -pthread rpc.cpp $(pkg-config --cflags --libs bellpull) -o rpc
//   ./rpc                        # or on a card: ./rpc mlx5_0, ./rpc model:connectx-6-dx
#include <bellpull.h>

#include <future>
#include <iostream>
#include <memory>
#include <numeric>
#include <stdexcept>
#include <string>
#include <vector>

namespace {

constexpr uint32_t SUM = 1, STOP = 2;
constexpr uint64_t ANSWER = 1, PATIENCE = 60 * BELLPULL_SECOND;
constexpr size_t LONGEST = 64 << 20;

void check(bellpull_status status) {
    if (status != BELLPULL_OK) throw std::runtime_error(bellpull_last_error());
}

template <class T> using Owned = std::unique_ptr<T, bellpull_status (*)(T *)>;

Owned<bellpull_worker> new_worker(bellpull_context *context) {
    bellpull_worker *worker;
    check(bellpull_worker_new(context, &worker));
    return {worker, bellpull_worker_free};
}

// A vector that its buffer owns, so that it outlives a request that an exception leaves running.
struct Numbers {
    std::vector<uint64_t> *values;
    size_t bytes;
    Owned<bellpull_buffer> buffer{nullptr, bellpull_buffer_free};

    explicit Numbers(size_t count) : bytes(count * sizeof(uint64_t)) {
        auto owner = std::make_unique<std::vector<uint64_t>>(count);
        auto release = [](void *vector) { delete static_cast<std::vector<uint64_t> *>(vector); };
        bellpull_buffer *made;
        check(bellpull_buffer_wrap(owner->data(), bytes, release, owner.get(), &made));
        values = owner.release();
        buffer.reset(made);
    }
};

struct Call {
    bellpull_endpoint *peer;
    uint32_t id;
    size_t len;
    bellpull_message *message;
};

// No exception may leave a handler, so this one only notes the call.
void note(bellpull_worker *worker, const bellpull_active *active, void *calls) noexcept {
    Call call{active->peer, active->id, active->len, nullptr};
    if (active->len <= LONGEST && bellpull_keep(worker, &call.message) == BELLPULL_OK)
        static_cast<std::vector<Call> *>(calls)->push_back(call);
}

void serve(Owned<bellpull_worker> owned) {
    bellpull_worker *worker = owned.get();
    for (;;) {
        std::vector<Call> calls;
        check(bellpull_wait_active(worker, PATIENCE));
        check(bellpull_dispatch(worker, note, &calls, nullptr));
        for (const Call &call : calls) {
            if (call.id == STOP) return;
            Numbers in(call.len / sizeof(uint64_t));
            bellpull_request *request;
            check(bellpull_recv_message(worker, call.message, in.buffer.get(), in.bytes, &request));
            check(bellpull_wait(worker, request, PATIENCE, nullptr));
            uint64_t sum = std::accumulate(in.values->begin(), in.values->end(), uint64_t{0});
            check(bellpull_send(worker, call.peer, ANSWER, &sum, sizeof sum));
        }
    }
}

uint64_t sum_up_to(bellpull_worker *worker, bellpull_endpoint *server, size_t count) {
    Numbers out(count), sum(1);
    std::iota(out.values->begin(), out.values->end(), 1);
    bellpull_request *send, *recv;
    check(bellpull_recv(worker, server, ANSWER, BELLPULL_EXACT_TAG, sum.buffer.get(), sum.bytes, &recv));
    check(bellpull_send_active_buffer(worker, server, SUM, nullptr, 0, out.buffer.get(), out.bytes, &send));
    check(bellpull_wait(worker, send, PATIENCE, nullptr));
    check(bellpull_wait(worker, recv, PATIENCE, nullptr));
    return sum.values->front();
}

} // namespace

int main(int argc, char **argv) try {
    bellpull_setting device{"device", argv[argc - 1]};
    bellpull_context *opened;
    check(bellpull_context_new(&device, argc > 1 ? 1 : 0, 0, &opened));
    Owned<bellpull_context> context(opened, bellpull_context_free);

    auto theirs = new_worker(opened);
    bellpull_listener *listener;
    const char *text;
    check(bellpull_listen(theirs.get(), "127.0.0.1:0", &listener));
    check(bellpull_listener_address(theirs.get(), listener, &text));
    std::string address = text;
    auto serving = std::async(std::launch::async, serve, std::move(theirs));

    auto worker = new_worker(opened);
    bellpull_endpoint *server;
    check(bellpull_connect(worker.get(), address.c_str(), &server));
    check(bellpull_route(worker.get(), server, &text, nullptr));
    for (size_t count : {10, 100000})
        std::cout << text << ": 1 to " << count << " make " << sum_up_to(worker.get(), server, count) << '\n';
    check(bellpull_send_active(worker.get(), server, STOP, nullptr, 0, nullptr, 0));
    check(bellpull_close(worker.get(), server));
    serving.get();
} catch (const std::exception &error) {
    std::cerr << "rpc: " << error.what() << '\n';
    return 1;
}
