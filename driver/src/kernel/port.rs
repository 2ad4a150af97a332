//! Ports, their address tables, and paths to peers.

use std::hash::{BuildHasher, RandomState};
use std::io;

use zerocopy::IntoBytes;

use super::abi::{
    AhAttributes, CreateAh, CreateAhAnswer, DestroyAh, GidTableEntry, GlobalRoute, Mlx5AhAnswer,
    PortAttributes, QueryPort, attr, gid_type, method, object, port_flag, verbs_value,
    write_command,
};
use super::channel::{Call, Channel, Handle};
use super::{Device, advice};
use crate::card::{GidEntry, GidKind, LinkLayer, Path, PathRequest, Port, PortState};
use crate::error::{Error, ErrorKind, Result};
use crate::format::roce;

const SMALLEST_MTU: u32 = 256;

pub(super) fn attributes(channel: &Channel, port_num: u8) -> Result<PortAttributes> {
    let request = QueryPort { port_num, ..Default::default() };
    match channel.command(write_command::QUERY_PORT, &request, &()) {
        Ok((attributes, ())) => Ok(attributes),
        Err(error) => Err(advice::refused(format_args!("querying port {port_num}"), &error)),
    }
}

/// The verbs' code for an MTU in bytes.
pub(crate) fn mtu_code(mtu: u32) -> Result<u8> {
    let found = (verbs_value::MTU_256..=verbs_value::MTU_4096).find(|&code| mtu_bytes(code) == mtu);
    found.ok_or_else(|| {
        let text = format!("a path MTU of {mtu} is not a power of two from 256 to 4096");
        Error::new(ErrorKind::InvalidInput, text)
    })
}

pub(crate) fn mtu_bytes(code: u8) -> u32 {
    SMALLEST_MTU << (code.clamp(verbs_value::MTU_256, verbs_value::MTU_4096) - verbs_value::MTU_256)
}

/// A port as it is now. `pkeys` gives its partition key table, of the given length.
pub(super) fn query(
    channel: &Channel,
    device: &Device,
    number: u8,
    pkeys: impl FnOnce(u16) -> Vec<u16>,
) -> Result<Port> {
    let attributes = attributes(channel, number)?;
    let link_layer = match attributes.link_layer {
        verbs_value::LINK_LAYER_ETHERNET => LinkLayer::Ethernet,
        _ => LinkLayer::InfiniBand,
    };
    let state = match attributes.state {
        verbs_value::PORT_INIT => PortState::Init,
        verbs_value::PORT_ARMED => PortState::Armed,
        verbs_value::PORT_ACTIVE | verbs_value::PORT_ACTIVE_DEFER => PortState::Active,
        _ => PortState::Down,
    };
    // The method came with Linux 5.10.
    let mut gids = gid_table(channel, number).unwrap_or_else(|_| {
        device.gids(number, link_layer, attributes.gid_tbl_len.try_into().unwrap_or(u16::MAX))
    });
    // On InfiniBand a slot with no GUID still shows the subnet prefix. Paths name a slot by a byte.
    gids.retain(|entry| entry.gid.to_bits() as u64 != 0 || entry.kind != GidKind::InfiniBand);
    gids.retain(|entry| entry.index <= u8::MAX.into());
    Ok(Port {
        number,
        state,
        link_layer,
        mtu: mtu_bytes(attributes.active_mtu),
        lid: attributes.lid,
        mac: gids.iter().find_map(|entry| device.mac(number, entry.index)).unwrap_or_default(),
        gids,
        pkeys: pkeys(attributes.pkey_tbl_len),
    })
}

fn gid_table(channel: &Channel, port: u8) -> io::Result<Vec<GidEntry>> {
    // The call wants room for the used slots of all ports; this is the most that it can take.
    let room = usize::from(u16::MAX) / size_of::<GidTableEntry>();
    let (mut table, mut used) = (vec![GidTableEntry::default(); room], 0u64);
    channel.call(
        Call::new(object::DEVICE, method::QUERY_GID_TABLE)
            .value(attr::QUERY_GID_TABLE_ENTRY_SIZE, size_of::<GidTableEntry>() as u64)
            .output(attr::QUERY_GID_TABLE_RESP_ENTRIES, table.as_mut_bytes())
            .output(attr::QUERY_GID_TABLE_RESP_NUM_ENTRIES, used.as_mut_bytes()),
    )?;
    let entry = |entry: &GidTableEntry| {
        let kind = match entry.gid_type {
            gid_type::IB => GidKind::InfiniBand,
            gid_type::ROCE_V1 => GidKind::RoceV1,
            gid_type::ROCE_V2 => GidKind::RoceV2,
            _ => return None,
        };
        Some(GidEntry { index: entry.gid_index.try_into().ok()?, gid: entry.gid.into(), kind })
    };
    let ours = table.iter().take(used as usize).filter(|entry| entry.port_num == u32::from(port));
    Ok(ours.filter_map(entry).collect())
}

/// Finds a path. On Ethernet it needs a protection domain, for a short-lived address handle.
pub(super) fn resolve(
    channel: &Channel,
    request: &PathRequest,
    pd: impl FnOnce() -> Result<Handle>,
) -> Result<Path> {
    let mut path = Path {
        request: *request,
        next_hop: [0; 6],
        global: true,
        hop_limit: Path::HOP_LIMIT,
        udp_source_port: 0,
    };
    if request.source.kind == GidKind::InfiniBand {
        // A virtual function shares its LID, and is told apart by the GID.
        let required = attributes(channel, request.port)?.flags & port_flag::GRH_REQUIRED != 0;
        let subnets = [request.source.gid, request.gid].map(|gid| gid.to_bits() >> 64);
        path.global = required || (subnets[0] != subnets[1] && !request.gid.is_unspecified());
        return Ok(path);
    }
    if request.source.kind == GidKind::RoceV2 {
        // Switches spread flows over their links by this number.
        path.udp_source_port =
            roce::MIN_UDP_SOURCE_PORT as u16 | RandomState::new().hash_one(()) as u16;
    }
    path.next_hop = next_hop(channel, pd()?, &path).map_err(|error| {
        let (from, to) = (request.source.gid.to_canonical(), request.gid.to_canonical());
        advice::path_refused(format_args!("finding the next hop from {from} to {to}"), &error)
    })?;
    Ok(path)
}

/// The kernel asks its routes and neighbours while it makes an address handle.
fn next_hop(channel: &Channel, pd_handle: Handle, path: &Path) -> io::Result<[u8; 6]> {
    let grh = GlobalRoute {
        dgid: path.request.gid.octets(),
        sgid_index: path.request.source.index as u8,
        hop_limit: path.hop_limit,
        ..Default::default()
    };
    let attr =
        AhAttributes { grh, is_global: 1, port_num: path.request.port, ..Default::default() };
    let request = CreateAh { pd_handle, attr, ..Default::default() };
    let (CreateAhAnswer { ah_handle }, found): (_, Mlx5AhAnswer) =
        channel.command(write_command::CREATE_AH, &request, &())?;
    channel.command::<(), ()>(write_command::DESTROY_AH, &DestroyAh { ah_handle }, &())?;
    Ok(found.dmac)
}
