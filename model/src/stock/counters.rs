//! Counter sets and vport counters. Of all their values, the model counts only packets.

use bellpull_driver::format::*;

use super::destroy;
use crate::device::Device;
use crate::firmware::objects::Kind;
use crate::firmware::{Command, Outcome, check, require};

pub(super) fn alloc_set(device: &mut Device, command: &mut Command<'_>) -> Outcome {
    let limit = device.cap(cmd_hca_cap::MAX_QP_CNT).min(alloc_q_counter_out::COUNTER_SET_ID.max());
    let number = device.objects.create(Kind::CounterSet, command.uid, limit.into(), &[])?;
    alloc_q_counter_out::COUNTER_SET_ID.set(command.output, number);
    Ok(())
}

pub(super) fn query_set(device: &mut Device, command: &mut Command<'_>) -> Outcome {
    check(!query_q_counter_in::OTHER_VPORT.is_set(command.input), "no such vport")?;
    let number = query_q_counter_in::COUNTER_SET_ID.get(command.input);
    device.objects.check(Kind::CounterSet, number, command.uid)
}

pub(super) fn dealloc_set(device: &mut Device, command: &mut Command<'_>) -> Outcome {
    destroy(device, command, Kind::CounterSet, dealloc_q_counter_in::COUNTER_SET_ID).map(drop)
}

pub(super) fn query_vport(device: &mut Device, command: &mut Command<'_>) -> Outcome {
    use query_vport_counter_out::*;
    let offered = device.cap(cmd_hca_cap::VPORT_COUNTERS) == 1;
    require(offered, cmd_status::BAD_OP_ERR, "the card has no vport counters")?;
    check(!query_vport_counter_in::OTHER_VPORT.is_set(command.input), "no such vport")?;
    check(query_vport_counter_in::PORT_NUM.get(command.input) <= 1, "no such port")?;
    let counts = device.statistics;
    let received = counts.packets_received.saturating_sub(counts.packets_discarded);
    traffic_counter::PACKETS.set(RECEIVED_IB_UNICAST.of_mut(command.output), received);
    traffic_counter::PACKETS
        .set(TRANSMITTED_IB_UNICAST.of_mut(command.output), counts.packets_sent);
    Ok(())
}
