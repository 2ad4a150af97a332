//! MAD_IFC: the port's subnet management agent, which answers questions and takes no orders.

use bellpull_driver::format::*;
use zerocopy::{FromBytes, IntoBytes};

use super::registers::{ONE_LANE, description};
use crate::device::Device;
use crate::firmware::port::Port;
use crate::firmware::{Command, MELLANOX_OUI, Outcome, Refusal, check, require};

/// The bits of the port's capability mask that its host sets.
pub(crate) const SERVICES: u32 =
    smp_value::PORT_SM | smp_value::PORT_CM_SUP | smp_value::PORT_DEVICE_MGMT_SUP;

pub(super) fn modify_port(device: &mut Device, command: &mut Command<'_>) -> Outcome {
    use {hca_vport_context::*, modify_hca_vport_context_in::*};
    let offered = device.cap(cmd_hca_cap::IB_VIRT) == 1;
    require(offered, cmd_status::BAD_OP_ERR, "the card has no HCA vport context")?;
    check(!OTHER_VPORT.is_set(command.input), "no such vport")?;
    check(PORT_NUM.get(command.input) <= 1, "no such port")?;
    let given = HCA_VPORT_CONTEXT.of(command.input);
    let selected = CAP_MASK1_FIELD_SELECT.get(given);
    let allowed = FIELD_SELECT.get(given) == 0 && selected & !SERVICES == 0;
    check(allowed, "a host changes only the services that its port offers")?;
    device.stock.services = device.stock.services & !selected | CAP_MASK1.get(given) & selected;
    Ok(())
}

pub(super) fn answer(device: &mut Device, command: &mut Command<'_>) -> Outcome {
    require(!device.port.is_ethernet(), cmd_status::BAD_OP_ERR, "the port is not InfiniBand")?;
    check(mad_ifc_in::PORT.get(command.input) == 1, "no such port")?;
    let packet = Smp::read_from_bytes(mad_ifc_in::MAD.of(command.input));
    let mut packet = packet.map_err(|_| Refusal::parameter("the MAD is cut short"))?;
    let subnet = [smp_header::CLASS_SUBN_LID_ROUTED, smp_header::CLASS_SUBN_DIRECTED_ROUTE];
    let is_question =
        subnet.contains(&packet.mgmt_class) && packet.method == smp_header::METHOD_GET;
    packet.data.fill(0);
    let status = if is_question {
        attribute(device, packet.attr_id.get(), packet.attr_mod.get(), &mut packet.data)
    } else {
        Err(mad_status::UNSUPPORTED_METHOD_ATTRIB)
    };
    packet.status.set(status.err().unwrap_or(0));
    packet.method = smp_header::METHOD_GET_RESP;
    mad_ifc_out::RESPONSE_MAD_PACKET.set(command.output, packet.as_bytes());
    Ok(())
}

/// Fills in an attribute, or gives the MAD's status.
fn attribute(device: &Device, id: u16, modifier: u32, data: &mut [u8; 64]) -> Result<(), u16> {
    let keys = data.len() as u32 / 2;
    let guids = data.len() as u32 / 8;
    match id {
        smp_attribute::NODE_DESC => *data = description(device),
        smp_attribute::NODE_INFO => node_info(device, data),
        smp_attribute::PORT_INFO if modifier <= 1 => port_info(device, data),
        smp_attribute::GUID_INFO if modifier == 0 => {
            data[..8].copy_from_slice(&device.port.station.guid().to_be_bytes());
        }
        smp_attribute::GUID_INFO if modifier < device.gid_table_len() / guids => {}
        smp_attribute::PKEY_TABLE if modifier < device.pkey_table_len() / keys => {
            for (index, key) in (modifier * keys..).zip(data.as_chunks_mut().0) {
                *key = device.port.pkey(index).to_be_bytes();
            }
        }
        smp_attribute::PORT_INFO | smp_attribute::GUID_INFO | smp_attribute::PKEY_TABLE => {
            return Err(mad_status::INVALID_ATTRIB_VALUE);
        }
        _ => return Err(mad_status::UNSUPPORTED_METHOD_ATTRIB),
    }
    Ok(())
}

fn node_info(device: &Device, data: &mut [u8]) {
    let guid = device.port.station.guid().into();
    let [_, vendor_id @ ..] = MELLANOX_OUI.to_be_bytes();
    let info = SmpNodeInfo {
        base_version: smp_header::BASE_VERSION,
        class_version: smp_header::CLASS_VERSION,
        node_type: smp_value::NODE_CA as u8,
        num_ports: 1,
        sys_guid: guid,
        node_guid: guid,
        port_guid: guid,
        partition_cap: (device.pkey_table_len() as u16).into(),
        device_id: device.profile.part_id.into(),
        revision: 0.into(),
        local_port_num: 1,
        vendor_id,
    };
    data[..size_of_val(&info)].copy_from_slice(info.as_bytes());
}

/// No subnet manager runs. The port looks as one on this very node would leave it.
fn port_info(device: &Device, data: &mut [u8]) {
    use smp_port_info::*;
    let (state, physical) = device.port.states();
    let lid = device.port.station.lid().into();
    GID_PREFIX.set(data, (device.port.infiniband_gid().to_bits() >> 64) as u64);
    for (field, value) in [
        (LID, lid),
        (SM_LID, lid),
        (CAP_MASK, device.stock.services),
        (LOCAL_PORT_NUM, 1),
        (LINK_WIDTH_ACTIVE, smp_value::WIDTH_4X),
        (LINK_SPEED_ACTIVE, smp_value::SPEED_QDR),
        (PORT_STATE, state),
        (PORT_PHYSICAL_STATE, physical),
        (NEIGHBOR_MTU, smp_value::MTU_4096),
        (MTU_CAP, smp_value::MTU_4096),
        (VL_CAP, ONE_LANE),
        (GUID_CAP, device.gid_table_len()),
        (SUBNET_TIMEOUT, Port::SUBNET_TIMEOUT),
    ] {
        field.set(data, value);
    }
}
