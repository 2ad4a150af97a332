//! What the owner of a PCI function chooses, where a kernel would otherwise have chosen.

use std::net::IpAddr;
use std::time::Duration;

use crate::error::{Error, ErrorKind, Result};

/// Longer waits are no deadline at all, and would overflow the clock.
const LONGEST_WAIT: Duration = Duration::from_secs(24 * 60 * 60);

/// How to bring a card up. The addresses and the MTU are for RoCE: an InfiniBand port gets its
/// own from the subnet manager.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    /// How long firmware may take over one command, and half of what it may take to start.
    pub command_timeout: Duration,
    /// The time between health checks. Firmware counts as dead after three that find it still.
    pub health_interval: Duration,
    /// The port's IP address. Without one it keeps those in the card's table, or else takes the
    /// link-local IPv6 address of its MAC.
    pub address: Option<IpAddr>,
    /// The port's MAC, in place of the card's own.
    pub mac: Option<[u8; 6]>,
    /// The largest IP packet, as `ip link` counts it, in place of the card's own.
    pub mtu: Option<u32>,
}

impl Default for Settings {
    /// The times are Linux's.
    fn default() -> Self {
        Self {
            command_timeout: Duration::from_secs(60),
            health_interval: Duration::from_secs(2),
            address: None,
            mac: None,
            mtu: None,
        }
    }
}

impl Settings {
    pub(super) fn check(&self) -> Result<()> {
        let is_wait = |time: Duration| !time.is_zero() && time <= LONGEST_WAIT;
        let text = match (self.address.map(|address| address.to_canonical()), self.mac) {
            _ if !is_wait(self.command_timeout) || !is_wait(self.health_interval) => {
                "the command time-out and the health interval must be over zero and at most a day"
                    .to_owned()
            }
            (Some(address), _) if address.is_unspecified() || address.is_multicast() => {
                format!("{address} cannot be a port's own address")
            }
            (_, Some(mac)) if !is_unicast(mac) => {
                format!("{} is zero or multicast, and cannot be a port's MAC", show_mac(mac))
            }
            _ => return Ok(()),
        };
        Err(Error::new(ErrorKind::InvalidInput, text))
    }
}

pub(super) fn is_unicast(mac: [u8; 6]) -> bool {
    mac != [0; 6] && mac[0] & 1 == 0
}

pub(super) fn show_mac(mac: [u8; 6]) -> String {
    mac.map(|byte| format!("{byte:02x}")).join(":")
}
