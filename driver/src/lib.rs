//! Hardware formats and the ways to reach an mlx5 (ConnectX) card.
//!
//! This crate is shared by bellpull's other crates and is not an API: applications use
//! `bellpull`, or `bellpull-provider` for raw queues. Only what those two re-export is promised
//! to stay.

#[doc(hidden)]
pub mod card;
#[doc(hidden)]
pub mod command;
#[doc(hidden)]
pub mod environment;
#[doc(hidden)]
pub mod error;
#[doc(hidden)]
pub mod format;
#[doc(hidden)]
pub mod host;
#[doc(hidden)]
pub mod ibverbs;
#[doc(hidden)]
pub mod kernel;
#[doc(hidden)]
pub mod locked;
#[doc(hidden)]
pub mod memory;
#[doc(hidden)]
pub mod mmio;
#[doc(hidden)]
pub mod pci;
#[doc(hidden)]
pub mod vfio;
