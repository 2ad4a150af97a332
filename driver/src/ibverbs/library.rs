//! Loading libibverbs, and the pointers that it gives out.

use std::ffi::{OsStr, c_char, c_int, c_void};
use std::io;
use std::ptr::NonNull;
use std::sync::LazyLock;

use super::abi::{AhAttr, Async, DeviceAttr, GidSlot, PortAttr, QpAttr, QpInitAttr, SrqInitAttr};
use crate::error::{Error, ErrorKind, Result};

/// The environment variable that names another build of the library.
const OVERRIDE: &str = "BELLPULL_LIBIBVERBS";
const NAME: &str = "libibverbs.so.1";

/// An object that libibverbs allocated.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub(super) struct Handle(NonNull<c_void>);

// SAFETY: libibverbs lets any thread use any object.
unsafe impl Send for Handle {}
// SAFETY: as above.
unsafe impl Sync for Handle {}

impl Handle {
    /// As a member of a struct.
    pub fn address(self) -> usize {
        self.0.as_ptr().expose_provenance()
    }

    pub fn at(address: usize) -> Option<Self> {
        NonNull::new(std::ptr::with_exposed_provenance_mut(address)).map(Self)
    }

    /// # Safety
    /// The object must be live, with a `T` at this offset that never changes.
    pub unsafe fn member<T>(self, offset: usize) -> T {
        // SAFETY: the caller's promise.
        unsafe { self.0.byte_add(offset).cast::<T>().read() }
    }
}

/// The result of a call that makes an object.
pub(super) fn made(handle: Option<Handle>) -> io::Result<Handle> {
    handle.ok_or_else(io::Error::last_os_error)
}

/// The result of a call that gives an errno. Some providers negate it, and some calls give -1.
pub(super) fn status(code: c_int) -> io::Result<()> {
    match code {
        0 => Ok(()),
        -1 => Err(io::Error::last_os_error()),
        _ => Err(io::Error::from_raw_os_error(code.saturating_abs())),
    }
}

macro_rules! functions {
    (
        needed { $($name:ident($($argument:ty),*) $(-> $result:ty)?;)* }
        newer { $($newer:ident($($newer_argument:ty),*) -> $newer_result:ty;)* }
    ) => {
        /// The library's functions. It is never unloaded, as its providers cannot be.
        #[derive(Debug)]
        pub(super) struct Library {
            $(pub $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
            $(pub $newer: Option<unsafe extern "C" fn($($newer_argument),*) -> $newer_result>,)*
        }

        impl Library {
            /// # Safety
            /// The file must be libibverbs.
            unsafe fn load(file: &OsStr) -> Result<Self, libloading::Error> {
                // SAFETY: the caller's promise, and the types are those of `verbs.h`.
                unsafe {
                    let library = std::mem::ManuallyDrop::new(libloading::Library::new(file)?);
                    Ok(Self {
                        $($name: *library.get(stringify!($name))?,)*
                        $($newer: library.get(stringify!($newer)).ok().map(|it| *it),)*
                    })
                }
            }
        }
    };
}

functions! {
    needed {
        ibv_get_device_list(*mut c_int) -> *mut Option<Handle>;
        ibv_free_device_list(*mut Option<Handle>);
        ibv_get_device_name(Handle) -> *const c_char;
        ibv_open_device(Handle) -> Option<Handle>;
        ibv_close_device(Handle) -> c_int;
        ibv_query_device(Handle, *mut DeviceAttr) -> c_int;
        ibv_query_port(Handle, u8, *mut PortAttr) -> c_int;
        ibv_query_pkey(Handle, u8, c_int, *mut [u8; 2]) -> c_int;
        ibv_get_async_event(Handle, *mut Async) -> c_int;
        ibv_ack_async_event(*mut Async);
        ibv_alloc_pd(Handle) -> Option<Handle>;
        ibv_dealloc_pd(Handle) -> c_int;
        ibv_reg_mr(Handle, *mut u8, usize, u32) -> Option<Handle>;
        ibv_dereg_mr(Handle) -> c_int;
        ibv_create_comp_channel(Handle) -> Option<Handle>;
        ibv_destroy_comp_channel(Handle) -> c_int;
        ibv_get_cq_event(Handle, *mut Option<Handle>, *mut usize) -> c_int;
        ibv_ack_cq_events(Handle, u32);
        ibv_create_cq(Handle, c_int, usize, Option<Handle>, c_int) -> Option<Handle>;
        ibv_destroy_cq(Handle) -> c_int;
        ibv_create_srq(Handle, *mut SrqInitAttr) -> Option<Handle>;
        ibv_destroy_srq(Handle) -> c_int;
        ibv_create_qp(Handle, *mut QpInitAttr) -> Option<Handle>;
        ibv_modify_qp(Handle, *mut QpAttr, u32) -> c_int;
        ibv_destroy_qp(Handle) -> c_int;
        ibv_create_ah(Handle, *mut AhAttr) -> Option<Handle>;
        ibv_destroy_ah(Handle) -> c_int;
    }
    newer {
        ibv_reg_mr_iova2(Handle, *mut u8, usize, u64, u32) -> Option<Handle>;
        ibv_reg_dmabuf_mr(Handle, u64, usize, u64, c_int, u32) -> Option<Handle>;
        _ibv_query_gid_table(Handle, *mut GidSlot, usize, u32, usize) -> isize;
    }
}

impl Library {
    pub fn get() -> Result<&'static Self> {
        static LIBRARY: LazyLock<Result<Library>> = LazyLock::new(|| {
            let named = crate::environment::variable(OVERRIDE);
            // SAFETY: the file has the library's name, or the user vouches for it.
            unsafe { Library::load(named.as_deref().unwrap_or(NAME.as_ref())) }.map_err(missing)
        });
        LIBRARY.as_ref().map_err(Clone::clone)
    }
}

fn missing(error: libloading::Error) -> Error {
    let why = std::error::Error::source(&error).map_or(error.to_string(), ToString::to_string);
    Error::new(ErrorKind::Unsupported, format!("libibverbs could not be loaded: {why}")).hint(
        format_args!(
            "Install rdma-core (libibverbs1 and ibverbs-providers on Debian, libibverbs on Red \
             Hat), or name the file in {OVERRIDE}"
        ),
    )
}

/// An open device, which closes when its last object is gone.
#[derive(Debug)]
pub(super) struct Context {
    pub library: &'static Library,
    pub handle: Handle,
    pub owner: u32,
}

impl Context {
    /// A forked child shares the descriptor, and through it could destroy its parent's objects.
    pub fn is_forked(&self) -> bool {
        std::process::id() != self.owner
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        if !self.is_forked() {
            // SAFETY: whatever uses the device holds this context.
            unsafe { (self.library.ibv_close_device)(self.handle) };
        }
    }
}
