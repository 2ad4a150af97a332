//! A card that is bound to `vfio-pci`, and so belongs to this process alone.

pub(crate) mod abi;
mod function;
mod group;
mod host;
mod interrupts;
mod ioctl;
mod iommu;
mod iova;
mod name;

use std::path::Path;
use std::time::{Duration, Instant};

use self::function::VfioFunction;
use self::host::HostFunction;
use crate::card::{Card, PortState};
use crate::error::{Error, Result};
use crate::pci::{PciCard, Settings};

/// How long a link has to train after the reset, and a subnet manager to find the port.
const LINK_WAIT: Duration = Duration::from_secs(20);

/// Opens and brings up the card `ADDRESS[,ip=A][,mac=M][,mtu=N]`, the part of a device's name
/// after `vfio:`. The options override `settings`.
///
/// Opening resets the card and so drops its link. This waits up to 20 seconds for a port to
/// become active, and then returns the card in whatever state its ports are.
pub fn open(device: &str, settings: &Settings) -> Result<PciCard> {
    let (address, settings) =
        name::parse(device, settings).map_err(|error| error.context(format!("vfio:{device}")))?;
    let name = format!("vfio:{address}");
    let named = |error: Error| error.context(&name);
    let host = HostFunction::find(Path::new("/sys/bus/pci/devices"), &address).map_err(named)?;
    let function = VfioFunction::open(name.clone(), host).map_err(named)?;
    let card = PciCard::open(Box::new(function), &settings)?;

    let deadline = Instant::now() + LINK_WAIT;
    while !has_active_port(&card)? && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(50));
    }
    Ok(card)
}

fn has_active_port(card: &PciCard) -> Result<bool> {
    for number in 1..=card.capabilities().ports {
        if card.port(number)?.state == PortState::Active {
            return Ok(true);
        }
    }
    Ok(false)
}
