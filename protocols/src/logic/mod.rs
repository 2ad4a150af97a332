//! Formats and bookkeeping that touch no queue, socket or clock.

pub mod credits;
pub mod frame;
pub mod greeting;
pub mod matching;
pub mod slab;
pub mod spares;
