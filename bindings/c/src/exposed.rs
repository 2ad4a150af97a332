//! Memory that peers may reach.

use std::ffi::c_void;

use bellpull::{Access, ExposedGpu};

use crate::arguments::{bytes, bytes_mut, needed, place};
use crate::buffer::{BUFFERS, Buffer, Memory};
use crate::context::{CONTEXTS, Context};
use crate::handles::{Claim, Named, Table};
use crate::status::{Result, Status, call};

/// A peer that has the key may get.
pub const BELLPULL_REMOTE_READ: u32 = 1;
/// A peer that has the key may put.
pub const BELLPULL_REMOTE_WRITE: u32 = 2;
/// A peer that has the key may use atomics.
pub const BELLPULL_REMOTE_ATOMIC: u32 = 4;

/// Memory that peers may reach at any time. Bytes are copied in and out, and a copy that races with a
/// peer may see some old bytes and some new.
pub struct Exposed {
    region: Region,
    key: Vec<u8>,
}

enum Region {
    Host(bellpull::Exposed),
    Gpu(ExposedGpu, Claim<Buffer>),
}

impl Region {
    fn core(&self) -> &bellpull::Exposed {
        match self {
            Self::Host(it) => it,
            Self::Gpu(it, _) => it,
        }
    }

    fn into_handle(self) -> Result<*mut Exposed> {
        EXPOSED.insert(Exposed { key: self.core().key().to_bytes(), region: self })
    }
}

impl Named for Exposed {
    const NAME: &str = "exposed memory";
}

static EXPOSED: Table<Exposed> = Table::new();

fn call_on(exposed: *const Exposed, body: impl FnOnce(&bellpull::Exposed) -> Result) -> Status {
    call(|| body(EXPOSED.get(exposed)?.region.core()))
}

fn access(rights: u32) -> Result<Access> {
    if rights & !(BELLPULL_REMOTE_READ | BELLPULL_REMOTE_WRITE | BELLPULL_REMOTE_ATOMIC) != 0 {
        let text =
            format_args!("the rights {rights:#x} have a bit that is no BELLPULL_REMOTE_ flag");
        return Err(Status::InvalidInput.saying(text));
    }
    let grant = |access, bit: u32, add: fn(Access) -> Access| match rights & bit {
        0 => access,
        _ => add(access),
    };
    let access = grant(Access::LOCAL, BELLPULL_REMOTE_READ, Access::remote_read);
    let access = grant(access, BELLPULL_REMOTE_WRITE, Access::remote_write);
    Ok(grant(access, BELLPULL_REMOTE_ATOMIC, Access::remote_atomic))
}

/// Allocates `len` zero bytes that a peer with their key may use. `rights` are BELLPULL_REMOTE_ flags.
#[unsafe(no_mangle)]
pub extern "C" fn bellpull_expose(
    context: *const Context,
    len: usize,
    rights: u32,
    exposed: Option<&mut *mut Exposed>,
) -> Status {
    call(|| {
        let out = place(exposed, "exposed")?;
        let memory = CONTEXTS.get(context)?.core.expose(len, access(rights)?)?;
        *out = Region::Host(memory).into_handle()?;
        Ok(())
    })
}

/// As bellpull_expose, for all of a GPU buffer, whose address must be a multiple of 8. The buffer is
/// busy until bellpull_exposed_free.
#[unsafe(no_mangle)]
pub extern "C" fn bellpull_expose_gpu(
    context: *const Context,
    buffer: *mut Buffer,
    rights: u32,
    exposed: Option<&mut *mut Exposed>,
) -> Status {
    call(|| {
        let out = place(exposed, "exposed")?;
        let (context, access) = (&CONTEXTS.get(context)?.core, access(rights)?);
        BUFFERS.with(buffer, |buffer| buffer.on_gpu().map(drop))?;
        let mut buffer = BUFFERS.claim(buffer)?;
        let Some(Memory::Gpu(memory)) = buffer.memory.take() else {
            return Err(Status::Busy.because(c"another thread is using the buffer"));
        };
        match context.expose_gpu(memory, access) {
            Ok(memory) => *out = Region::Gpu(memory, buffer).into_handle()?,
            Err(failure) => {
                let error = failure.error().clone();
                buffer.memory = failure.into_buffer().map(Memory::Gpu);
                buffer.release();
                return Err(error.into());
            }
        }
        Ok(())
    })
}

/// What a peer needs for bellpull_key_new: under 64 bytes, which last as long as the handle.
#[unsafe(no_mangle)]
pub extern "C" fn bellpull_exposed_key(
    exposed: *const Exposed,
    data: Option<&mut *const c_void>,
    len: Option<&mut usize>,
) -> Status {
    call(|| {
        let (data, len) = (needed(data, "data")?, needed(len, "len")?);
        let key = &EXPOSED.get(exposed)?.key;
        (*data, *len) = (key.as_ptr().cast(), key.len());
        Ok(())
    })
}

/// Copies bytes out, from `offset`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bellpull_exposed_read(
    exposed: *const Exposed,
    offset: usize,
    data: *mut c_void,
    len: usize,
) -> Status {
    // SAFETY: the header's contract.
    call_on(exposed, |memory| Ok(memory.read(offset, unsafe { bytes_mut(data, len, "data") }?)?))
}

/// Copies bytes in, at `offset`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bellpull_exposed_write(
    exposed: *const Exposed,
    offset: usize,
    data: *const c_void,
    len: usize,
) -> Status {
    // SAFETY: the header's contract.
    call_on(exposed, |memory| Ok(memory.write(offset, unsafe { bytes(data, len, "data") }?)?))
}

/// Reads the word at `offset`, a multiple of 8, in one piece.
#[unsafe(no_mangle)]
pub extern "C" fn bellpull_exposed_load(
    exposed: *const Exposed,
    offset: usize,
    value: Option<&mut u64>,
) -> Status {
    call_on(exposed, |memory| {
        *needed(value, "value")? = memory.load(offset)?;
        Ok(())
    })
}

/// Writes the word at `offset`, a multiple of 8, in one piece.
#[unsafe(no_mangle)]
pub extern "C" fn bellpull_exposed_store(
    exposed: *const Exposed,
    offset: usize,
    value: u64,
) -> Status {
    call_on(exposed, |memory| Ok(memory.store(offset, value)?))
}

/// Lets kernels that are already running see the puts that have arrived in GPU memory. Call it after
/// the message that tells of them. For host memory it does nothing.
#[unsafe(no_mangle)]
pub extern "C" fn bellpull_exposed_flush(exposed: *const Exposed) -> Status {
    call(|| match &EXPOSED.get(exposed)?.region {
        Region::Host(_) => Ok(()),
        Region::Gpu(memory, _) => Ok(memory.flush()?),
    })
}

/// Ends every peer's access, and frees the memory or gives the GPU buffer back. A peer that uses the
/// key afterwards gets an error, which ends its connection. The handle is over even if the card fails
/// to let go. Then the memory is never freed or released.
#[unsafe(no_mangle)]
pub extern "C" fn bellpull_exposed_free(exposed: *mut Exposed) -> Status {
    call(|| match EXPOSED.remove(exposed)?.map(|it| it.region) {
        None => Ok(()),
        Some(Region::Host(memory)) => Ok(memory.revoke()?),
        Some(Region::Gpu(memory, mut buffer)) => {
            buffer.memory = Some(Memory::Gpu(memory.into_buffer()?));
            buffer.release();
            Ok(())
        }
    })
}
