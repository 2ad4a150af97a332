//! The messaging API on the model: one conformance suite, which every transport passes.

#[macro_use]
mod suite;

mod active;
mod cancelling;
mod card;
mod cardless;
mod choosing;
mod closing;
mod connecting;
mod counters;
mod credits;
mod fabric;
mod failures;
mod futures;
mod gpu;
mod guards;
mod heap;
mod liveness;
mod logs;
mod matching;
mod meeting;
mod memory;
mod monitor;
mod one_sided;
mod ownership;
mod profiles;
mod random;
mod resources;
mod rig;
mod scale;
mod sizes;
mod sleeping;
mod soft_roce;
mod strangers;
mod strangers_on_ud;
mod threads;
