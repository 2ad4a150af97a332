// Memory from CUDA's driver. It prints the path that that takes.
#include "fixture.h"
#include <cuda.h>

#define CUDA(call) GIVES(CUDA_SUCCESS, call)

static int releases;

static void release(void *memory) {
    CUDA(cuMemFree((CUdeviceptr)memory));
    releases++;
}

static void run(void) {
    CUcontext primary;
    CUdeviceptr address;
    CUDA(cuInit(0));
    CUDA(cuDevicePrimaryCtxRetain(&primary, 0));
    CUDA(cuCtxPushCurrent(primary));
    CUDA(cuMemAlloc(&address, LARGE));

    bellpull_buffer *gpu, *in = counting(LARGE, 0), *out = counting(LARGE, 100);
    bellpull_request *send, *recv;
    const char *path;
    GIVES(BELLPULL_INVALID_INPUT, bellpull_buffer_wrap_gpu(bytes(in), 8, release, NULL, &gpu));
    OK(bellpull_buffer_wrap_gpu((void *)address, LARGE, release, (void *)address, &gpu));
    ASSERT(bytes(gpu) == (void *)address);
    OK(bellpull_gpu_route(worker, near, gpu, &path, NULL));
    puts(path);

    OK(bellpull_send_buffer(worker, near, 1, out, LARGE, &send));
    OK(bellpull_recv(worker, far, 1, BELLPULL_EXACT_TAG, gpu, LARGE, &recv));
    finish(send), finish(recv);
    OK(bellpull_buffer_after(gpu, NULL));
    OK(bellpull_send_buffer(worker, near, 2, gpu, LARGE, &send));
    OK(bellpull_recv(worker, far, 2, BELLPULL_EXACT_TAG, in, LARGE, &recv));
    finish(send), finish(recv);
    ASSERT(!memcmp(bytes(in), bytes(out), LARGE));

    bellpull_exposed *exposed;
    bellpull_key *key;
    const void *data;
    size_t len;
    char text[4];
    INVALID("not GPU memory", bellpull_expose_gpu(context, in, BELLPULL_REMOTE_WRITE, &exposed));
    OK(bellpull_expose_gpu(context, gpu, BELLPULL_REMOTE_WRITE, &exposed));
    GIVES(BELLPULL_BUSY, bellpull_buffer_free(gpu));
    OK(bellpull_exposed_key(exposed, &data, &len));
    OK(bellpull_key_new(data, len, &key));
    OK(bellpull_put(worker, near, key, 8, "ding", 4));
    OK(bellpull_flush(worker, near, PATIENCE));
    OK(bellpull_exposed_flush(exposed));
    OK(bellpull_exposed_read(exposed, 8, text, 4));
    OK(bellpull_exposed_free(exposed));
    ASSERT(bytes(gpu) == (void *)address);
    ASSERT(!memcmp(text, "ding", 4) && releases == 0);
    OK(bellpull_buffer_free(gpu));
    ASSERT(releases == 1);
}
