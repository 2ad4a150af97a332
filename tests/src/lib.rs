//! Tests that cross bellpull's crates.
