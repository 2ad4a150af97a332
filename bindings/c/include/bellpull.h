// bellpull: tagged messages, active messages and one-sided operations over RDMA cards, shared memory
// and TCP. Licensed under MIT or Apache-2.0. Generated from bindings/c/src: do not edit.
//
// - A call returns a bellpull_status, and bellpull_last_error says why it is not BELLPULL_OK.
// - A handle looks like a pointer, and is none. One that is NULL, stale or of another kind is
//   refused. Freeing NULL does nothing. A call that fails sets the handle that it was to make to NULL.
// - Any other pointer must be good for its length, and text must be UTF-8 that ends in a NUL. NULL is
//   refused, unless the length is 0 or the argument is called optional.
// - A worker, with its endpoints, listeners, requests and messages, is for one thread at a time. So is
//   a buffer. All else is for any threads at once, until one of them frees it.
// - Time-outs are in nanoseconds. A signal does not end a wait.
// - A callback must return: no exception or longjmp may leave it.

#ifndef BELLPULL_H
#define BELLPULL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define BELLPULL_MILLISECOND UINT64_C(1000000)
#define BELLPULL_SECOND UINT64_C(1000000000)
#define BELLPULL_FOREVER UINT64_MAX

// For a receive or a probe: from any endpoint, the mask of one tag, and that of all tags.
#define BELLPULL_ANY_SOURCE NULL
#define BELLPULL_EXACT_TAG UINT64_MAX
#define BELLPULL_ANY_TAG UINT64_C(0)

#define BELLPULL_INFO_INIT {sizeof(bellpull_info), NULL, 0, 0, NULL}

// Opens a context as if no BELLPULL_ variable were set, good or bad.
#define BELLPULL_IGNORE_ENVIRONMENT 1

// A peer that has the key may get.
#define BELLPULL_REMOTE_READ 1

// A peer that has the key may put.
#define BELLPULL_REMOTE_WRITE 2

// A peer that has the key may use atomics.
#define BELLPULL_REMOTE_ATOMIC 4

// How a call ended. A later release may add errors.
enum bellpull_status
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : int32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
    // It succeeded.
    BELLPULL_OK = 0,
    // The request has not ended, and goes on.
    BELLPULL_PENDING = 1,
    // There is no room, or nothing to take, now. Make progress, then try again.
    BELLPULL_WOULD_BLOCK = 2,
    // An argument or setting is wrong, or a handle is NULL or no longer valid.
    BELLPULL_INVALID_INPUT = 3,
    // The worker is in another call, or the buffer is in a request or exposed.
    BELLPULL_BUSY = 4,
    // There is no such device, port or profile.
    BELLPULL_NOT_FOUND = 5,
    // The card or the host cannot do this.
    BELLPULL_UNSUPPORTED = 6,
    // The firmware, the kernel or the peer said no.
    BELLPULL_REFUSED = 7,
    // A deadline passed.
    BELLPULL_TIMED_OUT = 8,
    // Memory or another resource is used up.
    BELLPULL_EXHAUSTED = 9,
    // The peer cannot be reached, or no longer answers.
    BELLPULL_UNREACHABLE = 10,
    // The endpoint was closed, at one end or the other.
    BELLPULL_CLOSED = 11,
    // The request was cancelled.
    BELLPULL_CANCELLED = 12,
    // The message is longer than the buffer that was to receive it.
    BELLPULL_TRUNCATED = 13,
    // A peer sent something that breaks the protocol.
    BELLPULL_PROTOCOL = 14,
    // The card failed a request, or failed itself.
    BELLPULL_DEVICE = 15,
    // A system call failed.
    BELLPULL_IO = 16,
    // A bug in bellpull. The worker or buffer of the call can now only be freed.
    BELLPULL_PANIC = 17,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum bellpull_status bellpull_status;
#else
typedef int32_t bellpull_status;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

// How far a connection that has not failed has come.
enum bellpull_state
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : int32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
    // It is being set up. Sends wait for it.
    BELLPULL_STATE_CONNECTING = 1,
    // It carries messages.
    BELLPULL_STATE_OPEN = 2,
    // It is delivering what was sent before the close began.
    BELLPULL_STATE_CLOSING = 3,
    // One side or the other closed it, and all that we sent arrived.
    BELLPULL_STATE_CLOSED = 4,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum bellpull_state bellpull_state;
#else
typedef int32_t bellpull_state;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

// Host or GPU memory that requests send from and receive into. It stays registered with the card
// until it is freed, so using it again costs nothing. It is in at most one request at a time, on any
// worker. Meanwhile its bytes must be left alone, and every call on it gives BELLPULL_BUSY.
typedef struct bellpull_buffer bellpull_buffer;

// The settings, a helper thread that sleeps, and a card if there is one.
typedef struct bellpull_context bellpull_context;

// One of a worker's connections, until bellpull_close. A connection has one handle, so two can be
// compared.
typedef struct bellpull_endpoint bellpull_endpoint;

// Memory that peers may reach at any time. Bytes are copied in and out, and a copy that races with a
// peer may see some old bytes and some new.
typedef struct bellpull_exposed bellpull_exposed;

// The name of a peer's exposed memory. It works on every connection to the context that exposed it.
typedef struct bellpull_key bellpull_key;

// A TCP address on which a worker takes connections.
typedef struct bellpull_listener bellpull_listener;

// A message that has arrived at a worker, and that no other receive can take. It lasts until
// bellpull_recv_message or bellpull_message_free.
typedef struct bellpull_message bellpull_message;

// An operation in progress on a worker. It has its buffer until bellpull_wait or bellpull_test gives
// its result, which also ends the handle.
typedef struct bellpull_request bellpull_request;

// Wakes a worker from any thread. It may outlive the worker, and then does nothing.
typedef struct bellpull_waker bellpull_waker;

// One thread's queues and connections. Messages move only while it is being called. It may pass
// from thread to thread, but only one may be in a call on it at a time.
typedef struct bellpull_worker bellpull_worker;

// One of the settings in docs/operating.md, such as {"transports", "shm,tcp"}.
typedef struct {
    // The name of its variable, in any case, with or without BELLPULL_.
    const char *name;
    // Its value, as the variable would have it.
    const char *value;
} bellpull_setting;

// Says that neither bellpull nor a card will touch some memory again. It runs in the call that frees
// the last buffer over the memory. If a failed card will not let go, it never runs.
typedef void (*bellpull_release)(void *argument);

// What a request did, or what a probe found. Start it as BELLPULL_INFO_INIT. A later release may add
// fields at the end, and fills only as many bytes as `size` says.
typedef struct {
    // Yours to set: the size of this struct.
    size_t size;
    // Where the message came from, or went to. NULL if that has been closed since.
    bellpull_endpoint *peer;
    // The message's tag, or an active message's id; 0 for a one-sided operation.
    uint64_t tag;
    // The bytes that the message has, or that the operation moved.
    size_t len;
    // The request's buffer, which is yours again. NULL for a probe.
    bellpull_buffer *buffer;
} bellpull_info;

// An active message, as a handler sees it. It and its bytes are gone when the handler returns. A
// later release may add fields at the end.
typedef struct {
    // The size of this struct in the library that is running.
    size_t size;
    // Where it came from, to which a reply can go.
    bellpull_endpoint *peer;
    // The id that it was sent with.
    uint32_t id;
    // The header that it was sent with, at any alignment.
    const void *header;
    // The header's length.
    size_t header_len;
    // Its data, at any alignment. NULL if that is too long to have come with it: see bellpull_keep.
    const void *data;
    // The data's length. That is the peer's word, so check it before allocating.
    size_t len;
} bellpull_active;

// Handles an active message. It may make any call on the worker, but not free it.
typedef void (*bellpull_handler)(bellpull_worker *worker,
                                 const bellpull_active *active,
                                 void *argument);

// One of the counters in docs/operating.md. A later release may add some, after the others.
typedef struct {
    // Its name, such as "bytes_sent", which lasts for good.
    const char *name;
    // Its value, which only grows.
    uint64_t value;
} bellpull_counter;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Why this thread's last call that did not return BELLPULL_OK ended so, for a person: what was
// tried, what came back and what to do next. It is never NULL, and lasts until the next such call.
const char *bellpull_last_error(void);

// The library's release, such as "0.1.0".
const char *bellpull_version(void);

// Opens shared memory, TCP, and the first card with an active port, if there is one. The BELLPULL_
// variables change that, and up to 1,024 `settings` go over those. `flags` is 0 or
// BELLPULL_IGNORE_ENVIRONMENT.
bellpull_status bellpull_context_new(const bellpull_setting *settings,
                                     size_t count,
                                     uint32_t flags,
                                     bellpull_context **context);

// What the operator should hear of the environment, though the context opened, such as a BELLPULL_
// name that this release does not have. Each line ends in a newline, and with none the text is
// empty. It lasts as long as the handle.
bellpull_status bellpull_context_warnings(const bellpull_context *context, const char **lines);

// Ends the handle. Its workers, buffers and exposed memory go on, and the card closes with the last.
bellpull_status bellpull_context_free(bellpull_context *context);

// Makes a worker.
bellpull_status bellpull_worker_new(const bellpull_context *context, bellpull_worker **worker);

// Closes the worker's endpoints, all within one close time-out, and ends its listeners, requests
// and messages. A buffer that is still in a request can then only be freed.
bellpull_status bellpull_worker_free(bellpull_worker *worker);

// Does what can be done without waiting. `was_busy` (optional) says whether there was anything.
bellpull_status bellpull_progress(bellpull_worker *worker, bool *was_busy);

// Makes progress until there has been something to do, or a waker has been used. For a loop that
// waits on many requests. BELLPULL_TIMED_OUT if neither happened.
bellpull_status bellpull_wait_for_work(bellpull_worker *worker, uint64_t timeout_ns);

// One descriptor for poll or epoll, which becomes readable after bellpull_arm when the worker has
// something to do. It is the worker's: never read or close it.
bellpull_status bellpull_descriptor(bellpull_worker *worker, int *descriptor);

// Prepares to sleep on the descriptor. If it sets `may_sleep`, no wake-up is lost, as long as the
// worker is not called before the sleep. Otherwise there is something to do: make progress.
bellpull_status bellpull_arm(bellpull_worker *worker, bool *may_sleep);

// Makes a waker for the worker.
bellpull_status bellpull_waker_new(bellpull_worker *worker, bellpull_waker **waker);

// Ends the worker's bellpull_wait_for_work, or its sleep on its descriptor. If it is doing neither,
// the next one does not sleep. It takes a lock, so it is not for a signal handler.
bellpull_status bellpull_wake(const bellpull_waker *waker);

// Frees a waker.
bellpull_status bellpull_waker_free(bellpull_waker *waker);

// Takes connections on "HOST:PORT", and on no other address. Port 0 takes a free one. Anyone who
// can reach it can connect, unless the context has a secret. Connections open while the worker makes
// progress, and their messages are matched whether or not they have been accepted.
bellpull_status bellpull_listen(bellpull_worker *worker,
                                const char *address,
                                bellpull_listener **listener);

// The "HOST:PORT" that peers connect to. The text lasts as long as the listener.
bellpull_status bellpull_listener_address(bellpull_worker *worker,
                                          const bellpull_listener *listener,
                                          const char **address);

// Frees the address. The endpoints that came through it stay open.
bellpull_status bellpull_listener_free(bellpull_worker *worker, bellpull_listener *listener);

// Waits for the next connection through the listener.
bellpull_status bellpull_accept(bellpull_worker *worker,
                                const bellpull_listener *listener,
                                uint64_t timeout_ns,
                                bellpull_endpoint **endpoint);

// The next connection that has opened, or BELLPULL_WOULD_BLOCK. It makes no progress.
bellpull_status bellpull_try_accept(bellpull_worker *worker,
                                    const bellpull_listener *listener,
                                    bellpull_endpoint **endpoint);

// Connects to a listener's "HOST:PORT", within the connect time-out. A host name is looked up
// first, which that does not cover.
bellpull_status bellpull_connect(bellpull_worker *worker,
                                 const char *address,
                                 bellpull_endpoint **endpoint);

// Starts to connect, and returns at once. Sends may follow. Close the endpoint even if it fails.
bellpull_status bellpull_start_connect(bellpull_worker *worker,
                                       const char *address,
                                       bellpull_endpoint **endpoint);

// What a peer needs to connect by DC or UD, with no socket: under 256 bytes, which last until this
// is next called on the worker. From now on the worker takes connections from whoever has them.
bellpull_status bellpull_worker_address(bellpull_worker *worker, const void **address, size_t *len);

// As bellpull_connect, to what bellpull_worker_address gave.
bellpull_status bellpull_connect_direct(bellpull_worker *worker,
                                        const void *address,
                                        size_t len,
                                        bellpull_endpoint **endpoint);

// As bellpull_start_connect, to what bellpull_worker_address gave.
bellpull_status bellpull_start_connect_direct(bellpull_worker *worker,
                                              const void *address,
                                              size_t len,
                                              bellpull_endpoint **endpoint);

// As bellpull_accept, for connections to the worker's own address.
bellpull_status bellpull_accept_direct(bellpull_worker *worker,
                                       uint64_t timeout_ns,
                                       bellpull_endpoint **endpoint);

// As bellpull_try_accept, for connections to the worker's own address.
bellpull_status bellpull_try_accept_direct(bellpull_worker *worker, bellpull_endpoint **endpoint);

// How far a connection has come. If it has failed, the status is the error that ended it.
bellpull_status bellpull_endpoint_state(bellpull_worker *worker,
                                        const bellpull_endpoint *endpoint,
                                        bellpull_state *state);

// The connection's transport ("rc", "dc", "ud", "shm" or "tcp") and the reason for it, or
// BELLPULL_WOULD_BLOCK until the two sides have chosen. Both are optional, and last until the worker
// is next asked for a route.
bellpull_status bellpull_route(bellpull_worker *worker,
                               const bellpull_endpoint *endpoint,
                               const char **transport,
                               const char **reason);

// Starts or stops probing a peer even when no request waits on it, so that its death is noticed
// within the peer time-out. A server that only receives from any source should watch its clients.
bellpull_status bellpull_watch(bellpull_worker *worker, const bellpull_endpoint *endpoint, bool on);

// The next watched endpoint that has failed or been closed by its peer, or BELLPULL_WOULD_BLOCK.
// Each comes once, and must still be closed. It makes no progress.
bellpull_status bellpull_next_ended(bellpull_worker *worker, bellpull_endpoint **endpoint);

// Waits until every message and put that was sent on the endpoint has arrived, the large messages
// have been received, and its gets and atomics have ended.
bellpull_status bellpull_flush(bellpull_worker *worker,
                               const bellpull_endpoint *endpoint,
                               uint64_t timeout_ns);

// Starts to close, and returns at once. When the state is no longer BELLPULL_STATE_CLOSING,
// bellpull_close does not wait.
bellpull_status bellpull_start_close(bellpull_worker *worker, const bellpull_endpoint *endpoint);

// Delivers what was sent, closes the connection and frees the endpoint, within the close time-out.
// An error means that some message may not have arrived. Either way the endpoint is gone and its
// requests have ended, though each must still be tested or waited for.
bellpull_status bellpull_close(bellpull_worker *worker, bellpull_endpoint *endpoint);

// Makes a buffer of `len` zero bytes: registered, faulted in, on the card's NUMA node, and on huge
// pages where there are any.
bellpull_status bellpull_buffer_new(const bellpull_context *context,
                                    size_t len,
                                    bellpull_buffer **buffer);

// As bellpull_buffer_new, in memory that a peer on this host can map, so that a large message takes
// one copy and no system call. A peer that has been sent a part can read all of it. It holds a
// descriptor, so make few, and split them.
bellpull_status bellpull_buffer_new_shared(const bellpull_context *context,
                                           size_t len,
                                           bellpull_buffer **buffer);

// Makes a buffer over host memory of yours, which must be writable, and stay mapped until
// `release(argument)` is called. With no `release`, it must stay until the buffer and its parts are
// freed. If this call fails, nothing is released.
bellpull_status bellpull_buffer_wrap(void *data,
                                     size_t len,
                                     bellpull_release release,
                                     void *argument,
                                     bellpull_buffer **buffer);

// Registers host memory with the context's card now. Otherwise the first large message does that.
// For GPU memory, see bellpull_gpu_route.
bellpull_status bellpull_buffer_register(const bellpull_context *context, bellpull_buffer *buffer);

// Cuts off the bytes from `at` as a buffer of their own, under the same registration.
bellpull_status bellpull_buffer_split(bellpull_buffer *buffer, size_t at, bellpull_buffer **tail);

// Where its bytes are, which never changes, and how many it has. Both are optional. For GPU memory
// it gives a device pointer.
bellpull_status bellpull_buffer_data(bellpull_buffer *buffer, void **data, size_t *len);

// Frees a buffer. Its memory goes, or is released, with the last part that was split from it.
bellpull_status bellpull_buffer_free(bellpull_buffer *buffer);

// Sends a tagged message of any length. The bytes are copied before this returns. If the endpoint's
// backlog is full, it makes progress until there is room, and fails with nothing sent after the send
// time-out. bellpull_flush and bellpull_close tell whether the message arrived.
bellpull_status bellpull_send(bellpull_worker *worker,
                              const bellpull_endpoint *to,
                              uint64_t tag,
                              const void *data,
                              size_t len);

// Sends a tagged message now, or gives BELLPULL_WOULD_BLOCK: it never queues or waits.
bellpull_status bellpull_try_send(bellpull_worker *worker,
                                  const bellpull_endpoint *to,
                                  uint64_t tag,
                                  const void *data,
                                  size_t len);

// The most data that bellpull_try_send takes on an open endpoint.
bellpull_status bellpull_max_try_send(bellpull_worker *worker,
                                      const bellpull_endpoint *to,
                                      size_t *len);

// Sends the first `len` bytes of a buffer as a tagged message, and never waits. The receiver reads a
// large one straight from the buffer, so that request ends only when it has been received.
bellpull_status bellpull_send_buffer(bellpull_worker *worker,
                                     const bellpull_endpoint *to,
                                     uint64_t tag,
                                     bellpull_buffer *buffer,
                                     size_t len,
                                     bellpull_request **request);

// Posts a receive, into the first `len` bytes of a buffer, for the oldest message whose tag agrees
// with `tag` in the bits that are set in `mask`. `from` may be BELLPULL_ANY_SOURCE. A longer message
// fills those bytes, and the request ends with BELLPULL_TRUNCATED.
bellpull_status bellpull_recv(bellpull_worker *worker,
                              const bellpull_endpoint *from,
                              uint64_t tag,
                              uint64_t mask,
                              bellpull_buffer *buffer,
                              size_t len,
                              bellpull_request **request);

// Takes the oldest matching message that has arrived and that no receive wanted, or gives
// BELLPULL_WOULD_BLOCK. It makes no progress. `info` is optional. The length in it is the peer's
// word, so check it before allocating.
bellpull_status bellpull_probe(bellpull_worker *worker,
                               const bellpull_endpoint *from,
                               uint64_t tag,
                               uint64_t mask,
                               bellpull_message **message,
                               bellpull_info *info);

// Receives that very message, as bellpull_recv would. Unless this call fails, the message's handle
// is over.
bellpull_status bellpull_recv_message(bellpull_worker *worker,
                                      bellpull_message *message,
                                      bellpull_buffer *buffer,
                                      size_t len,
                                      bellpull_request **request);

// Discards a message.
bellpull_status bellpull_message_free(bellpull_worker *worker, bellpull_message *message);

// Makes progress until the request has ended. BELLPULL_PENDING means that the time-out came first:
// the request goes on, and keeps its buffer. Otherwise, unless an argument was refused, the status is
// the request's own, its handle is over and its buffer is yours again.
//
// `info` is optional. If the request failed, only its `buffer` is not zero. A buffer that a failed
// card will not let go of can only be freed.
bellpull_status bellpull_wait(bellpull_worker *worker,
                              bellpull_request *request,
                              uint64_t timeout_ns,
                              bellpull_info *info);

// As bellpull_wait, but it makes no progress and returns at once.
bellpull_status bellpull_test(bellpull_worker *worker,
                              bellpull_request *request,
                              bellpull_info *info);

// Cancels a request. Its result must still be taken, and gives the buffer back. If `is_sure`
// (optional) is set, it ends with BELLPULL_CANCELLED and has had no effect. Otherwise it ends with
// its true outcome, which for a large send that no receive has matched is also BELLPULL_CANCELLED.
bellpull_status bellpull_cancel(bellpull_worker *worker, bellpull_request *request, bool *is_sure);

// As bellpull_send, for an active message. That is not matched, but handed to the peer's handler,
// with its `id` and a header of up to 256 bytes.
bellpull_status bellpull_send_active(bellpull_worker *worker,
                                     const bellpull_endpoint *to,
                                     uint32_t id,
                                     const void *header,
                                     size_t header_len,
                                     const void *data,
                                     size_t len);

// As bellpull_try_send, for an active message.
bellpull_status bellpull_try_send_active(bellpull_worker *worker,
                                         const bellpull_endpoint *to,
                                         uint32_t id,
                                         const void *header,
                                         size_t header_len,
                                         const void *data,
                                         size_t len);

// As bellpull_send_buffer, for an active message. The header is copied before this returns.
bellpull_status bellpull_send_active_buffer(bellpull_worker *worker,
                                            const bellpull_endpoint *to,
                                            uint32_t id,
                                            const void *header,
                                            size_t header_len,
                                            bellpull_buffer *buffer,
                                            size_t len,
                                            bellpull_request **request);

// Makes progress until there is an active message to dispatch, or gives BELLPULL_TIMED_OUT.
bellpull_status bellpull_wait_active(bellpull_worker *worker, uint64_t timeout_ns);

// Calls `handler` for each active message that has arrived, oldest first. If none has, it first
// makes progress once. `count` (optional) is how many there were.
bellpull_status bellpull_dispatch(bellpull_worker *worker,
                                  bellpull_handler handler,
                                  void *argument,
                                  size_t *count);

// In a handler, keeps its message, of any size, so that bellpull_recv_message can put the data in a
// buffer, then or later.
bellpull_status bellpull_keep(bellpull_worker *worker, bellpull_message **message);

// Makes a key of the bytes that the peer's bellpull_exposed_key gave.
bellpull_status bellpull_key_new(const void *data, size_t len, bellpull_key **key);

// The size of the memory that a key names.
bellpull_status bellpull_key_len(const bellpull_key *key, uint64_t *len);

// Frees a key. Requests that were started with it go on.
bellpull_status bellpull_key_free(bellpull_key *key);

// Writes bytes at `offset` in the peer's memory. They are copied before this returns, as by
// bellpull_send. bellpull_flush tells that they have arrived.
bellpull_status bellpull_put(bellpull_worker *worker,
                             const bellpull_endpoint *to,
                             const bellpull_key *key,
                             uint64_t offset,
                             const void *data,
                             size_t len);

// As bellpull_put, for the first `len` bytes of a buffer. The request ends when the buffer is free.
bellpull_status bellpull_put_buffer(bellpull_worker *worker,
                                    const bellpull_endpoint *to,
                                    const bellpull_key *key,
                                    uint64_t offset,
                                    bellpull_buffer *buffer,
                                    size_t len,
                                    bellpull_request **request);

// Fills the first `len` bytes of a buffer from `offset` in the peer's memory.
bellpull_status bellpull_get(bellpull_worker *worker,
                             const bellpull_endpoint *from,
                             const bellpull_key *key,
                             uint64_t offset,
                             bellpull_buffer *buffer,
                             size_t len,
                             bellpull_request **request);

// Adds to the uint64_t at `offset`, a multiple of 8. Its old value comes in the buffer's first 8
// bytes.
bellpull_status bellpull_fetch_add(bellpull_worker *worker,
                                   const bellpull_endpoint *at,
                                   const bellpull_key *key,
                                   uint64_t offset,
                                   uint64_t add,
                                   bellpull_buffer *buffer,
                                   bellpull_request **request);

// As bellpull_fetch_add, but sets the word to `desired` if it is `expected`.
bellpull_status bellpull_compare_swap(bellpull_worker *worker,
                                      const bellpull_endpoint *at,
                                      const bellpull_key *key,
                                      uint64_t offset,
                                      uint64_t expected,
                                      uint64_t desired,
                                      bellpull_buffer *buffer,
                                      bellpull_request **request);

// Keeps whatever follows on the endpoint from taking effect before its one-sided operations so far
// have. It does not wait.
bellpull_status bellpull_fence(bellpull_worker *worker, const bellpull_endpoint *endpoint);

// Allocates `len` zero bytes that a peer with their key may use. `rights` are BELLPULL_REMOTE_ flags.
bellpull_status bellpull_expose(const bellpull_context *context,
                                size_t len,
                                uint32_t rights,
                                bellpull_exposed **exposed);

// As bellpull_expose, for all of a GPU buffer, whose address must be a multiple of 8. The buffer is
// busy until bellpull_exposed_free.
bellpull_status bellpull_expose_gpu(const bellpull_context *context,
                                    bellpull_buffer *buffer,
                                    uint32_t rights,
                                    bellpull_exposed **exposed);

// What a peer needs for bellpull_key_new: under 64 bytes, which last as long as the handle.
bellpull_status bellpull_exposed_key(const bellpull_exposed *exposed,
                                     const void **data,
                                     size_t *len);

// Copies bytes out, from `offset`.
bellpull_status bellpull_exposed_read(const bellpull_exposed *exposed,
                                      size_t offset,
                                      void *data,
                                      size_t len);

// Copies bytes in, at `offset`.
bellpull_status bellpull_exposed_write(const bellpull_exposed *exposed,
                                       size_t offset,
                                       const void *data,
                                       size_t len);

// Reads the word at `offset`, a multiple of 8, in one piece.
bellpull_status bellpull_exposed_load(const bellpull_exposed *exposed,
                                      size_t offset,
                                      uint64_t *value);

// Writes the word at `offset`, a multiple of 8, in one piece.
bellpull_status bellpull_exposed_store(const bellpull_exposed *exposed,
                                       size_t offset,
                                       uint64_t value);

// Lets kernels that are already running see the puts that have arrived in GPU memory. Call it after
// the message that tells of them. For host memory it does nothing.
bellpull_status bellpull_exposed_flush(const bellpull_exposed *exposed);

// Ends every peer's access, and frees the memory or gives the GPU buffer back. A peer that uses the
// key afterwards gets an error, which ends its connection. The handle is over even if the card fails
// to let go. Then the memory is never freed or released.
bellpull_status bellpull_exposed_free(bellpull_exposed *exposed);

// As bellpull_buffer_wrap, for a device pointer to device, managed, pool or virtual memory. With no
// `release`, the memory may be freed whenever the buffer is not busy. NVIDIA's driver is loaded now;
// with none, the error says so.
bellpull_status bellpull_buffer_wrap_gpu(void *data,
                                         size_t len,
                                         bellpull_release release,
                                         void *argument,
                                         bellpull_buffer **buffer);

// Keeps the next request from touching a GPU buffer before all that is now queued on `stream` has
// ended. No call blocks for it. `stream` is a CUstream or cudaStream_t, or NULL for the default one,
// and its context must outlive the buffer. Without this, a request waits for no kernel.
bellpull_status bellpull_buffer_after(bellpull_buffer *buffer,
                                      void *stream);

// As bellpull_route, for the path that a GPU buffer takes on an open endpoint: "dma-buf",
// "nvidia-peermem", "cuda-ipc" or "staged". It registers the buffer, if that can be done.
bellpull_status bellpull_gpu_route(bellpull_worker *worker,
                                   const bellpull_endpoint *endpoint,
                                   bellpull_buffer *buffer,
                                   const char **path,
                                   const char **reason);

// The totals of all the worker's endpoints, with those that have been closed. The array lasts until
// the worker is next asked for counters. This goes through every endpoint, so it is for every second
// and not for every message.
bellpull_status bellpull_worker_counters(bellpull_worker *worker,
                                         const bellpull_counter **counters,
                                         size_t *count);

// As bellpull_worker_counters, for one endpoint, also after it has failed.
bellpull_status bellpull_endpoint_counters(bellpull_worker *worker,
                                           const bellpull_endpoint *endpoint,
                                           const bellpull_counter **counters,
                                           size_t *count);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* BELLPULL_H */
