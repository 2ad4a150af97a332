//! The provider's raw queues, on the model.

mod atomics;
mod counters;
mod damage;
mod datagrams;
mod dc;
mod dc_failures;
mod dc_rig;
mod dma_buf;
mod doorbells;
mod events;
mod failures;
mod keys;
mod limits;
mod pages;
mod plans;
mod properties;
mod rig;
mod transfers;
