//! Tests that cross bellpull's crates.

pub mod guest;
pub mod headers;
pub mod needs;
