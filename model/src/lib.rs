//! A software ConnectX: a PCI function with firmware, queues and a wire.
//!
//! It refuses what a card refuses, and its timings say nothing about a card. A [`Model`] runs
//! inside this process; a [`Device`] is the same card for any other [`Host`].
//!
//! This crate is shared by bellpull's other crates and tests, and is not an API: applications name
//! a model as a device, such as `model:connectx-6-dx`.

mod builder;
mod device;
mod embedded;
mod firmware;
mod host;
mod queues;
mod record;
#[cfg(feature = "serve")]
mod serve;
mod stock;
mod transport;
mod wire;

use bellpull_driver::host::lock;

#[cfg(feature = "serve")]
#[doc(hidden)]
pub use serve::Server;
#[doc(hidden)]
pub use {
    bellpull_caps::profile::{Fault, Profile},
    builder::Builder,
    device::{Device, HealthFault, Observer, Statistics},
    embedded::Model,
    firmware::objects::Kind,
    host::{DmaFault, Host},
    record::Record,
    wire::{Fabric, Packet, Station, Wire, fuzz},
};
