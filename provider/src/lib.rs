//! Raw mlx5 queues and memory keys, for those who want no protocol on top.
//!
//! A [`Device`] makes a [`Cq`], and a `Cq` makes the queue pairs that complete on it. Posting
//! writes the work request and rings the doorbell; polling reads the completion ring. Neither
//! makes a system call, allocates or takes a lock. Queues belong to the thread that made them,
//! and each `Cq` has a doorbell register of its own.
//!
//! ```no_run
//! use std::time::Duration;
//! use bellpull_provider::{Access, Device, Post};
//!
//! let device = Device::open("mlx5_0")?;
//! let target = device.alloc(4096, Access::LOCAL.remote_write())?;
//! let mut cq = device.cq()?;
//! let (mut a, mut b) = (cq.rc_qp().build()?, cq.rc_qp().build()?);
//! a.connect(&b.address())?;
//! b.connect(&a.address())?;
//!
//! a.write_inline(b"ding", target.remote(), Post::signalled(1))?;
//! cq.wait(Duration::from_secs(5))?.result()?;
//! # Ok::<(), bellpull_provider::Error>(())
//! ```

mod address;
mod cache;
mod cq;
mod device;
mod dma_buf;
#[cfg(feature = "cuda")]
#[doc(hidden)]
pub mod gpu;
mod memory;
mod origin;
mod qp;
mod region;
mod relay;
mod ring;
mod srq;

pub use address::QpAddress;
pub use bellpull_driver::card::Doorbell;
pub use bellpull_driver::error::{Error, ErrorKind, Result};
pub use cache::CacheStatistics;
pub use cq::{Completion, Cq, Operation};
pub use device::{Device, DeviceBuilder};
pub use memory::{Access, IndirectKey, LocalKey, MemoryKey, Remote, Sge};
pub use qp::{
    DcDestination, DcInitiator, DcInitiatorBuilder, DcTarget, DcTargetBuilder, Post, RcQp,
    RcQpBuilder, UdDestination, UdQp, UdQpBuilder,
};
pub use region::Region;
pub use srq::Srq;

/// What `bellpull` needs from the layers below. No part of the API.
#[doc(hidden)]
pub mod internal {
    pub use bellpull_caps::plan::Plan;
    pub use bellpull_caps::{host, known, plan, trial};
    pub use bellpull_driver::card::{DmaBuf, DmaBufWay, Engine, Event, Path, PathRequest};
    pub use bellpull_driver::environment;
    pub use bellpull_driver::host::{lock, pin_this_thread};
    pub use bellpull_driver::memory::{Arena, Block};
    pub use bellpull_driver::pci::PciFunction;

    pub use crate::cache::{CacheSettings, CachedKey};
    pub use crate::device::host::this as this_host;
    pub use crate::origin::Origin;
    pub use crate::ring::copy::copy_bytes;
}
