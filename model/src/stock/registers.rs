//! Registers that describe the node and its link. The link's speed is nominal: 100 Gb/s.

use bellpull_driver::format::*;

use crate::device::Device;
use crate::firmware::{Outcome, Refusal, check};

/// An SMP's data holds a node's description exactly.
const DESCRIPTION_LEN: usize = 64;
/// The encoding of one data lane, VL0.
pub(super) const ONE_LANE: u32 = 1;

/// What drivers have written.
#[derive(Default)]
pub(super) struct Settings {
    description: Option<[u8; DESCRIPTION_LEN]>,
    pause_off: [bool; 2],
}

pub(super) fn description(device: &Device) -> [u8; DESCRIPTION_LEN] {
    device
        .stock
        .registers
        .description
        .unwrap_or_else(|| padded(format!("bellpull model of {}", device.profile.name).as_bytes()))
}

fn padded(text: &[u8]) -> [u8; DESCRIPTION_LEN] {
    std::array::from_fn(|at| text.get(at).copied().unwrap_or(0))
}

/// Reads or writes a register that the core does not know. `data` holds the input, and is the output.
pub(crate) fn access_register(
    device: &mut Device,
    id: u32,
    write: bool,
    data: &mut [u8],
) -> Outcome {
    let ethernet = device.port.is_ethernet();
    let access: fn(&mut Device, bool, &mut [u8]) -> Outcome = match id {
        register_id::NODE_DESC => return node_description(device, write, data),
        register_id::PTYS => speed,
        register_id::PPCNT => counters,
        register_id::PVLC if !ethernet => lanes,
        register_id::PCAP if !ethernet => services,
        register_id::PFCC if ethernet => flow_control,
        _ => return Err(Refusal::parameter("unknown register")),
    };
    // Every port register has this field in the same place.
    check(ptys_reg::LOCAL_PORT.get(data) == 1, "no such port")?;
    access(device, write, data)
}

fn node_description(device: &mut Device, write: bool, data: &mut [u8]) -> Outcome {
    if write {
        device.stock.registers.description = Some(padded(data));
    }
    data.iter_mut().zip(description(device)).for_each(|(to, from)| *to = from);
    Ok(())
}

fn speed(device: &mut Device, write: bool, data: &mut [u8]) -> Outcome {
    use ptys_reg::*;
    check(!write, "the link has one speed")?;
    let up = u32::from(device.port.is_up());
    let mut show = |[capability, admin, oper]: [Field; 3], value: u32| {
        capability.set(data, value);
        admin.set(data, value);
        oper.set(data, value * up);
    };
    if device.port.is_ethernet() {
        show([ETH_PROTO_CAPABILITY, ETH_PROTO_ADMIN, ETH_PROTO_OPER], link_speed::ETHERNET_100G);
    } else {
        show([IB_PROTO_CAPABILITY, IB_PROTO_ADMIN, IB_PROTO_OPER], link_speed::EDR);
        let width = [IB_LINK_WIDTH_CAPABILITY, IB_LINK_WIDTH_ADMIN, IB_LINK_WIDTH_OPER];
        show(width, link_speed::WIDTH_4X);
    }
    Ok(())
}

fn services(device: &mut Device, write: bool, data: &mut [u8]) -> Outcome {
    let mask = pcap_reg::PORT_CAPABILITY_MASK;
    if write {
        device.stock.services = u32::from_be_bytes(mask.get(data)) & super::SERVICES;
    }
    mask.set(data, &device.stock.services.to_be_bytes());
    Ok(())
}

fn lanes(_: &mut Device, write: bool, data: &mut [u8]) -> Outcome {
    use pvlc_reg::*;
    check(!write, "the link has one virtual lane")?;
    [VL_HW_CAP, VL_ADMIN, VL_OPERATIONAL].iter().for_each(|field| field.set(data, ONE_LANE));
    Ok(())
}

/// These count frames and faults of the physical link, and the model has neither.
fn counters(_: &mut Device, _: bool, data: &mut [u8]) -> Outcome {
    check(counter_group::name(ppcnt_reg::GRP.get(data)).is_some(), "unknown group of counters")?;
    ppcnt_reg::COUNTER_SET.of_mut(data).fill(0);
    Ok(())
}

fn flow_control(device: &mut Device, write: bool, data: &mut [u8]) -> Outcome {
    let settings = &mut device.stock.registers.pause_off;
    for (off, field) in settings.iter_mut().zip([pfcc_reg::PPTX, pfcc_reg::PPRX]) {
        if write {
            *off = !field.is_set(data);
        }
        field.set(data, !*off);
    }
    Ok(())
}
