//! Findings about one port: its state, its link, its GIDs and its counters.

use crate::probe::report::Level::{self, Note, Problem, Warning};
use crate::probe::report::{Device, Finding, Gid, Port};

/// What a port has before a subnet manager gives it a LID.
const NO_LID: [u64; 2] = [0, 0xffff];

/// What a rise in each counter usually means.
const COUNTERS: [(&[&str], &str); 5] = [
    (
        &[
            "symbol_error",
            "link_error_recovery",
            "link_downed",
            "port_rcv_errors",
            "rx_icrc_encapsulated",
            "local_link_integrity_errors",
        ],
        "The link has been damaged or down: if they still rise, reseat or replace the cable",
    ),
    (
        &[
            "packet_seq_err",
            "out_of_sequence",
            "implied_nak_seq_err",
            "local_ack_timeout_err",
            "port_xmit_discards",
            "req_transport_retries_exceeded",
        ],
        "Packets have been lost: if they still rise, check the switches' flow control, MTU \
         and the traffic class",
    ),
    (
        &["out_of_buffer", "rnr_nak_retry_err", "req_rnr_retries_exceeded"],
        "A receiver had no buffer posted: if they still rise, give it deeper receive queues",
    ),
    (
        &["bad_pkey_cntr", "port_rcv_constraint_errors", "port_xmit_constraint_errors"],
        "Packets had the wrong partition key: compare the partitions of both sides",
    ),
    (&["qkey_viol_cntr"], "Datagrams had the wrong Q_Key: a peer may be sending to a stale queue"),
];

pub fn of_state(device: &Device, port: &Port) -> Option<Finding> {
    let is_ethernet = port.link_layer.map(|layer| layer == "ethernet");
    let what = match (port.state?, port.physical_state, is_ethernet) {
        ("active", ..) => return None,
        ("init", ..) => {
            "has a link, but is in Init: no subnet manager has set it up. Start one, such as opensm"
        }
        ("armed", ..) => {
            "is Armed: the subnet manager has not finished with it. If it stays so, read that \
             one's log"
        }
        (_, Some("LinkUp"), Some(true)) => {
            "is down although it has a link. Bring its network interface up"
        }
        (_, Some("LinkUp"), _) if device.virtual_function == Some(true) => {
            "is down although it has a link. Give this virtual function its node and port \
             GUIDs and a link state (`ip link set PF vf N node_guid ... port_guid ... state \
             auto`), and turn virtualization on in the subnet manager"
        }
        (_, Some("LinkUp"), _) => "is down although it has a link. Check the subnet manager",
        (_, Some("Polling"), _) => {
            "is down, and looks for a link (Polling). Check the cable, and that the other end \
             is on and of the same link layer"
        }
        (_, Some("Disabled"), Some(false)) => {
            "is down (Disabled). Check that a cable is in, and enable it with `ibportstate`"
        }
        (_, _, Some(true)) => "is down. Check the cable, and that its network interface is up",
        _ => "is down. Check the cable and the port at its other end",
    };
    // An unused second port is usual.
    let level = if device.ports.iter().any(Port::is_active) { Note } else { Problem };
    Some(level.of(sentence(port, what)))
}

fn sentence(port: &Port, rest: &str) -> String {
    let label = port.label();
    format!("{}{} {rest}.", label[..1].to_uppercase(), &label[1..])
}

pub fn of_link(device: &Device, port: &Port) -> Vec<Finding> {
    let mut found = Vec::new();
    if !port.is_active() || device.mlx5 == Some(false) {
        return found;
    }
    let mut add = |level: Level, text: &str| found.push(level.of(sentence(port, text)));
    if let Some((mtu, most)) = port.mtu.zip(port.max_mtu).filter(|(mtu, most)| mtu < most) {
        let how = match port.link_layer {
            Some("ethernet") => {
                ", raise the MTU of its interface, the switches and the peers to 4200 or more"
            }
            Some("infiniband") => ", raise it in the subnet manager",
            _ => ", raise it on the whole path",
        };
        add(Note, &format!("has an MTU of {mtu} and could have {most}. For more bandwidth{how}"));
    }
    if port.link_layer == Some("infiniband") {
        if port.width == Some(1) {
            add(Warning, "runs on one lane (1X). Unless the cable is split, reseat or replace it");
        }
        if port.lid.is_some_and(|lid| NO_LID.contains(&lid)) && device.mlx5 == Some(true) {
            add(Warning, "is active, but has no LID. Check the subnet manager");
        }
    }
    found
}

pub fn of_gids(port: &Port) -> Option<Finding> {
    let gids = port.gids.as_ref().filter(|_| port.link_layer != Some("infiniband"))?;
    let is_v2 = |gid: &&Gid| gid.version == Some("v2");
    let routable = |kind| gids.iter().filter(is_v2).find(|gid| gid.kind == Some(kind));
    let is_local = |gid: &Gid| gid.kind == Some("link-local");
    // show_gids calls an InfiniBand port's GID v1 too, but gives it no interface.
    let is_roce =
        port.link_layer.is_some() || gids.iter().any(|it| it.netdev.is_some() || is_v2(&it));
    let is_whole = port.has_all_gids && is_roce && port.state.is_none_or(|it| it == "active");
    let (level, text) = match routable("ipv4").or_else(|| routable("ipv6")) {
        Some(gid) if gid.index == 3 => return None,
        Some(Gid { index, .. }) => (
            Note,
            format!(
                "has its routable RoCE v2 GID at index {index}, and not the usual 3. The index \
             can differ from host to host, so do not fix NCCL_IB_GID_INDEX or \
             UCX_IB_GID_INDEX; bellpull picks by value"
            ),
        ),
        None if !is_whole => return None,
        None if gids.is_empty() => (
            Problem,
            "has no GID. One is seen only in the network namespace of its interface: in a \
             container, give it that interface (or a macvlan on it) and an address"
                .into(),
        ),
        None if gids.iter().all(|gid| gid.version == Some("v1")) => (
            Warning,
            "shows only RoCE v1 GIDs, which cannot cross a router or talk to RoCE v2. Keep \
             its peers on v1 and on one segment"
                .into(),
        ),
        None if gids.iter().all(is_local) => (
            Warning,
            "shows only link-local GIDs, which cannot cross a router. Give its network \
             interface an IP address"
                .into(),
        ),
        None => return None,
    };
    Some(level.of(sentence(port, &text)))
}

pub fn of_counters(port: &Port) -> Vec<Finding> {
    let finding = |(names, advice): &(&[&str], &str)| {
        let count = |name: &str| port.error_counters.get(name).or(port.attributes.get(name));
        let risen = names.iter().filter_map(|name| Some((name, count(name).filter(|n| **n > 0)?)));
        let risen: Vec<_> = risen.map(|(name, count)| format!("{name} {count}")).collect();
        let text = format!("has counted {}. {advice}", risen.join(", "));
        (!risen.is_empty()).then(|| Warning.of(sentence(port, &text)))
    };
    COUNTERS.iter().filter_map(finding).collect()
}
