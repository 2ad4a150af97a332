//! What the kernel and an open card say of a device, in the report's terms.

use bellpull_driver::card::{self, Capabilities, Card, GidKind, LinkLayer, PortState};
use bellpull_driver::error::{Error, Result};
use bellpull_driver::kernel::{self, Attributes, KernelCard};

use crate::probe::report::Level::{Note, Problem};
use crate::probe::report::{Device, Gid, Numbers, Port};
use crate::probe::sysfs;

/// What sysfs says of a device of any make, but for its ports' details.
pub fn listed(found: &kernel::Device, only_port: Option<u8>) -> Device {
    let all = found.ports();
    let port = |port: &kernel::PortSummary| Port {
        state: port.state.map(state),
        link_layer: Some(port.link_layer.map_or("unspecified", link_layer)),
        ..Port::numbered(port.number)
    };
    let mut report = Device {
        part_id: found.part_id,
        mlx5: Some(found.is_mlx5()),
        firmware: found.firmware.clone(),
        driver: found.driver.clone(),
        bus_address: found.bus_address.clone(),
        board_id: found.board_id.clone(),
        port_count: all.len().try_into().ok(),
        ports: all.iter().filter(|it| only_port.is_none_or(|n| n == it.number)).map(port).collect(),
        ..Device::named(&found.name)
    };
    sysfs::describe_device(&mut report, &found.home());
    report
}

pub fn describe_interface(report: &mut Device, card: &KernelCard) {
    let interface = card.interface();
    report.interface = Some(if interface.no_devx.is_none() { "devx" } else { "verbs" });
    let mut note = |what: &str, why: &Option<Error>| {
        report.findings.extend(why.iter().map(|why| Note.of(format!("{what}: {why}"))));
    };
    note("No DevX, so queues are made through the kernel's ordinary verbs", &interface.no_devx);
    note("No DevX event channel, so failures show only in completions", &interface.no_devx_events);
    if interface.write_commands {
        report.findings.push(Note.of("The kernel takes no verbs by ioctl, so they go by write."));
    }
    if !interface.uar_objects {
        report.findings.push(Note.of("The kernel has no UAR objects, so pages go by mmap."));
    }

    let numbers = |all: Result<Attributes>| -> Numbers {
        all.into_iter().flatten().map(|(name, value)| (name.into(), value)).collect()
    };
    report.attributes = numbers(card.attributes());
    report.vendor_id = report.attributes.get("vendor_id").copied();
    for port in &mut report.ports {
        port.attributes = numbers(card.port_attributes(port.number.unwrap_or_default()));
        port.max_mtu = port.attributes.get("max_mtu").map(|&mtu| mtu as u32);
    }
}

/// Adds what only an open card can tell of its ports.
pub fn describe_ports(report: &mut Device, card: &dyn Card) {
    for summary in &mut report.ports {
        match card.port(summary.number.unwrap_or_default()) {
            Ok(port) => {
                summary.state = Some(state(port.state));
                summary.link_layer = Some(link_layer(port.link_layer));
                (summary.mtu, summary.lid) = (Some(port.mtu), Some(port.lid.into()));
                set_gids(summary, &port.gids);
                summary.pkeys = Some(port.pkeys.into_iter().filter(|&key| key << 1 != 0).collect());
            }
            Err(error) => report.findings.push(Problem.of(error)),
        }
    }
}

pub fn set_gids(port: &mut Port, table: &[card::GidEntry]) {
    let gid = |entry: &card::GidEntry| {
        let version = match entry.kind {
            GidKind::InfiniBand => None,
            GidKind::RoceV1 => Some("v1"),
            GidKind::RoceV2 => Some("v2"),
        };
        Gid::new(entry.index, entry.gid, version)
    };
    (port.gids, port.has_all_gids) = (Some(table.iter().map(gid).collect()), true);
}

pub fn claims(card: &Capabilities) -> Numbers {
    let claims = [
        ("max_qps", card.max_qps),
        ("max_send_blocks", card.max_send_blocks),
        ("max_srq_entries", card.max_srq_entries),
        ("max_cq_entries", card.max_cq_entries),
        ("max_send_wqe", card.max_send_wqe),
        ("max_recv_wqe", card.max_recv_wqe),
        ("max_message", card.max_message),
        ("max_reads", card.max_reads_out),
        ("max_indirect_entries", card.max_indirect_entries),
        ("blueflame_register", card.blueflame_register),
        ("atomics", card.atomics.into()),
        ("relaxed_ordering", card.relaxed_ordering.into()),
        ("clock_khz", card.clock_khz),
    ];
    claims.into_iter().map(|(name, value)| (name.into(), value.into())).collect()
}

fn state(state: PortState) -> &'static str {
    match state {
        PortState::Down => "down",
        PortState::Init => "init",
        PortState::Armed => "armed",
        PortState::Active => "active",
    }
}

fn link_layer(layer: LinkLayer) -> &'static str {
    match layer {
        LinkLayer::InfiniBand => "infiniband",
        LinkLayer::Ethernet => "ethernet",
    }
}
