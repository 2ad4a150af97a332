//! Commands on completion queues.

use bellpull_driver::format::*;

use super::objects::{Handle, Kind};
use super::rings::RingSource;
use super::{Command, Outcome, Refusal, check, require};
use crate::device::Device;
use crate::queues::cq::{Cq, CqRing};

/// Finds the ring that a context describes. CREATE_CQ and MODIFY_CQ share this part of their layout.
fn ring(device: &Device, input: &[u8], uses: &mut Vec<Handle>) -> Outcome<CqRing> {
    let context = create_cq_in::CQ_CONTEXT.of(input);
    let log_size = cqc::LOG_CQ_SIZE.get(context);
    check(log_size <= device.cap(cmd_hca_cap::LOG_MAX_CQ_SZ), "the CQ is over log_max_cq_sz")?;
    let stride = match cqc::CQE_SZ.get(context) {
        cqe_size::BYTES_64 => 64,
        cqe_size::BYTES_128 => 128,
        cqe_size::BYTES_128_PADDED if device.cap(cmd_hca_cap::CQE_128_ALWAYS) == 1 => 128,
        _ => return Err(Refusal::parameter("unsupported CQE size")),
    };
    let source = if create_cq_in::CQ_UMEM_VALID.is_set(input) {
        let offset = create_cq_in::CQ_UMEM_OFFSET.get(input);
        RingSource::Umem { id: create_cq_in::CQ_UMEM_ID.get(input), offset }
    } else {
        RingSource::Pages {
            list: create_cq_in::PAS.of(input),
            log_page_size: cqc::LOG_PAGE_SIZE.get(context),
            page_offset: cqc::PAGE_OFFSET.get(context),
        }
    };
    Ok(CqRing { buffer: device.ring(source, stride << log_size, true, uses)?, log_size, stride })
}

pub(super) fn create(device: &mut Device, command: &mut Command<'_>) -> Outcome {
    let context = create_cq_in::CQ_CONTEXT.of(command.input);
    check(!cqc::CQE_COMP_EN.is_set(context), "the card does not compress CQEs")?;
    check(!cqc::CC.is_set(context), "the card does not collapse CQs")?;
    let may_ignore = device.cap(cmd_hca_cap::CQ_OI);
    check(cqc::OI.get(context) <= may_ignore, "the card cannot ignore overruns")?;
    let mut uses = vec![
        (Kind::Uar, cqc::UAR_PAGE.get(context)),
        (Kind::Eq, cqc::C_EQN_OR_APU_ELEMENT.get(context)),
    ];
    let ring = ring(device, command.input, &mut uses)?;
    let umem = cqc::DBR_UMEM_VALID.is_set(context).then(|| cqc::DBR_UMEM_ID.get(context));
    let record = device.record(umem, cqc::DBR_ADDR.get(context), 2, &mut uses)?;

    let limit = device.limit(cmd_hca_cap::LOG_MAX_CQ);
    let number = device.objects.create(Kind::Cq, command.uid, limit, &uses)?;
    device.queues.cqs.put(number, Cq::new(context, ring, record));
    create_cq_out::CQN.set(command.output, number);
    Ok(())
}

pub(super) fn query(device: &mut Device, command: &mut Command<'_>) -> Outcome {
    let number = query_cq_in::CQN.get(command.input);
    device.objects.check(Kind::Cq, number, command.uid)?;
    let cq = device.queues.cqs.get_mut(number).ok_or(Refusal::missing(Kind::Cq))?;
    cq.read_consumer(&device.dma);
    query_cq_out::CQ_CONTEXT.set(command.output, &cq.context());
    Ok(())
}

pub(super) fn modify(device: &mut Device, command: &mut Command<'_>) -> Outcome {
    let number = modify_cq_in::CQN.get(command.input);
    device.objects.check(Kind::Cq, number, command.uid)?;
    match command.op_mod {
        // Moderation only lets a card delay events, and the model never does.
        modify_cq_op::MODIFY if device.cap(cmd_hca_cap::CQ_MODERATION) == 1 => Ok(()),
        modify_cq_op::RESIZE if device.cap(cmd_hca_cap::CQ_RESIZE) == 1 => {
            resize(device, command, number)
        }
        _ => Err(Refusal::parameter("the card does not offer this change to a CQ")),
    }
}

fn resize(device: &mut Device, command: &Command<'_>, number: u32) -> Outcome {
    let mut uses = Vec::new();
    let ring = ring(device, command.input, &mut uses)?;
    check(uses.is_empty(), "the model cannot move a CQ to another umem")?;

    let cq = device.queues.cqs.get_mut(number).ok_or(Refusal::missing(Kind::Cq))?;
    cq.read_consumer(&device.dma);
    // The entry that marks the change of ring takes a place in both.
    let fits = cq.outstanding() < 1 << ring.log_size.min(cq.ring.log_size);
    require(fits, cmd_status::BAD_SIZE_OUTS_CQES_ERR, "the outstanding CQEs would not fit")?;
    device.resize_cq(number, ring);
    Ok(())
}

pub(super) fn destroy(device: &mut Device, command: &mut Command<'_>) -> Outcome {
    let number = destroy_cq_in::CQN.get(command.input);
    device.objects.destroy(Kind::Cq, number, command.uid)?;
    device.queues.cqs.take(number);
    Ok(())
}
