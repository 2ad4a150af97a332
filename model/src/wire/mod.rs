//! What joins cards: packets, the two wires, their faults and the capture.

mod capture;
mod fabric;
pub mod fuzz;
mod link;
pub(crate) mod packet;
mod psn;
mod queue;
pub(crate) mod route;
mod udp;

pub use fabric::{Fabric, Packet};
pub(crate) use link::Link;
pub(crate) use psn::Psn;
pub use route::Station;

/// What a card is cabled to.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub enum Wire {
    /// RoCE v2 over a UDP socket, which reaches other processes, other hosts and Soft-RoCE.
    #[default]
    Udp,
    /// Other cards in this process.
    Memory(Fabric),
}

impl From<&Fabric> for Wire {
    fn from(fabric: &Fabric) -> Self {
        Self::Memory(fabric.clone())
    }
}

impl From<Fabric> for Wire {
    fn from(fabric: Fabric) -> Self {
        Self::Memory(fabric)
    }
}
