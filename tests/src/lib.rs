//! Tests that cross bellpull's crates.

pub mod bench;
pub mod cuda;
pub mod guest;
pub mod headers;
pub mod needs;
pub mod process;
pub mod unmapping;

/// The programs in the README and the manual run as tests.
#[cfg(doctest)]
#[doc = concat!(include_str!("../../README.md"), include_str!("../../docs/shm-and-tcp.md"), include_str!("../../docs/messaging.md"), include_str!("../../docs/one-sided.md"), include_str!("../../docs/gpu.md"), include_str!("../../docs/memory.md"), include_str!("../../docs/operating.md"))]
struct Manual;

#[cfg(doctest)]
#[doc = include_str!("../../docs/raw-queues.md")]
struct RawQueues;

#[cfg(doctest)]
#[doc = concat!(include_str!("../../docs/guide.md"), include_str!("../../docs/async.md"))]
struct Guide;

pub mod sleeping;
