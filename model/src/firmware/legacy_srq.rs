//! Shared receive queues on firmware at ISSI 0: the same queue as an RMP, under older commands.

use bellpull_driver::format::*;

use super::objects::Kind;
use super::rings::RingSource;
use super::{Command, Outcome, Refusal, check, require};
use crate::device::Device;
use crate::queues::receive::{Order, ReceiveRing, Srq};

/// Each step of the command interface has only its own commands for these queues.
pub(super) fn check_issi(device: &Device, opcode: u16) -> Outcome {
    use opcode::*;
    let issi = match opcode {
        CREATE_SRQ | QUERY_SRQ | ARM_RQ | DESTROY_SRQ => 0,
        CREATE_RMP | QUERY_RMP | MODIFY_RMP | DESTROY_RMP => 1,
        _ => return Ok(()),
    };
    require(device.firmware.issi == issi, cmd_status::BAD_OP_ERR, "not a command of this ISSI")
}

pub(super) fn create(device: &mut Device, command: &mut Command<'_>) -> Outcome {
    let context = create_srq_in::SRQ_CONTEXT_ENTRY.of(command.input);
    check(!srqc::WQ_SIGNATURE.is_set(context), "the card does not check WQE signatures")?;
    let log_size = srqc::LOG_SRQ_SIZE.get(context);
    let log_stride = srqc::LOG_RQ_STRIDE.get(context) + size_of::<DataSeg>().ilog2();
    check(log_size <= device.cap(cmd_hca_cap::LOG_MAX_SRQ_SZ), "the SRQ is over log_max_srq_sz")?;
    device.check_receive_stride(log_stride, Order::Linked)?;
    let source = RingSource::Pages {
        list: create_srq_in::PAS.of(command.input),
        log_page_size: srqc::LOG_PAGE_SIZE.get(context),
        page_offset: srqc::PAGE_OFFSET.get(context),
    };
    // The context's CQ and XRC domain count only for XRC, which the model lacks.
    let pd = srqc::PD.get(context);
    let mut uses = vec![(Kind::Pd, pd)];
    let buffer = device.ring(source, 1 << (log_size + log_stride), false, &mut uses)?;
    let record = device.record(None, srqc::DBR_ADDR.get(context), 1, &mut uses)?;

    let limit = device.limit(cmd_hca_cap::LOG_MAX_SRQ);
    let number = device.objects.create(Kind::Rmp, command.uid, limit, &uses)?;
    let ring = ReceiveRing::new(buffer, record, log_size, log_stride, Order::Linked, pd);
    let low_water = srqc::LWM.get(context);
    device.queues.srqs.put(number, Srq { context: context.to_vec(), ring, low_water });
    create_srq_out::SRQN.set(command.output, number);
    Ok(())
}

fn find(device: &mut Device, number: u32, uid: u32) -> Outcome<&mut Srq> {
    device.objects.check(Kind::Rmp, number, uid)?;
    device.queues.srqs.get_mut(number).ok_or(Refusal::missing(Kind::Rmp))
}

pub(super) fn query(device: &mut Device, command: &mut Command<'_>) -> Outcome {
    let srq = find(device, query_srq_in::SRQN.get(command.input), command.uid)?;
    query_srq_out::SRQ_CONTEXT_ENTRY.set(command.output, &srq.context);
    srqc::LWM.set(query_srq_out::SRQ_CONTEXT_ENTRY.of_mut(command.output), srq.low_water);
    Ok(())
}

pub(super) fn arm(device: &mut Device, command: &mut Command<'_>) -> Outcome {
    let srq = find(device, arm_rq_in::SRQ_NUMBER.get(command.input), command.uid)?;
    srq.low_water = arm_rq_in::LWM.get(command.input);
    Ok(())
}

pub(super) fn destroy(device: &mut Device, command: &mut Command<'_>) -> Outcome {
    let number = destroy_srq_in::SRQN.get(command.input);
    device.objects.destroy(Kind::Rmp, number, command.uid)?;
    device.queues.srqs.take(number);
    Ok(())
}
