//! An InfiniBand port. INIT_HCA starts its link, and a subnet manager elsewhere does the rest.

use std::net::Ipv6Addr;

use zerocopy::{FromBytes, IntoBytes};

use super::ethernet::{path_mtu, read_pmtu};
use super::firmware::Firmware;
use crate::card::{GidEntry, GidKind, LinkLayer, Path, PathRequest, Port, PortState};
use crate::command::{HcaCaps, Request};
use crate::error::{ErrorKind, Result};
use crate::format::*;

/// LIDs from here up are multicast, and 0 is none.
const FIRST_MULTICAST_LID: u16 = 0xc000;

struct Link {
    /// An `ib_port_state`.
    state: u32,
    lid: u16,
    mtu: u32,
    /// Every slot, used or not.
    gids: Vec<Ipv6Addr>,
    pkeys: Vec<u16>,
}

pub fn query(firmware: &mut Firmware, caps: &HcaCaps, number: u8) -> Result<Port> {
    let link = match caps.has(cmd_hca_cap::IB_VIRT) {
        true => from_vport(firmware, caps, number)?,
        false => from_agent(firmware, caps, number)?,
    };
    let state = match link.state {
        ib_port_state::INIT => PortState::Init,
        ib_port_state::ARMED => PortState::Armed,
        ib_port_state::ACTIVE | ib_port_state::ACTIVE_DEFER => PortState::Active,
        _ => PortState::Down,
    };
    // An unused slot has the subnet's prefix and no GUID.
    let used = (0..).zip(link.gids).filter(|(_, gid)| gid.to_bits() as u64 != 0);
    Ok(Port {
        number,
        state,
        link_layer: LinkLayer::InfiniBand,
        mtu: path_mtu(link.mtu),
        lid: link.lid,
        mac: [0; 6],
        gids: used.map(|(index, gid)| GidEntry { index, gid, kind: GidKind::InfiniBand }).collect(),
        pkeys: link.pkeys,
    })
}

/// The peer gave its LID, so the subnet administrator is not asked.
pub fn resolve(firmware: &mut Firmware, caps: &HcaCaps, request: &PathRequest) -> Result<Path> {
    let PathRequest { source, gid, lid, port, .. } = *request;
    if source.kind != GidKind::InfiniBand {
        let text = format!("{} is a RoCE address, and the port is InfiniBand", source.gid);
        return Err(firmware.error(ErrorKind::InvalidInput, text));
    }
    if !(1..FIRST_MULTICAST_LID).contains(&lid) {
        return Err(firmware
            .error(ErrorKind::Unreachable, format_args!("{gid} has no usable LID ({lid:#x})"))
            .hint("A subnet manager must run on another host, or on a switch"));
    }
    let required = caps.has(cmd_hca_cap::IB_VIRT)
        && hca_vport_context::GRH_REQUIRED.is_set(&query_vport(firmware, caps, port)?);
    let prefix = |gid: Ipv6Addr| gid.to_bits() >> u64::BITS;
    let global = required || (!gid.is_unspecified() && prefix(gid) != prefix(source.gid));
    let hop_limit = if global { Path::HOP_LIMIT } else { 0 };
    Ok(Path { request: *request, next_hop: [0; 6], global, hop_limit, udp_source_port: 0 })
}

fn gid_slots(caps: &HcaCaps) -> usize {
    let log = caps.get(cmd_hca_cap::GID_TABLE_SIZE).min(port_table::MAX_LOG_GID_TABLE);
    (port_table::MIN_GID_TABLE_SIZE << log) as usize
}

fn pkey_slots(caps: &HcaCaps) -> usize {
    let log = caps.get(cmd_hca_cap::PKEY_TABLE_SIZE).min(port_table::MAX_LOG_PKEY_TABLE);
    (port_table::MIN_PKEY_TABLE_SIZE << log) as usize
}

/// A vport query, all of which have the port in the same place, and only on a card with several.
fn vport_request(opcode: u16, caps: &HcaCaps, port: u8) -> Request {
    let port = if caps.get(cmd_hca_cap::NUM_PORTS) > 1 { port } else { 0 };
    Request::new(opcode).with(query_hca_vport_context_in::PORT_NUM, port)
}

fn query_vport(firmware: &mut Firmware, caps: &HcaCaps, port: u8) -> Result<Vec<u8>> {
    let output = firmware.execute(&vport_request(opcode::QUERY_HCA_VPORT_CONTEXT, caps, port))?;
    Ok(query_hca_vport_context_out::HCA_VPORT_CONTEXT.of(&output).to_vec())
}

fn from_vport(firmware: &mut Firmware, caps: &HcaCaps, port: u8) -> Result<Link> {
    let context = query_vport(firmware, caps, port)?;
    let gids = read_table(
        firmware,
        vport_request(opcode::QUERY_HCA_VPORT_GID, caps, port),
        (query_hca_vport_gid_in::GID_INDEX, query_hca_vport_gid_out::GID),
        gid_slots(caps),
    )?;
    let pkeys = read_table(
        firmware,
        vport_request(opcode::QUERY_HCA_VPORT_PKEY, caps, port),
        (query_hca_vport_pkey_in::PKEY_INDEX, query_hca_vport_pkey_out::PKEY),
        pkey_slots(caps),
    )?;
    Ok(Link {
        state: hca_vport_context::VPORT_STATE.get(&context),
        lid: hca_vport_context::LID.get(&context) as u16,
        mtu: pmtu_reg::OPER_MTU.get(&read_pmtu(firmware, port)?),
        gids: gids.as_chunks::<16>().0.iter().map(|&gid| gid.into()).collect(),
        pkeys: pkeys.chunks(pkey::BYTES).map(|entry| pkey::PKEY.get(entry) as u16).collect(),
    })
}

/// The bytes of a table's entries: by one command, or by one for each where firmware refuses that.
fn read_table(
    firmware: &mut Firmware,
    mut request: Request,
    (index, entries): (Field, Array),
    slots: usize,
) -> Result<Vec<u8>> {
    index.set(&mut request.input, port_table::ALL_ENTRIES);
    request.output_len = entries.bytes_with(slots);
    if let Some(output) = firmware.attempt(&request)? {
        return Ok(entries.of(&output).to_vec());
    }
    request.output_len = entries.bytes_with(1);
    let mut table = Vec::new();
    for slot in 0..slots as u32 {
        index.set(&mut request.input, slot);
        table.extend(entries.of(&firmware.execute(&request)?));
    }
    Ok(table)
}

/// A card without vports tells only what a subnet manager would hear from its management agent.
fn from_agent(firmware: &mut Firmware, caps: &HcaCaps, port: u8) -> Result<Link> {
    let info = ask_agent(firmware, port, smp_attribute::PORT_INFO, port.into())?;
    let prefix = u128::from(smp_port_info::GID_PREFIX.get(&info)) << u64::BITS;
    // The first block has the port's own GUID and seven aliases.
    let guids = ask_agent(firmware, port, smp_attribute::GUID_INFO, 0)?;
    let guids = guids.as_chunks().0.iter().map(|&guid| u64::from_be_bytes(guid));
    let mut pkeys = Vec::new();
    for block in 0..(pkey_slots(caps) * size_of::<u16>() / info.len()) as u32 {
        let keys = ask_agent(firmware, port, smp_attribute::PKEY_TABLE, block)?;
        pkeys.extend(keys.as_chunks().0.iter().map(|&key| u16::from_be_bytes(key)));
    }
    Ok(Link {
        state: smp_port_info::PORT_STATE.get(&info),
        lid: smp_port_info::LID.get(&info) as u16,
        // Code 1 is 256 bytes, and each next one doubles that.
        mtu: 128 << smp_port_info::NEIGHBOR_MTU.get(&info),
        gids: guids.map(|guid| Ipv6Addr::from_bits(prefix | u128::from(guid))).collect(),
        pkeys,
    })
}

fn ask_agent(firmware: &mut Firmware, port: u8, attribute: u16, modifier: u32) -> Result<[u8; 64]> {
    let question = Smp {
        base_version: smp_header::BASE_VERSION,
        mgmt_class: smp_header::CLASS_SUBN_LID_ROUTED,
        class_version: smp_header::CLASS_VERSION,
        method: smp_header::METHOD_GET,
        attr_id: attribute.into(),
        attr_mod: modifier.into(),
        ..Smp::default()
    };
    let mut request = Request::new(opcode::MAD_IFC)
        .with(mbox_in::OP_MOD, mad_ifc_op::IGNORE_MKEY | mad_ifc_op::IGNORE_BKEY)
        .with(mad_ifc_in::PORT, port);
    mad_ifc_in::MAD.set(&mut request.input, question.as_bytes());
    let output = firmware.execute(&request)?;
    let answer = Smp::read_from_bytes(mad_ifc_out::RESPONSE_MAD_PACKET.of(&output));
    match answer.map(|answer| (answer.status.get(), answer.data)).unwrap_or((u16::MAX, [0; 64])) {
        (0, data) => Ok(data),
        (status, _) => {
            let name = smp_attribute::name(attribute).unwrap_or_default();
            let text = format!("port {port} will not give its {name} (MAD status {status:#x})");
            Err(firmware.error(ErrorKind::Refused, text))
        }
    }
}
