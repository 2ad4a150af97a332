//! `bellpull probe`: what this host has, what works, and what would not open.

mod report;
mod text;
mod trial;

use bellpull::raw::Device;
use bellpull_driver::card::{Card, GidKind};
use bellpull_driver::error::{Error, ErrorKind, Result};
use bellpull_driver::kernel::{self, Unclaimed};
use bellpull_driver::{pci, vfio};
use bellpull_model::{Fabric, Model, Profile};

use crate::outcome;
use report::{DeviceReport, Gids, Host, PortReport, Report};

/// Lists devices and ports, tries each transport in loopback, and says what would not open.
///
/// It needs no privilege and sends nothing onto the network.
#[derive(Debug, clap::Args)]
pub struct Args {
    /// Probe only this device: mlx5_0[:PORT], vfio:0000:3b:00.0 or model:PROFILE
    #[arg(long, value_name = "DEVICE")]
    device: Option<String>,
}

/// What does not work is part of the report, so only a wrong `--device` is a failure.
pub fn run(args: &Args, json: bool) -> outcome::Result<()> {
    let report = probe(args.device.as_deref())?;
    if json {
        outcome::print(serde_json::to_string(&report).map_err(outcome::Failure::run)?);
    } else {
        outcome::print(text::render(&report));
    }
    Ok(())
}

fn probe(device: Option<&str>) -> Result<Report> {
    let (devices, findings) = match device {
        Some(name) => (vec![named(name)?], Vec::new()),
        None => {
            let devices: Vec<_> = kernel::list()?.iter().map(|d| of_kernel(d, None)).collect();
            let mut findings: Vec<_> = kernel::unclaimed().iter().map(explain).collect();
            if devices.is_empty() && findings.is_empty() {
                findings.push(NO_CARD.into());
            }
            (devices, findings)
        }
    };
    Ok(Report { format: report::FORMAT, host: Host::read(), devices, findings })
}

const NO_CARD: &str = "No card: the kernel lists no RDMA device, and the PCI bus has no ConnectX. \
                       `--device model:connectx-6-dx` probes the software card.";

fn explain(Unclaimed { address, product, driver, .. }: &Unclaimed) -> String {
    let why = match driver.as_deref() {
        Some("vfio-pci") => {
            format!("is bound to vfio-pci: probe it with `--device vfio:{address}`")
        }
        Some("mlx5_core") => "has no RDMA device here: run `modprobe mlx5_ib`; if that is loaded, \
                              RoCE is turned off or another network namespace has the device"
            .into(),
        Some(driver) => format!("is bound to {driver}, and not to mlx5_core"),
        None => "has no driver: run `modprobe mlx5_core`, and see `dmesg`".into(),
    };
    format!("The {product} at {address} {why}.")
}

/// A name that is no device is the user's mistake. A device that will not open is a finding.
fn named(name: &str) -> Result<DeviceReport> {
    match name.split_once(':') {
        None => Ok(of_kernel(&kernel::find(name)?, None)),
        Some(("vfio", address)) => {
            of_function(name, vfio::open(address, &pci::Settings::default()).map(boxed))
        }
        Some(("model", profile)) => {
            // A wire of its own, which needs no socket.
            let model = Model::builder(Profile::load(profile)?).wire(Fabric::new()).build()?;
            let card = pci::PciCard::open(model.function(), &pci::Settings::default());
            of_function(name, card.map(boxed))
        }
        Some((device, port)) => {
            let found = kernel::find(device)?;
            let exists = |&port: &u8| found.ports().iter().any(|known| known.number == port);
            let port = port.parse().ok().filter(exists).ok_or_else(|| {
                Error::new(ErrorKind::InvalidInput, format!("{device} has no port {port:?}"))
            })?;
            Ok(of_kernel(&found, Some(port)))
        }
    }
}

fn boxed(card: impl Card + 'static) -> Box<dyn Card> {
    Box::new(card)
}

fn of_kernel(found: &kernel::Device, only_port: Option<u8>) -> DeviceReport {
    let ports = found.ports().into_iter().filter(|port| only_port.is_none_or(|n| n == port.number));
    let mut report = DeviceReport {
        part_id: found.part_id,
        firmware: found.firmware.clone(),
        product: found.is_mlx5().then(|| found.identity().product()).flatten(),
        driver: found.driver.clone(),
        bus_address: found.bus_address.clone(),
        board_id: found.board_id.clone(),
        ports: ports.map(PortReport::from).collect(),
        ..DeviceReport::new(&found.name)
    };
    let card = match kernel::open(&found.name) {
        Ok(card) => card,
        Err(error) => return report.unopened(&error),
    };
    let interface = card.interface();
    report.interface = Some(if interface.no_devx.is_none() { "devx" } else { "verbs" });
    let mut note = |what: &str, why: &Option<Error>| {
        report.findings.extend(why.iter().map(|why| format!("{what}: {why}")));
    };
    note("No DevX, so queues are made through the kernel's ordinary verbs", &interface.no_devx);
    note("No DevX event channel, so failures show only in completions", &interface.no_devx_events);
    if interface.write_commands {
        report.findings.push("The kernel takes no verbs by ioctl, so they go by write.".into());
    }
    if !interface.uar_objects {
        report.findings.push("The kernel has no UAR objects, so pages go by mmap.".into());
    }
    describe(&mut report, &card);
    drop(card);
    let name = only_port.map_or(found.name.clone(), |port| format!("{}:{port}", found.name));
    report.transports = trial::transports(Device::builder().open(&name));
    report
}

/// A card whose PCI function we own.
fn of_function(name: &str, card: Result<Box<dyn Card>>) -> Result<DeviceReport> {
    let card = match card {
        Ok(card) => card,
        Err(error) if matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::NotFound) => {
            return Err(error);
        }
        Err(error) => return Ok(DeviceReport::new(name).unopened(&error)),
    };
    let identity = card.identity();
    let mut report = DeviceReport {
        part_id: Some(identity.part_id),
        firmware: Some(identity.firmware_version()),
        product: identity.product(),
        interface: Some(if card.engine().is_some() { "model" } else { "vfio" }),
        ports: (1..=card.capabilities().ports).map(PortReport::unknown).collect(),
        ..DeviceReport::new(name)
    };
    describe(&mut report, &*card);
    report.transports = trial::transports(Device::builder().open_card(card));
    Ok(report)
}

/// Adds what only an open card can tell.
fn describe(report: &mut DeviceReport, card: &dyn Card) {
    report.capabilities = Some(card.capabilities().into());
    for summary in &mut report.ports {
        let port = match card.port(summary.number) {
            Ok(port) => port,
            Err(error) => {
                report.findings.push(error.to_string());
                continue;
            }
        };
        let count = |kind| port.gids.iter().filter(|entry| entry.kind == kind).count();
        summary.state = Some(report::state(port.state));
        summary.link_layer = Some(report::link_layer(port.link_layer));
        summary.mtu = Some(port.mtu);
        summary.gids = Some(Gids {
            infiniband: count(GidKind::InfiniBand),
            roce_v1: count(GidKind::RoceV1),
            roce_v2: count(GidKind::RoceV2),
        });
    }
    trial::doorbells(report, card);
}
