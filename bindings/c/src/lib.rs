//! bellpull as a C library. See `docs/c.md`.
//!
//! `include/bellpull.h` is made from this source, so the comments on what it exports are for C
//! programmers. Its opening comment, in `cbindgen.toml`, is the contract of every `unsafe` function.

#![allow(clippy::missing_safety_doc, reason = "the header has one contract for all")]

#[cfg(not(panic = "unwind"))]
compile_error!("a panic must become BELLPULL_PANIC, which takes panic = \"unwind\"");

mod arguments;
mod endpoints;
mod handles;

// These stand apart so that they keep their order, which is the header's.
mod status;

mod context;

mod worker;

mod connect;

mod connection;

mod buffer;

mod tagged;

mod request;

mod active;

mod one_sided;

mod exposed;

mod gpu;

mod counters;

#[cfg(test)]
mod tests;
