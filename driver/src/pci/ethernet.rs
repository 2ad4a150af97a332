//! An Ethernet port: what the kernel's network driver would have set up for RoCE.

use std::net::{IpAddr, Ipv6Addr};

use super::Settings;
use super::firmware::{Firmware, access_register};
use super::settings::{is_unicast, show_mac};
use crate::card::{GidEntry, GidKind, LinkLayer, Path, PathRequest, Port, PortState};
use crate::command::{HcaCaps, Request, get_mac, set_mac};
use crate::error::{ErrorKind, Result};
use crate::format::*;

/// An Ethernet function has one port.
const PORT: u8 = 1;

/// How far into the card's address table we look for addresses that it came with.
const SLOTS_READ: u32 = 8;

/// RoCE has one partition, the default.
const DEFAULT_PKEY: u16 = 0xffff;

const PATH_MTUS: [u32; 5] = [256, 512, 1024, 2048, 4096];

const MAC: (Field, Field) = (mac_address_layout::MAC_ADDR_47_32, mac_address_layout::MAC_ADDR_31_0);
const SOURCE_MAC: (Field, Field) =
    (roce_addr_layout::SOURCE_MAC_47_32, roce_addr_layout::SOURCE_MAC_31_0);

pub struct Ethernet {
    mac: [u8; 6],
    gids: Vec<GidEntry>,
    /// The commands that take the set-up back, first step first.
    undo: Vec<Request>,
}

impl Ethernet {
    pub fn bring_up(firmware: &mut Firmware, caps: &HcaCaps, settings: &Settings) -> Result<Self> {
        if !caps.has(cmd_hca_cap::ROCE) {
            return Err(firmware
                .error(ErrorKind::Unsupported, "this Ethernet function has no RoCE")
                .hint("It may be turned off in the card's configuration: see mlxconfig"));
        }
        if let Some(mtu) = settings.mtu {
            set_mtu(firmware, mtu)?;
        }
        firmware.execute(&enable_roce(true))?;
        let mut port = Self { mac: [0; 6], gids: Vec::new(), undo: vec![enable_roce(false)] };
        port.set_addresses(firmware, caps, settings)?;
        port.accept_mac(firmware, caps)?;

        let mut paos = [0; paos_reg::BYTES];
        paos_reg::LOCAL_PORT.set(&mut paos, PORT);
        paos_reg::ADMIN_STATUS.set(&mut paos, port_status::UP);
        paos_reg::ASE.set(&mut paos, true);
        // A virtual function has no say over the link.
        firmware.attempt(&access_register(register_id::PAOS, access_reg_op::WRITE, &paos))?;
        Ok(port)
    }

    pub fn take_down(&self, firmware: &mut Firmware) -> Result<()> {
        self.undo.iter().rev().try_for_each(|request| firmware.execute(request).map(drop))
    }

    fn set_addresses(
        &mut self,
        firmware: &mut Firmware,
        caps: &HcaCaps,
        settings: &Settings,
    ) -> Result<()> {
        let table = read_addresses(firmware, caps)?;
        let context = query_vport(firmware)?;
        let permanent = get_mac(MAC, nic_vport_context::PERMANENT_ADDRESS.of(&context));
        self.mac = settings.mac.or(table.first().map(|(_, mac)| *mac)).unwrap_or(permanent);
        if !is_unicast(self.mac) {
            return Err(firmware
                .error(ErrorKind::InvalidInput, "the function has no MAC of its own")
                .hint("Give it one, as in vfio:ADDRESS,mac=02:00:00:00:00:01"));
        }

        let has_v2 = roce_cap::ROCE_VERSION.get(&caps.roce) & roce::VERSION_2_CAP != 0;
        let kind = if has_v2 { GidKind::RoceV2 } else { GidKind::RoceV1 };
        let only = |gid| vec![GidEntry { index: 0, gid, kind }];
        self.gids = match settings.address {
            Some(IpAddr::V4(address)) => only(address.to_ipv6_mapped()),
            Some(IpAddr::V6(address)) => only(address),
            None if table.is_empty() => only(link_local(self.mac)),
            None => table.iter().map(|(entry, _)| *entry).collect(),
        };
        for entry in self.gids.iter().filter(|entry| !table.contains(&(**entry, self.mac))) {
            firmware.execute(&set_roce_address(caps, entry, self.mac))?;
            let empty = GidEntry { gid: Ipv6Addr::UNSPECIFIED, ..*entry };
            let before = table.iter().find(|(old, _)| old.index == entry.index);
            let (old, mac) = before.copied().unwrap_or((empty, [0; 6]));
            self.undo.push(set_roce_address(caps, &old, mac));
        }
        Ok(())
    }

    /// Has the switches inside the card send this MAC's frames to us.
    fn accept_mac(&mut self, firmware: &mut Firmware, caps: &HcaCaps) -> Result<()> {
        let mut address = [0; mac_address_layout::BYTES];
        set_mac(MAC, &mut address, self.mac);
        // The list of type 0 is the unicast one. An embedded switch steers by it.
        let mut list = modify_vport(
            modify_nic_vport_field_select::ADDRESSES_LIST,
            nic_vport_context::ALLOWED_LIST_SIZE,
            1,
        );
        list.input.extend(address);
        firmware.attempt(&list)?;

        // Where several physical functions can share a port, the L2 table chooses among them.
        if caps.has(cmd_hca_cap::ESWITCH_MANAGER) && caps.has(cmd_hca_cap::LOG_MAX_L2_TABLE) {
            let mut entry = Request::new(opcode::SET_L2_TABLE_ENTRY);
            set_l2_table_entry_in::MAC_ADDRESS.set(&mut entry.input, &address);
            if firmware.attempt(&entry)?.is_some() {
                self.undo.push(Request::new(opcode::DELETE_L2_TABLE_ENTRY));
            }
        }
        Ok(())
    }

    pub fn query(&self, firmware: &mut Firmware) -> Result<Port> {
        let output = firmware.execute(&Request::new(opcode::QUERY_VPORT_STATE))?;
        let is_up = query_vport_state_out::STATE.get(&output) == vport_state::UP;
        // A frame must pass both the port and the function's vport, where that has a limit.
        let frame = pmtu_reg::OPER_MTU.get(&read_pmtu(firmware, PORT)?);
        let frame = match nic_vport_context::MTU.get(&query_vport(firmware)?) {
            0 => frame,
            limit => frame.min(limit),
        };
        Ok(Port {
            number: PORT,
            state: if is_up { PortState::Active } else { PortState::Down },
            link_layer: LinkLayer::Ethernet,
            mtu: path_mtu(frame.saturating_sub(roce::FRAME_BYTES + roce::HEADER_BYTES)),
            lid: 0,
            mac: self.mac,
            gids: self.gids.clone(),
            pkeys: vec![DEFAULT_PKEY],
        })
    }

    /// There is no ARP and no router: the peer is on this segment, at the MAC that it gave.
    pub fn resolve(&self, firmware: &Firmware, request: &PathRequest) -> Result<Path> {
        let (source, peer) = (request.source.gid.to_canonical(), request.gid.to_canonical());
        let (kind, text) = if !self.gids.contains(&request.source) {
            (ErrorKind::InvalidInput, format!("{source} is not the port's address"))
        } else if !is_unicast(request.mac) {
            let mac = show_mac(request.mac);
            (ErrorKind::Unreachable, format!("{peer} gave the MAC {mac}, and there is no ARP here"))
        } else if peer.is_unspecified() || source.is_ipv4() != peer.is_ipv4() {
            (ErrorKind::Unreachable, format!("there is no path from {source} to {peer}"))
        } else {
            return Ok(Path {
                request: *request,
                next_hop: request.mac,
                global: true,
                hop_limit: Path::HOP_LIMIT,
                udp_source_port: roce::MIN_UDP_SOURCE_PORT as u16,
            });
        };
        Err(firmware.error(kind, text))
    }
}

/// The largest path MTU of at most `bytes`, or else the smallest.
pub fn path_mtu(bytes: u32) -> u32 {
    PATH_MTUS.into_iter().rfind(|&mtu| mtu <= bytes).unwrap_or(PATH_MTUS[0])
}

/// The IPv6 address that a host derives from its MAC (RFC 4291, appendix A).
fn link_local([a, b, c, d, e, f]: [u8; 6]) -> Ipv6Addr {
    [0xfe, 0x80, 0, 0, 0, 0, 0, 0, a ^ 2, b, c, 0xff, 0xfe, d, e, f].into()
}

pub fn read_pmtu(firmware: &mut Firmware, port: u8) -> Result<Vec<u8>> {
    let mut pmtu = [0; pmtu_reg::BYTES];
    pmtu_reg::LOCAL_PORT.set(&mut pmtu, port);
    firmware.read_register(register_id::PMTU, &pmtu)
}

fn set_mtu(firmware: &mut Firmware, mtu: u32) -> Result<()> {
    let least = PATH_MTUS[0] + roce::HEADER_BYTES;
    let most = pmtu_reg::MAX_MTU.get(&read_pmtu(firmware, PORT)?).saturating_sub(roce::FRAME_BYTES);
    if !(least..=most).contains(&mtu) {
        let text = format!("the MTU must be from {least} to {most} bytes, not {mtu}");
        return Err(firmware.error(ErrorKind::InvalidInput, text));
    }
    let frame = mtu + roce::FRAME_BYTES;
    let mut pmtu = [0; pmtu_reg::BYTES];
    pmtu_reg::LOCAL_PORT.set(&mut pmtu, PORT);
    pmtu_reg::ADMIN_MTU.set(&mut pmtu, frame);
    firmware.execute(&access_register(register_id::PMTU, access_reg_op::WRITE, &pmtu))?;
    // Old firmware has no MTU for a vport.
    let select = modify_nic_vport_field_select::MTU;
    firmware.attempt(&modify_vport(select, nic_vport_context::MTU, frame)).map(drop)
}

fn query_vport(firmware: &mut Firmware) -> Result<Vec<u8>> {
    let output = firmware.execute(&Request::new(opcode::QUERY_NIC_VPORT_CONTEXT))?;
    Ok(query_nic_vport_context_out::NIC_VPORT_CONTEXT.of(&output).to_vec())
}

/// Changes the one `field` of the vport's context that `select` stands for.
fn modify_vport(select: Field, field: Field, value: u32) -> Request {
    Request::new(opcode::MODIFY_NIC_VPORT_CONTEXT)
        .with(modify_nic_vport_context_in::FIELD_SELECT.field(select), true)
        .with(modify_nic_vport_context_in::NIC_VPORT_CONTEXT.field(field), value)
}

fn enable_roce(on: bool) -> Request {
    modify_vport(modify_nic_vport_field_select::ROCE_EN, nic_vport_context::ROCE_EN, on.into())
}

/// Firmware takes a port's number only if it can give a function several.
fn vhca_port(caps: &HcaCaps) -> u8 {
    if caps.has(cmd_hca_cap::NUM_VHCA_PORTS) { PORT } else { 0 }
}

/// The addresses in the card's table, each with its MAC. A card fresh from a reset has none.
fn read_addresses(firmware: &mut Firmware, caps: &HcaCaps) -> Result<Vec<(GidEntry, [u8; 6])>> {
    let mut table = Vec::new();
    for index in 0..roce_cap::ROCE_ADDRESS_TABLE_SIZE.get(&caps.roce).min(SLOTS_READ) as u16 {
        let request = Request::new(opcode::QUERY_ROCE_ADDRESS)
            .with(query_roce_address_in::ROCE_ADDRESS_INDEX, index)
            .with(query_roce_address_in::VHCA_PORT_NUM, vhca_port(caps));
        let output = firmware.attempt(&request)?.unwrap_or_default();
        let address = query_roce_address_out::ROCE_ADDRESS.of(&output);
        let gid = Ipv6Addr::from(roce_addr_layout::SOURCE_L3_ADDRESS.get::<16>(address));
        let kind = match roce_addr_layout::ROCE_VERSION.get(address) {
            roce_version::V2 => GidKind::RoceV2,
            _ => GidKind::RoceV1,
        };
        let mac = get_mac(SOURCE_MAC, address);
        if !gid.is_unspecified() && is_unicast(mac) {
            table.push((GidEntry { index, gid, kind }, mac));
        }
    }
    Ok(table)
}

fn set_roce_address(caps: &HcaCaps, entry: &GidEntry, mac: [u8; 6]) -> Request {
    let mut request = Request::new(opcode::SET_ROCE_ADDRESS)
        .with(set_roce_address_in::ROCE_ADDRESS_INDEX, entry.index)
        .with(set_roce_address_in::VHCA_PORT_NUM, vhca_port(caps));
    let address = set_roce_address_in::ROCE_ADDRESS.of_mut(&mut request.input);
    roce_addr_layout::SOURCE_L3_ADDRESS.set(address, &entry.gid.octets());
    set_mac(SOURCE_MAC, address, mac);
    if entry.kind == GidKind::RoceV2 {
        let is_ipv4 = entry.gid.to_ipv4_mapped().is_some();
        let l3_type = if is_ipv4 { roce_l3_type::IPV4 } else { roce_l3_type::IPV6 };
        roce_addr_layout::ROCE_VERSION.set(address, roce_version::V2);
        roce_addr_layout::ROCE_L3_TYPE.set(address, l3_type);
    }
    request
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_link_local_address_is_the_one_in_rfc_2464() {
        let address = link_local([0x34, 0x56, 0x78, 0x9a, 0xbc, 0xde]);
        assert_eq!(address.to_string(), "fe80::3656:78ff:fe9a:bcde");
    }
}
