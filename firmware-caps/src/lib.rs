//! Card profiles, and the pure function from a card's capabilities to a queue plan.
//!
//! This crate is shared by bellpull's other crates and is not an API: applications use
//! `bellpull`, or `bellpull-provider` for raw queues.

#[doc(hidden)]
pub mod plan;
#[cfg(feature = "profiles")]
#[doc(hidden)]
pub mod profile;
