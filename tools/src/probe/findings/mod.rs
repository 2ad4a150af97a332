//! What follows from a report's facts, whether they were probed or pasted. A fact that is unknown
//! gives no finding.

mod makes;
mod port;

use std::collections::{BTreeMap, BTreeSet};

use bellpull::raw::internal::host::Host as Machine;
use bellpull::raw::internal::known::{self, Known, Quirk};
use bellpull_driver::card::{Capabilities, Identity};
use bellpull_driver::kernel::Unclaimed;

use super::report::Level::{Note, Problem, Warning};
use super::report::{Device, Finding, Host, Pcie, Port};
use super::values;
pub use makes::{has_own_transport, other_make};
use port::{of_counters, of_gids, of_link, of_state};

/// What a few queues and their buffers pin. Many distributions allow 8 MiB.
const ENOUGH_LOCKED: u64 = 64 << 20;

/// Names the product, and adds every finding about this one device.
pub fn of_device(device: &mut Device, known: &Known) {
    let mut found = match device.mlx5 {
        Some(true) => of_part(device, known),
        Some(false) => {
            let what = other_make(device).map_or(String::new(), |what| format!(" It is {what}."));
            vec![Note.of(format!(
                "Not an mlx5 device.{what} On InfiniBand and RoCE, bellpull drives such cards through \
                 libibverbs, with RC and UD: `--device verbs:{}`.",
                device.label()
            ))]
        }
        None => Vec::new(),
    };
    for port in &device.ports {
        found.extend(of_state(device, port));
        found.extend(of_link(device, port));
        // No other program can see the table of a card that we drive whole.
        let is_shared = !matches!(device.interface, Some("model" | "vfio"));
        found.extend(of_gids(port).filter(|finding| is_shared || finding.level != Note));
        found.extend(of_counters(port));
    }
    found.extend(of_bond(device));
    found.extend(device.pcie.iter().flat_map(|link| of_pcie(link, &device.ports)));
    found.extend(of_gpus(device));
    device.findings.extend(found);
    device.findings.sort_by_key(|finding| finding.level);
}

fn of_part(device: &mut Device, known: &Known) -> Vec<Finding> {
    let Some(part_id) = device.part_id else { return Vec::new() };
    let Some(part) = known.part(part_id) else {
        return vec![
            Note.of(format!(
                "Part {part_id} is new to bellpull, which goes by its capability bits."
            )),
        ];
    };
    let version = device.firmware.as_deref().and_then(values::firmware);
    let card = |firmware| Identity { name: String::new(), part_id, firmware, numa_node: None };
    let parent = version.and_then(|version| known.parent(&card(version)));
    device.product = Some(parent.map_or(part.name.clone(), |parent| format!("{} VF", parent.name)));
    device.virtual_function = Some(part.virtual_function);

    let mut found = Vec::new();
    if part.dc_version == Some(1) {
        found.push(Note.of(
            "Its DC is version 1, which cannot talk to a ConnectX-5 or later: use RC with those.",
        ));
    }
    // An open card's plan has its quirks, with those of the host.
    if device.plan.is_empty() {
        let layer = device.ports.iter().find_map(|port| port.link_layer);
        let layers = layer.map_or(vec![false, true], |layer| vec![layer == "ethernet"]);
        let versions = version.map_or(vec![[0; 3], [u16::MAX; 3]], |version| vec![version]);
        // A quirk counts only if it holds whatever the unknown facts are.
        let is_sure = |quirk: &&Quirk| {
            layers.iter().all(|&ethernet| {
                let claims = Capabilities { ethernet, ..Capabilities::default() };
                let of = |&version| known.quirks_of(&card(version), &claims, &Machine::default());
                versions.iter().all(|version| of(version).contains(quirk))
            })
        };
        found.extend(known.quirks().iter().filter(is_sure).map(of_quirk));
    }
    found
}

pub fn of_quirk(quirk: &Quirk) -> Finding {
    let level = if quirk.level == known::Level::Warning { Warning } else { Note };
    level.of(format!("Seen before on such a card or host: {quirk}."))
}

fn of_bond(device: &Device) -> Option<Finding> {
    match &device.bond {
        Some(bond) if !bond.members_down.is_empty() => Some(Warning.of(format!(
            "In its bond {}, {} has no link. Check that cable.",
            bond.netdev,
            bond.members_down.join(", ")
        ))),
        None if device.label().starts_with("mlx5_bond") => {
            Some(Note.of(
                "By its name it is a bond of two ports. One queue pair uses one of them, so the \
             whole rate needs several.",
            ))
        }
        _ => None,
    }
}

fn of_pcie(link: &Pcie, ports: &[Port]) -> Option<Finding> {
    let (speed, width) = link.speed.zip(link.width)?;
    // The first two generations send 10 bits a byte, and the later ones 130 for 128.
    let carries = speed * f64::from(width) * if speed < 8.0 { 0.8 } else { 128.0 / 130.0 };
    let needed: f64 = ports.iter().filter(|it| it.is_active()).filter_map(|it| it.rate_gbps).sum();
    let most = (link.max_speed.unwrap_or(speed), link.max_width.unwrap_or(width));
    let mut text = format!("Its PCIe link is x{width} at {speed} GT/s");
    if speed < most.0 || width < most.1 {
        text += &format!(", where the card can do x{} at {} GT/s", most.1, most.0);
    } else if carries >= needed {
        return None;
    }
    Some(match carries < needed {
        true => Warning.of(format!(
            "{text}. That carries {carries:.0} of the port's {needed} Gb/s: move it to a \
             wider or faster slot."
        )),
        false => Note.of(format!("{text}. That is enough for this port.")),
    })
}

fn of_gpus(device: &Device) -> Option<Finding> {
    let gpus = device.gpudirect.as_ref().filter(|gpus| gpus.nearest_gpu.is_some())?;
    match device.iommu {
        _ if !gpus.ready => {
            Some(Note.of(format!("There is a GPU, but no GPUDirect: {}.", gpus.reason)))
        }
        Some("translated") => {
            Some(Warning.of(
                "The IOMMU translates its addresses, which slows or breaks GPUDirect. On bare \
             metal, boot with `iommu=pt` and turn ACS off.",
            ))
        }
        _ => None,
    }
}

/// What shows only when devices are compared.
pub fn among(devices: &[Device]) -> Vec<Finding> {
    let mut versions = BTreeMap::<_, BTreeSet<_>>::new();
    for device in devices {
        if let (Some(product), Some(firmware)) = (&device.product, &device.firmware) {
            versions.entry(product).or_default().insert(firmware.as_str());
        }
    }
    let mixed = versions.into_iter().filter(|(_, versions)| versions.len() > 1);
    let mut found: Vec<_> = mixed
        .map(|(product, versions)| {
            let versions = Vec::from_iter(versions).join(", ");
            Warning.of(format!(
                "The {product} cards run different firmware ({versions}). Bring them to one \
                 version."
            ))
        })
        .collect();
    let active = devices.iter().flat_map(|device| &device.ports).filter(|port| port.is_active());
    let layers: BTreeSet<_> = active.filter_map(|port| port.link_layer).collect();
    if layers.contains("ethernet") && layers.contains("infiniband") {
        found.push(Note.of(
            "There are active InfiniBand and Ethernet ports, which cannot talk to each other. \
             Name the device, so that all nodes take the same kind.",
        ));
    }
    found
}

pub fn of_host(host: &Host) -> Option<Finding> {
    let limit = host.locked_memory_limit.filter(|&limit| limit < ENOUGH_LOCKED)?;
    Some(Warning.of(format!(
        "Only {} KiB of memory may be locked, and every ring and registered buffer counts. \
         Raise it: `ulimit -l unlimited`, LimitMEMLOCK=infinity under systemd, or `--ulimit \
         memlock=-1` in Docker.",
        limit >> 10
    )))
}

pub fn of_unclaimed(Unclaimed { address, product, driver, .. }: &Unclaimed) -> Finding {
    let (level, why) = match driver.as_deref() {
        Some("vfio-pci") => {
            (Note, format!("is bound to vfio-pci: probe it with `--device vfio:{address}`"))
        }
        Some("mlx5_core") => (
            Problem,
            "has no RDMA device here: run `modprobe mlx5_ib`; if that is loaded, RoCE is \
             turned off, it is part of a bond, or another network namespace has the device"
                .into(),
        ),
        Some(driver) => (Problem, format!("is bound to {driver}, and not to mlx5_core")),
        None => (Problem, "has no driver: run `modprobe mlx5_core`, and see `dmesg`".into()),
    };
    level.of(format!("The {product} at {address} {why}."))
}
