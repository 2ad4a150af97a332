//! Tests that cross bellpull's crates.

pub mod bench;
pub mod guest;
pub mod headers;
pub mod needs;
