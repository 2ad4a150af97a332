//! Commands on shared receive queues, which the firmware calls RMPs.

use bellpull_driver::format::*;

use super::objects::Kind;
use super::{Command, Outcome, Refusal, check, require};
use crate::device::Device;
use crate::queues::receive::{Order, ReceiveRing, Srq};

pub(super) fn create(device: &mut Device, command: &mut Command<'_>) -> Outcome {
    let context = create_rmp_in::CTX.of(command.input);
    let queue = rmpc::WQ.of(context);
    check(rmpc::STATE.get(context) == rmp_state::RDY, "an RMP starts in the ready state")?;
    check(!wq::WQ_SIGNATURE.is_set(queue), "the card does not check WQE signatures")?;
    let basic = rmpc::BASIC_CYCLIC_RCV_WQE.is_set(context);
    let order = match (wq::WQ_TYPE.get(queue), basic) {
        (wq_type::LINKED_LIST, _) => Order::Linked,
        (wq_type::CYCLIC, false) => Order::CyclicWithLinks,
        (wq_type::CYCLIC, true) if device.cap(cmd_hca_cap::BASIC_CYCLIC_RCV_WQE) == 1 => {
            Order::Cyclic
        }
        _ => return Err(Refusal::parameter("unsupported kind of receive queue")),
    };
    let (log_size, log_stride) = (wq::LOG_WQ_SZ.get(queue), wq::LOG_WQ_STRIDE.get(queue));
    check(log_size <= device.cap(cmd_hca_cap::LOG_MAX_SRQ_SZ), "the RMP is over log_max_srq_sz")?;
    device.check_receive_stride(log_stride, order)?;
    let mut memory = device.work_queue(queue)?;
    let pd = wq::PD.get(queue);
    memory.uses.push((Kind::Pd, pd));

    let limit = device.limit(cmd_hca_cap::LOG_MAX_RMP);
    let number = device.objects.create(Kind::Rmp, command.uid, limit, &memory.uses)?;
    let ring = ReceiveRing::new(memory.ring, memory.record, log_size, log_stride, order, pd);
    let context = context[..rmpc::BYTES].to_vec();
    device.queues.srqs.put(number, Srq { context, ring, low_water: wq::LWM.get(queue) });
    create_rmp_out::RMPN.set(command.output, number);
    Ok(())
}

pub(super) fn query(device: &mut Device, command: &mut Command<'_>) -> Outcome {
    let number = query_rmp_in::RMPN.get(command.input);
    device.objects.check(Kind::Rmp, number, command.uid)?;
    let srq = device.queues.srqs.get(number).ok_or(Refusal::missing(Kind::Rmp))?;
    query_rmp_out::RMP_CONTEXT.set(command.output, &srq.context);
    let queue = rmpc::WQ.of_mut(query_rmp_out::RMP_CONTEXT.of_mut(command.output));
    wq::LWM.set(queue, srq.low_water);
    wq::HW_COUNTER.set(queue, srq.ring.taken);
    Ok(())
}

pub(super) fn modify(device: &mut Device, command: &mut Command<'_>) -> Outcome {
    let number = modify_rmp_in::RMPN.get(command.input);
    device.objects.check(Kind::Rmp, number, command.uid)?;
    let srq = device.queues.srqs.get_mut(number).ok_or(Refusal::missing(Kind::Rmp))?;
    let context = modify_rmp_in::CTX.of(command.input);
    let states = [modify_rmp_in::RMP_STATE.get(command.input), rmpc::STATE.get(context)];
    let ready = states == [rmp_state::RDY; 2];
    require(ready, cmd_status::BAD_RES_STATE_ERR, "an RMP stays in the ready state")?;
    if rmp_bitmask::LWM.is_set(modify_rmp_in::BITMASK.of(command.input)) {
        srq.low_water = wq::LWM.get(rmpc::WQ.of(context));
    }
    Ok(())
}

pub(super) fn destroy(device: &mut Device, command: &mut Command<'_>) -> Outcome {
    let number = destroy_rmp_in::RMPN.get(command.input);
    device.objects.destroy(Kind::Rmp, number, command.uid)?;
    device.queues.srqs.take(number);
    Ok(())
}
