//! Probing this host's devices. All traffic goes from a port to itself, and so stays in the card.

mod facts;
mod trials;

use std::path::Path;

use bellpull::raw::internal::known::Known;
use bellpull::raw::internal::plan::State;
use bellpull::raw::internal::trial::Trial;
use bellpull::raw::{self, DeviceBuilder};
use bellpull_driver::card::{Card, LinkLayer};
use bellpull_driver::error::{Error, ErrorKind, Result};
use bellpull_driver::{ibverbs, kernel};
use bellpull_model::{Fabric, Fault, Model, Profile};

use super::report::Level::{Note, Problem, Warning};
use super::report::{Device, Port, Transport};
use super::{findings, sysfs};
use facts::{claims, describe_interface, describe_ports, listed, set_gids};
use trials::{try_doorbells, try_transports};

/// A device's report, and what `--save` needs besides.
pub struct Probed {
    pub report: Device,
    pub open: Option<raw::Device>,
    /// Empty if the port could carry no traffic.
    pub trials: Vec<Trial>,
}

pub struct Prober<'a> {
    pub builder: &'a DeviceBuilder,
    pub known: &'a Known,
}

impl Prober<'_> {
    /// A name that is no device is the user's mistake. A device that will not open is a finding.
    pub fn named(&self, name: &str, faults: &[Fault]) -> Result<Probed> {
        match name.split_once(':') {
            Some(("vfio", address)) => self.of_vfio(name, address),
            Some(("model", profile)) => self.of_model(name, Profile::load(profile)?, faults),
            Some(("verbs", device)) => {
                let (found, port) = find(device)?;
                Ok(self.through_verbs(&found, port))
            }
            _ => find(name).map(|(found, port)| self.of_kernel(&found, port)),
        }
    }

    pub fn of_model(&self, name: &str, profile: Profile, faults: &[Fault]) -> Result<Probed> {
        let [major, minor, subminor] = profile.firmware;
        let report = Device {
            part_id: Some(profile.part_id),
            mlx5: Some(true),
            firmware: Some(format!("{major}.{minor}.{subminor:04}")),
            board_id: Some(profile.board_id.clone()).filter(|id| !id.is_empty()),
            ..Device::named(name)
        };
        // A wire of its own, which needs no socket.
        let model = Model::builder(profile).wire(Fabric::new()).faults(faults.iter().copied());
        let opened = self.builder.open_function(model.build()?.function());
        Ok(self.of_function(report, "model", opened))
    }

    fn of_vfio(&self, name: &str, address: &str) -> Result<Probed> {
        let opened = match self.builder.open(name) {
            Err(error) if matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::NotFound) => {
                return Err(error);
            }
            opened => opened,
        };
        let mut report = Device { mlx5: opened.is_ok().then_some(true), ..Device::named(name) };
        // An address may leave its domain out.
        let domain = if address.matches(':').count() < 2 { "0000:" } else { "" };
        let address = format!("{domain}{}", address.to_ascii_lowercase());
        sysfs::describe_function(&mut report, &Path::new("/sys/bus/pci/devices").join(&address));
        report.bus_address = Some(address);
        Ok(self.of_function(report, "vfio", opened))
    }

    /// A card whose PCI function we own.
    fn of_function(
        &self,
        mut report: Device,
        interface: &'static str,
        opened: Result<raw::Device>,
    ) -> Probed {
        if let Ok(device) = &opened {
            let card = device.card();
            report.part_id = Some(card.identity().part_id);
            report.firmware = Some(card.identity().firmware_version());
            report.board_id = card.board_id();
            report.interface = Some(interface);
            report.port_count = Some(card.capabilities().ports);
            report.ports = (1..=card.capabilities().ports).map(Port::numbered).collect();
            describe_ports(&mut report, card);
        }
        self.finish(report, opened)
    }

    pub fn of_kernel(&self, found: &kernel::Device, only_port: Option<u8>) -> Probed {
        if !found.is_mlx5() {
            return self.through_verbs(found, only_port);
        }
        let mut report = listed(found, only_port);
        let opened = kernel::open(&found.name).and_then(|card| {
            describe_interface(&mut report, &card);
            describe_ports(&mut report, &card);
            match only_port {
                Some(port) => self.builder.open(&format!("{}:{port}", found.name)),
                None => self.builder.open_card(Box::new(card)),
            }
        });
        self.of_listed(found, report, opened)
    }

    fn through_verbs(&self, found: &kernel::Device, only_port: Option<u8>) -> Probed {
        let mut report = listed(found, only_port);
        let opened = ibverbs::open(&found.name).and_then(|card| {
            report.interface = Some("libibverbs");
            report.attributes = card.attributes().into_iter().map(|(k, v)| (k.into(), v)).collect();
            report.vendor_id = report.attributes.get("vendor_id").copied();
            describe_ports(&mut report, &card);
            match only_port {
                Some(port) => self.builder.open(&format!("{}:{port}", card.identity().name)),
                None => self.builder.open_card(Box::new(card)),
            }
        });
        self.of_listed(found, report, opened)
    }

    fn of_listed(
        &self,
        found: &kernel::Device,
        mut report: Device,
        opened: Result<raw::Device>,
    ) -> Probed {
        for port in &mut report.ports {
            let number = port.number.unwrap_or_default();
            let folder = found.home().join(format!("ports/{number}"));
            if port.gids.is_none() {
                let is_ethernet = port.link_layer == Some("ethernet");
                let layer = if is_ethernet { LinkLayer::Ethernet } else { LinkLayer::InfiniBand };
                set_gids(port, &found.gids(number, layer, sysfs::gid_slots(&folder)));
            }
            sysfs::describe_port(port, &folder);
        }
        if let Ok(device) = &opened {
            self.try_other_ports(&mut report, device.name());
        }
        self.finish(report, opened)
    }

    /// A device's transports are those of its first active port. Another that differs is a finding.
    fn try_other_ports(&self, report: &mut Device, name: &str) {
        for number in
            report.ports.iter().filter(|it| it.is_active()).skip(1).flat_map(|it| it.number)
        {
            let opened = self.builder.open(&format!("{name}:{number}"));
            let failures = match opened.and_then(|device| device.tried_plan()) {
                Ok(plan) => (plan.transports.into_iter())
                    .filter(|verdict| verdict.state == State::Unusable)
                    .map(|verdict| format!("{} is {}", verdict.transport, verdict.reason))
                    .collect(),
                Err(error) => vec![error.to_string()],
            };
            report
                .findings
                .extend(failures.iter().map(|it| Warning.of(format!("On port {number}, {it}"))));
        }
    }

    fn finish(&self, mut report: Device, opened: Result<raw::Device>) -> Probed {
        let mut trials = Vec::new();
        match &opened {
            Ok(device) => {
                report.capabilities = claims(device.card().capabilities());
                if device.card().as_verbs().is_none() {
                    try_doorbells(&mut report, device.card());
                }
                trials = try_transports(&mut report, device);
                super::gpus::try_path(&mut report, device);
            }
            Err(error) => {
                report.transports = Transport::all(Some(false), &error.to_string());
                // Many a host has a card of another make that no one means to use.
                let level = if report.mlx5 == Some(false) { Note } else { Problem };
                report.findings.push(level.of(format!("It would not open: {error}")));
            }
        }
        findings::of_device(&mut report, self.known);
        Probed { report, open: opened.ok(), trials }
    }
}

/// The kernel's device, and the port, in `NAME[:PORT]`.
fn find(name: &str) -> Result<(kernel::Device, Option<u8>)> {
    let Some((device, port)) = name.split_once(':') else { return Ok((kernel::find(name)?, None)) };
    let found = kernel::find(device)?;
    let exists = |&port: &u8| found.ports().iter().any(|known| known.number == port);
    let port = port.parse().ok().filter(exists).ok_or_else(|| {
        Error::new(ErrorKind::InvalidInput, format!("{device} has no port {port:?}"))
    })?;
    Ok((found, Some(port)))
}
