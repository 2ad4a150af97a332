//! Commands on event queues.

use bellpull_driver::format::*;

use super::objects::Kind;
use super::rings::RingSource;
use super::{Command, Outcome, Refusal, check};
use crate::device::Device;
use crate::queues::eq::Eq;

/// Event queue numbers have 8 bits, and the lowest are reserved.
const MAX_EQS: u64 = 240;

pub(super) fn create(device: &mut Device, command: &mut Command<'_>) -> Outcome {
    let context = create_eq_in::EQ_CONTEXT_ENTRY.of(command.input);
    let log_size = eqc::LOG_EQ_SIZE.get(context);
    check(log_size <= device.cap(cmd_hca_cap::LOG_MAX_EQ_SZ), "the EQ is over log_max_eq_sz")?;
    check(eqc::INTR.get(context) < Device::VECTORS.into(), "no such interrupt vector")?;
    let source = RingSource::Pages {
        list: create_eq_in::PAS.of(command.input),
        log_page_size: eqc::LOG_PAGE_SIZE.get(context),
        page_offset: eqc::PAGE_OFFSET.get(context),
    };
    let mut uses = vec![(Kind::Uar, eqc::UAR_PAGE.get(context))];
    let ring = device.ring(source, (size_of::<Eqe>() as u64) << log_size, true, &mut uses)?;
    // The first of the mask's four words has every event that the model raises.
    let events = u64::from_be_bytes(create_eq_in::EVENT_BITMASK.get(command.input));
    let taken =
        (0..u64::BITS as u8).any(|k| events >> k & 1 == 1 && device.queues.subscribes_to(k));
    check(!taken, "another EQ takes one of these events")?;

    let limit = device.limit(cmd_hca_cap::LOG_MAX_EQ).min(MAX_EQS);
    let number = device.objects.create(Kind::Eq, command.uid, limit, &uses)?;
    device.queues.eqs.put(number, Eq::new(context, ring, events));
    device.queues.subscribed |= events;
    create_eq_out::EQ_NUMBER.set(command.output, number);
    Ok(())
}

pub(super) fn query(device: &mut Device, command: &mut Command<'_>) -> Outcome {
    let number = query_eq_in::EQ_NUMBER.get(command.input);
    device.objects.check(Kind::Eq, number, command.uid)?;
    let eq = device.queues.eqs.get(number).ok_or(Refusal::missing(Kind::Eq))?;
    query_eq_out::EQ_CONTEXT_ENTRY.set(command.output, &eq.context());
    query_eq_out::EVENT_BITMASK.set(command.output, eq.events);
    Ok(())
}

pub(super) fn destroy(device: &mut Device, command: &mut Command<'_>) -> Outcome {
    let number = destroy_eq_in::EQ_NUMBER.get(command.input);
    device.objects.destroy(Kind::Eq, number, command.uid)?;
    device.queues.subscribed &= !device.queues.eqs.take(number).map_or(0, |eq| eq.events);
    Ok(())
}
