//! Making a card.

use std::net::IpAddr;
use std::path::PathBuf;

use bellpull_caps::profile::{Fault, Profile};
use bellpull_driver::error::Result;

use crate::device::{Device, Observer};
use crate::embedded::Model;
use crate::host::Host;
use crate::wire::{Link, Wire};

/// A card to make: see [`Model::builder`].
#[must_use]
pub struct Builder {
    profile: Profile,
    wire: Wire,
    address: Option<IpAddr>,
    faults: Vec<Fault>,
    pcap: Option<PathBuf>,
    observers: Vec<Box<dyn Observer>>,
}

impl Builder {
    pub(crate) fn new(profile: Profile) -> Self {
        let faults = profile.faults.clone();
        Self { profile, wire: Wire::Udp, address: None, faults, pcap: None, observers: Vec::new() }
    }

    /// What the card is cabled to: [`Wire::Udp`], which is the default, or a `&Fabric`.
    pub fn wire(self, wire: impl Into<Wire>) -> Self {
        Self { wire: wire.into(), ..self }
    }

    /// Its address on the wire. By default it finds a free one, which on UDP is a loopback address.
    pub fn address(self, address: IpAddr) -> Self {
        Self { address: Some(address), ..self }
    }

    /// Adds a fault to those of the profile.
    pub fn fault(self, fault: Fault) -> Self {
        self.faults([fault])
    }

    /// Adds faults to those of the profile.
    pub fn faults(mut self, faults: impl IntoIterator<Item = Fault>) -> Self {
        self.faults.extend(faults);
        self
    }

    /// Writes every packet that the card puts on the wire to a pcap file, replacing that file.
    pub fn pcap(self, path: impl Into<PathBuf>) -> Self {
        Self { pcap: Some(path.into()), ..self }
    }

    /// Shows every command and work request to `observer`, after any earlier ones.
    pub fn observer(mut self, observer: impl Observer + 'static) -> Self {
        self.observers.push(Box::new(observer));
        self
    }

    /// Makes a card inside this process.
    pub fn build(self) -> Result<Model> {
        Model::new(self)
    }

    /// Makes a card for another host, such as a virtual machine.
    pub fn build_device(self, host: Box<dyn Host>) -> Result<Device> {
        let link_layer = self.profile.link_layer();
        let mut link = Link::open(&self.wire, self.address, link_layer)?;
        if let Some(path) = &self.pcap {
            link.capture_to(path, link_layer)?;
        }
        let mut device = Device::new(self.profile, host, link, self.observers);
        self.faults.into_iter().for_each(|fault| device.inject(fault));
        Ok(device)
    }
}
