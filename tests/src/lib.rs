//! Tests that cross bellpull's crates.

pub mod headers;
pub mod needs;
