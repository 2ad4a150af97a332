//! One-sided operations, on memory that a peer has exposed.

use std::ffi::c_void;

use bellpull::RemoteKey;

use crate::arguments::{bytes, needed, place};
use crate::buffer::Buffer;
use crate::endpoints::Endpoint;
use crate::handles::{Named, Table};
use crate::request::{Request, post, start};
use crate::status::{Result, Status, call};
use crate::worker::{Worker, call_on};

/// The name of a peer's exposed memory. It works on every connection to the context that exposed it.
pub struct Key(RemoteKey);

impl Named for Key {
    const NAME: &str = "key";
}

static KEYS: Table<Key> = Table::new();

/// An atomic's word.
const WORD: usize = 8;

impl Worker {
    #[inline(always)]
    fn target(
        &mut self,
        peer: *const Endpoint,
        key: *const Key,
    ) -> Result<(bellpull::Endpoint, &'static RemoteKey)> {
        Ok((self.endpoints.get(peer)?, &KEYS.get(key)?.0))
    }
}

/// Makes a key of the bytes that the peer's bellpull_exposed_key gave.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bellpull_key_new(
    data: *const c_void,
    len: usize,
    key: Option<&mut *mut Key>,
) -> Status {
    call(|| {
        let out = place(key, "key")?;
        // SAFETY: the header's contract.
        *out = KEYS.insert(Key(RemoteKey::from_bytes(unsafe { bytes(data, len, "data") }?)?))?;
        Ok(())
    })
}

/// The size of the memory that a key names.
#[unsafe(no_mangle)]
pub extern "C" fn bellpull_key_len(key: *const Key, len: Option<&mut u64>) -> Status {
    call(|| {
        *needed(len, "len")? = KEYS.get(key)?.0.len();
        Ok(())
    })
}

/// Frees a key. Requests that were started with it go on.
#[unsafe(no_mangle)]
pub extern "C" fn bellpull_key_free(key: *mut Key) -> Status {
    call(|| KEYS.remove(key).map(drop))
}

/// Writes bytes at `offset` in the peer's memory. They are copied before this returns, as by
/// bellpull_send. bellpull_flush tells that they have arrived.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bellpull_put(
    worker: *mut Worker,
    to: *const Endpoint,
    key: *const Key,
    offset: u64,
    data: *const c_void,
    len: usize,
) -> Status {
    call_on(worker, |worker| {
        let (to, key) = worker.target(to, key)?;
        // SAFETY: the header's contract.
        Ok(worker.core.put(to, key, offset, unsafe { bytes(data, len, "data") }?)?)
    })
}

/// As bellpull_put, for the first `len` bytes of a buffer. The request ends when the buffer is free.
#[unsafe(no_mangle)]
pub extern "C" fn bellpull_put_buffer(
    worker: *mut Worker,
    to: *const Endpoint,
    key: *const Key,
    offset: u64,
    buffer: *mut Buffer,
    len: usize,
    request: Option<&mut *mut Request>,
) -> Status {
    start(
        worker,
        (buffer, len),
        request,
        |worker| worker.target(to, key),
        |core, (to, key), memory| post!(core, memory, put_buffer | put_gpu(to, key, offset)),
    )
}

/// Fills the first `len` bytes of a buffer from `offset` in the peer's memory.
#[unsafe(no_mangle)]
pub extern "C" fn bellpull_get(
    worker: *mut Worker,
    from: *const Endpoint,
    key: *const Key,
    offset: u64,
    buffer: *mut Buffer,
    len: usize,
    request: Option<&mut *mut Request>,
) -> Status {
    start(
        worker,
        (buffer, len),
        request,
        |worker| worker.target(from, key),
        |core, (from, key), memory| post!(core, memory, get | get_gpu(from, key, offset)),
    )
}

/// Adds to the uint64_t at `offset`, a multiple of 8. Its old value comes in the buffer's first 8
/// bytes.
#[unsafe(no_mangle)]
pub extern "C" fn bellpull_fetch_add(
    worker: *mut Worker,
    at: *const Endpoint,
    key: *const Key,
    offset: u64,
    add: u64,
    buffer: *mut Buffer,
    request: Option<&mut *mut Request>,
) -> Status {
    start(
        worker,
        (buffer, WORD),
        request,
        |worker| worker.target(at, key),
        |core, (at, key), memory| {
            post!(core, memory, fetch_add | fetch_add_gpu(at, key, offset, add))
        },
    )
}

/// As bellpull_fetch_add, but sets the word to `desired` if it is `expected`.
#[unsafe(no_mangle)]
pub extern "C" fn bellpull_compare_swap(
    worker: *mut Worker,
    at: *const Endpoint,
    key: *const Key,
    offset: u64,
    expected: u64,
    desired: u64,
    buffer: *mut Buffer,
    request: Option<&mut *mut Request>,
) -> Status {
    start(
        worker,
        (buffer, WORD),
        request,
        |worker| worker.target(at, key),
        |core, (at, key), memory| {
            post!(core, memory, compare_swap | compare_swap_gpu(at, key, offset, expected, desired))
        },
    )
}

/// Keeps whatever follows on the endpoint from taking effect before its one-sided operations so far
/// have. It does not wait.
#[unsafe(no_mangle)]
pub extern "C" fn bellpull_fence(worker: *mut Worker, endpoint: *const Endpoint) -> Status {
    call_on(worker, |worker| Ok(worker.core.fence(worker.endpoints.get(endpoint)?)?))
}
