//! Reaching a card through the kernel's `mlx5_ib` driver, without libibverbs or privilege.
//!
//! Domains, memory regions, completion queues and UD are made through the ordinary verbs. RC queue
//! pairs, shared receive queues and indirect keys are made through DevX; without DevX the first
//! two go through the verbs as well. Rings and doorbells are ours either way.
//!
//! Linux 5.4 is enough: each newer ioctl method has an older way beside it.

pub(crate) mod abi;
pub(crate) mod advice;
mod attributes;
mod card;
mod channel;
mod completions;
mod context;
mod devx;
mod dma_buf;
mod doorbells;
mod events;
mod open;
mod port;
mod queues;
mod sysfs;
mod table;
mod unclaimed;
mod verbs;
pub mod watch;

pub use attributes::Attributes;
pub(crate) use attributes::numbers;
pub use card::KernelCard;
pub use open::{Interface, open};
pub(crate) use port::{mtu_bytes, mtu_code};
pub(crate) use sysfs::link_name;
pub use sysfs::{Device, PortSummary, find, list};
pub use unclaimed::{Unclaimed, unclaimed};
