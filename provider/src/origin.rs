//! The local end of the paths that a worker's DC and UD queues take.

use bellpull_driver::card::PathRequest;

use crate::device::{Local, Peer};
use crate::{Device, QpAddress, Result};

/// The port's address as it was when asked for. Two differ if a link flap has moved the GID.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Origin(Local);

impl Origin {
    /// Reads the port, which must be active.
    pub fn of(device: &Device) -> Result<Self> {
        device.local(Peer::Unknown).map(Self)
    }

    /// The largest packet.
    pub fn mtu(&self) -> u32 {
        self.0.mtu
    }

    /// The path to look for, or why there can be none.
    pub fn towards(&self, device: &Device, peer: &QpAddress) -> Result<PathRequest> {
        device.path_to(&self.0, peer)
    }
}
