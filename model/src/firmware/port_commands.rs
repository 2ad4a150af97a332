//! Commands and registers that read and set up the port.

use std::net::Ipv6Addr;

use bellpull_driver::format::*;

use super::port::{MAX_MTU, Port, RoceAddress, get_mac, set_mac};
use super::{Command, Handler, Outcome, Refusal, check, require};
use crate::device::Device;
use crate::stock;
use crate::wire::route::Framing;

const MIN_MTU: u32 = 68;

pub(super) fn handler(opcode: u16) -> Option<Handler> {
    Some(match opcode {
        opcode::QUERY_VPORT_STATE => query_state,
        opcode::QUERY_NIC_VPORT_CONTEXT => query_nic,
        opcode::MODIFY_NIC_VPORT_CONTEXT => modify_nic,
        opcode::QUERY_ROCE_ADDRESS => query_roce_address,
        opcode::SET_ROCE_ADDRESS => set_roce_address,
        opcode::QUERY_HCA_VPORT_CONTEXT => query_hca,
        opcode::QUERY_HCA_VPORT_GID => query_gid,
        opcode::QUERY_HCA_VPORT_PKEY => query_pkey,
        _ => return None,
    })
}

/// Every vport command has this bit in the same place.
fn own_vport(command: &Command<'_>) -> Outcome {
    check(!query_vport_state_in::OTHER_VPORT.is_set(command.input), "no such vport")
}

fn query_state(device: &mut Device, command: &mut Command<'_>) -> Outcome {
    own_vport(command)?;
    let state = if device.port.is_up() { vport_state::UP } else { vport_state::DOWN };
    query_vport_state_out::STATE.set(command.output, state);
    query_vport_state_out::ADMIN_STATE.set(command.output, vport_state::UP);
    Ok(())
}

fn query_nic(device: &mut Device, command: &mut Command<'_>) -> Outcome {
    own_vport(command)?;
    query_nic_vport_context_out::NIC_VPORT_CONTEXT.set(command.output, &device.port.vport);
    Ok(())
}

fn modify_nic(device: &mut Device, command: &mut Command<'_>) -> Outcome {
    use {modify_nic_vport_field_select as select, nic_vport_context as context};
    own_vport(command)?;
    let selected = modify_nic_vport_context_in::FIELD_SELECT.of(command.input);
    let given = modify_nic_vport_context_in::NIC_VPORT_CONTEXT.of(command.input);
    if select::ROCE_EN.is_set(selected) {
        let offered = device.cap(cmd_hca_cap::ROCE);
        check(context::ROCE_EN.get(given) <= offered, "the card has no RoCE")?;
    }
    if select::MTU.is_set(selected) {
        check((MIN_MTU..=MAX_MTU).contains(&context::MTU.get(given)), "unsupported MTU")?;
    }
    // The address lists admit frames from the wire, which carries none.
    for (selector, field) in [
        (select::ROCE_EN, context::ROCE_EN),
        (select::MTU, context::MTU),
        (select::MIN_INLINE, context::MIN_WQE_INLINE_MODE),
        (select::DISABLE_UC_LOCAL_LB, context::DISABLE_UC_LOCAL_LB),
        (select::DISABLE_MC_LOCAL_LB, context::DISABLE_MC_LOCAL_LB),
        (select::PROMISC, context::PROMISC_UC),
        (select::PROMISC, context::PROMISC_MC),
        (select::PROMISC, context::PROMISC_ALL),
    ] {
        if selector.is_set(selected) {
            field.set(&mut device.port.vport, field.get(given));
        }
    }
    if select::PERMANENT_ADDRESS.is_set(selected) {
        let mac = &context::PERMANENT_ADDRESS.of(given)[..mac_address_layout::BYTES];
        context::PERMANENT_ADDRESS.set(&mut device.port.vport, mac);
    }
    Ok(())
}

/// The slot that a RoCE address command names.
fn roce_slot(device: &Device, command: &Command<'_>) -> Outcome<u32> {
    require(device.port.is_ethernet(), cmd_status::BAD_OP_ERR, "the port is not Ethernet")?;
    check(set_roce_address_in::VHCA_PORT_NUM.get(command.input) <= 1, "no such port")?;
    let slot = set_roce_address_in::ROCE_ADDRESS_INDEX.get(command.input);
    let slots = roce_cap::ROCE_ADDRESS_TABLE_SIZE.get(device.profile.table(cap_type::ROCE));
    check(slot < slots, "no such slot in the RoCE address table")?;
    Ok(slot)
}

fn query_roce_address(device: &mut Device, command: &mut Command<'_>) -> Outcome {
    use roce_addr_layout::*;
    if let Some(address) = device.port.addresses.get(&roce_slot(device, command)?) {
        let out = query_roce_address_out::ROCE_ADDRESS.of_mut(command.output);
        SOURCE_L3_ADDRESS.set(out, &address.gid.octets());
        set_mac(out, SOURCE_MAC_47_32, SOURCE_MAC_31_0, address.mac);
        if address.framing == Framing::RoceV2 {
            ROCE_VERSION.set(out, roce_version::V2);
            ROCE_L3_TYPE.set(out, l3_type(address.gid));
        }
    }
    Ok(())
}

fn l3_type(gid: Ipv6Addr) -> u32 {
    if gid.to_ipv4_mapped().is_some() { roce_l3_type::IPV4 } else { roce_l3_type::IPV6 }
}

fn set_roce_address(device: &mut Device, command: &mut Command<'_>) -> Outcome {
    use roce_addr_layout::*;
    let slot = roce_slot(device, command)?;
    let given = set_roce_address_in::ROCE_ADDRESS.of(command.input);
    let gid = Ipv6Addr::from(SOURCE_L3_ADDRESS.get::<16>(given));
    if gid.is_unspecified() {
        device.port.addresses.remove(&slot);
        return Ok(());
    }
    let version = ROCE_VERSION.get(given);
    let offered = roce_cap::ROCE_VERSION.get(device.profile.table(cap_type::ROCE));
    let framing = match version {
        roce_version::V1 if offered >> version & 1 == 1 => Framing::RoceV1,
        roce_version::V2 if offered >> version & 1 == 1 => Framing::RoceV2,
        _ => return Err(Refusal::parameter("unsupported RoCE version")),
    };
    let typed = framing == Framing::RoceV1 || ROCE_L3_TYPE.get(given) == l3_type(gid);
    check(typed, "roce_l3_type does not suit the address")?;
    let mac = get_mac(given, SOURCE_MAC_47_32, SOURCE_MAC_31_0);
    device.port.addresses.insert(slot, RoceAddress { gid, mac, framing });
    Ok(())
}

fn own_infiniband_port(device: &Device, command: &Command<'_>) -> Outcome {
    let offered = device.cap(cmd_hca_cap::IB_VIRT) == 1;
    require(offered, cmd_status::BAD_OP_ERR, "the card answers port queries by MAD alone")?;
    own_vport(command)?;
    check(query_hca_vport_context_in::PORT_NUM.get(command.input) <= 1, "no such port")
}

fn query_hca(device: &mut Device, command: &mut Command<'_>) -> Outcome {
    use hca_vport_context::*;
    own_infiniband_port(device, command)?;
    let out = query_hca_vport_context_out::HCA_VPORT_CONTEXT.of_mut(command.output);
    let (state, physical) = device.port.states();
    PORT_STATE.set(out, state);
    VPORT_STATE.set(out, state);
    PORT_PHYSICAL_STATE.set(out, physical);
    for guid in [NODE_GUID, PORT_GUID, SYSTEM_IMAGE_GUID] {
        guid.set(out, device.port.station.guid());
    }
    if !device.port.is_ethernet() {
        // No subnet manager runs. The port looks as one on this very node would leave it.
        LID.set(out, device.port.station.lid());
        SM_LID.set(out, device.port.station.lid());
        CAP_MASK1.set(out, device.stock.services);
        CAP_MASK1_FIELD_SELECT.set(out, stock::SERVICES);
        SUBNET_TIMEOUT.set(out, Port::SUBNET_TIMEOUT);
    }
    Ok(())
}

/// The indices that a table query asks for: one, or all of them if its index is all ones.
fn indices(index: Field, command: &Command<'_>, len: u32) -> Outcome<std::ops::Range<u32>> {
    match index.get(command.input) {
        all if all == index.max() => Ok(0..len),
        one if one < len => Ok(one..one + 1),
        _ => Err(Refusal::parameter("the index is past the end of the table")),
    }
}

fn query_gid(device: &mut Device, command: &mut Command<'_>) -> Outcome {
    own_infiniband_port(device, command)?;

    let wanted = indices(query_hca_vport_gid_in::GID_INDEX, command, device.gid_table_len())?;
    query_hca_vport_gid_out::GIDS_NUM.set(command.output, wanted.len() as u32);
    for (place, index) in wanted.enumerate() {
        // An unused slot has the subnet prefix and no GUID.
        let gid = device.port.infiniband_gid().octets();
        let gid = if index == 0 { &gid[..] } else { &gid[..8] };
        let entry = query_hca_vport_gid_out::GID.entry_mut(command.output, place);
        entry.iter_mut().zip(gid).for_each(|(to, from)| *to = *from);
    }
    Ok(())
}

fn query_pkey(device: &mut Device, command: &mut Command<'_>) -> Outcome {
    own_infiniband_port(device, command)?;
    let wanted = indices(query_hca_vport_pkey_in::PKEY_INDEX, command, device.pkey_table_len())?;
    for (place, index) in wanted.enumerate() {
        let entry = query_hca_vport_pkey_out::PKEY.entry_mut(command.output, place);
        pkey::PKEY.set(entry, device.port.pkey(index));
    }
    Ok(())
}

pub(super) fn access_register(device: &mut Device, command: &mut Command<'_>) -> Outcome {
    let write = match command.op_mod {
        access_reg_op::WRITE => true,
        access_reg_op::READ => false,
        _ => return Err(Refusal::parameter("a register is read or written")),
    };
    let given = access_register_in::REGISTER_DATA.of(command.input);
    let out = access_register_out::REGISTER_DATA.of_mut(command.output);
    let mut data = given.to_vec();
    data.resize(given.len().max(out.len()), 0);
    match access_register_in::REGISTER_ID.get(command.input) {
        register_id::PAOS => admin_status(device, write, &mut data)?,
        register_id::PMTU => port_mtu(device, write, &mut data)?,
        register_id::HOST_ENDIANNESS => {
            let big = register_host_endianness::HE.is_set(&data);
            check(!write || big == cfg!(target_endian = "big"), "the host has another byte order")?;
        }
        other => stock::access_register(device, other, write, &mut data)?,
    }
    let len = out.len();
    out.copy_from_slice(&data[..len]);
    Ok(())
}

fn admin_status(device: &mut Device, write: bool, data: &mut [u8]) -> Outcome {
    use paos_reg::*;
    check(LOCAL_PORT.get(data) == 1, "no such port")?;
    if write && ASE.is_set(data) {
        let wanted = ADMIN_STATUS.get(data);
        check(matches!(wanted, port_status::UP | port_status::DOWN), "unknown port status")?;
        device.change_link(|port| port.admin_up = wanted == port_status::UP);
    }
    let status = |up| if up { port_status::UP } else { port_status::DOWN };
    ADMIN_STATUS.set(data, status(device.port.admin_up));
    OPER_STATUS.set(data, status(device.port.is_up()));
    Ok(())
}

fn port_mtu(device: &mut Device, write: bool, data: &mut [u8]) -> Outcome {
    const INFINIBAND_MTU: u32 = 4096;
    check(pmtu_reg::LOCAL_PORT.get(data) == 1, "no such port")?;
    if write {
        check(device.port.is_ethernet(), "a subnet manager sets an InfiniBand port's MTU")?;
        check((MIN_MTU..=MAX_MTU).contains(&pmtu_reg::ADMIN_MTU.get(data)), "unsupported MTU")?;
        device.port.mtu = pmtu_reg::ADMIN_MTU.get(data);
    }
    let [most, now] =
        if device.port.is_ethernet() { [MAX_MTU, device.port.mtu] } else { [INFINIBAND_MTU; 2] };
    pmtu_reg::MAX_MTU.set(data, most);
    pmtu_reg::ADMIN_MTU.set(data, now);
    pmtu_reg::OPER_MTU.set(data, now);
    Ok(())
}
