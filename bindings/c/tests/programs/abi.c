// Numbers and layouts that programs have been compiled with. Lines may be added here, and none changed.
#include "fixture.h"

#define IS(name, value) _Static_assert(BELLPULL_##name == value, #name)
#define AT(type, field, offset) _Static_assert(offsetof(bellpull_##type, field) == offset, #field)

IS(OK, 0); IS(PENDING, 1); IS(WOULD_BLOCK, 2); IS(INVALID_INPUT, 3); IS(BUSY, 4); IS(NOT_FOUND, 5);
IS(UNSUPPORTED, 6); IS(REFUSED, 7); IS(TIMED_OUT, 8); IS(EXHAUSTED, 9); IS(UNREACHABLE, 10);
IS(CLOSED, 11); IS(CANCELLED, 12); IS(TRUNCATED, 13); IS(PROTOCOL, 14); IS(DEVICE, 15); IS(IO, 16);
IS(PANIC, 17);
IS(STATE_CONNECTING, 1); IS(STATE_OPEN, 2); IS(STATE_CLOSING, 3); IS(STATE_CLOSED, 4);
IS(REMOTE_READ, 1); IS(REMOTE_WRITE, 2); IS(REMOTE_ATOMIC, 4); IS(IGNORE_ENVIRONMENT, 1);

AT(info, size, 0); AT(info, peer, 8); AT(info, tag, 16); AT(info, len, 24); AT(info, buffer, 32);
AT(active, size, 0); AT(active, peer, 8); AT(active, id, 16); AT(active, header, 24);
AT(active, header_len, 32); AT(active, data, 40); AT(active, len, 48);
AT(setting, name, 0); AT(setting, value, 8); AT(counter, name, 0); AT(counter, value, 8);
_Static_assert(sizeof(bellpull_status) == 4 && sizeof(bellpull_state) == 4, "enums");
_Static_assert(sizeof(bellpull_setting) == 16 && sizeof(bellpull_counter) == 16, "array elements");

// The first release's info, and a later one's: nothing is written beyond the first's 40 bytes.
static void run(void) {
    bellpull_buffer *buffer = counting(8, 0);
    bellpull_request *request;
    for (size_t size = 40; size <= 48; size += 8) {
        union { bellpull_info info; uint64_t words[8]; } it = {.words = {size, [5] = 77}};
        OK(bellpull_send_buffer(worker, near, 5, buffer, 8, &request));
        OK(bellpull_wait(worker, request, PATIENCE, &it.info));
        ASSERT(it.words[0] == size && it.words[2] == 5 && it.words[3] == 8 && it.words[5] == 77);
    }
    OK(bellpull_buffer_free(buffer));
    unsigned part;
    ASSERT(sscanf(bellpull_version(), "%u.%u.%u", &part, &part, &part) == 3);
}
