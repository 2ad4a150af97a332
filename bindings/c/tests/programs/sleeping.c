// The descriptor and the waker, and signals, which a C program has as it was started with them.
#include "fixture.h"
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>

static void *wake(void *waker) {
    OK(bellpull_wake(waker));
    return NULL;
}

static void a_waker_makes_the_descriptor_readable(void) {
    struct pollfd watched = {.events = POLLIN};
    bellpull_waker *waker;
    pthread_t thread;
    bool may_sleep = false;
    OK(bellpull_descriptor(worker, &watched.fd));
    OK(bellpull_waker_new(worker, &waker));
    while (!may_sleep) {
        OK(bellpull_progress(worker, NULL));
        OK(bellpull_arm(worker, &may_sleep));
    }
    ASSERT(!pthread_create(&thread, NULL, wake, waker));
    ASSERT(poll(&watched, 1, 60000) == 1 && !pthread_join(thread, NULL));
    OK(bellpull_wake(waker));
    OK(bellpull_wait_for_work(worker, PATIENCE));
    OK(bellpull_waker_free(waker));
}

static volatile sig_atomic_t signals;
static void count(int number) { signals += number > 0; }

static int64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

static void a_signal_does_not_end_a_wait(void) {
    struct itimerval often = {{0, 2000}, {0, 2000}}, never = {0};
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = count}, NULL);
    setitimer(ITIMER_REAL, &often, NULL);
    int64_t start = now();
    GIVES(BELLPULL_TIMED_OUT, bellpull_wait_active(worker, 50 * BELLPULL_MILLISECOND));
    ASSERT(now() - start >= 50000000 && signals > 0);
    setitimer(ITIMER_REAL, &never, NULL);
    signal(SIGALRM, SIG_DFL), alarm(WATCHDOG);
}

// A thread that did not block it would take it, and its default action would end the process.
static void no_thread_of_the_librarys_takes_a_signal(void) {
    sigset_t set;
    sigemptyset(&set), sigaddset(&set, SIGUSR1);
    pthread_sigmask(SIG_BLOCK, &set, NULL);
    kill(getpid(), SIGUSR1);
    ASSERT(sigtimedwait(&set, NULL, &(struct timespec){.tv_sec = 60}) == SIGUSR1);
}

// The peer is this program again, which dies as soon as it is told to.
__attribute__((constructor)) static void be_the_peer(void) {
    const char *address = getenv("PEER_OF");
    if (!address) return;
    OK(bellpull_context_new(NULL, 0, 0, &context));
    OK(bellpull_worker_new(context, &worker));
    OK(bellpull_start_connect(worker, address, &near));
    bellpull_wait_active(worker, PATIENCE);
    _exit(0);
}

static void sending_to_a_dead_peer_is_an_error_and_no_sigpipe(void) {
    const char *address;
    bellpull_endpoint *peer;
    bellpull_status status;
    OK(bellpull_listener_address(worker, listener, &address));
    char *arguments[] = {"peer", NULL}, *variables[3] = {0};
    ASSERT(asprintf(&variables[0], "PEER_OF=%s", address) > 0);
    ASSERT(asprintf(&variables[1], "LD_LIBRARY_PATH=%s", getenv("LD_LIBRARY_PATH")) > 0);
    pid_t child = fork();
    if (child == 0) _exit(execve("/proc/self/exe", arguments, variables));
    OK(bellpull_accept(worker, listener, PATIENCE, &peer));
    OK(bellpull_send_active(worker, peer, 0, NULL, 0, NULL, 0));
    while (waitpid(child, NULL, WNOHANG) == 0) bellpull_wait_for_work(worker, BELLPULL_MILLISECOND);
    while ((status = bellpull_send(worker, peer, 1, "hello?", 6)) == BELLPULL_OK)
        OK(bellpull_progress(worker, NULL));
    ASSERT(status == BELLPULL_UNREACHABLE && counter(peer, "failures") == 1);
}

static void run(void) {
    a_waker_makes_the_descriptor_readable();
    a_signal_does_not_end_a_wait();
    no_thread_of_the_librarys_takes_a_signal();
    sending_to_a_dead_peer_is_an_error_and_no_sigpipe();
}
