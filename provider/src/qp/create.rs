//! Making a queue pair: its rings, its object on the card, and its place in its CQ.

use std::rc::Rc;

use bellpull_driver::card::{Object, QpSpec, Receives, Service};
use bellpull_driver::format::wqe_size::BB;

use super::{Limits, Queue, Source};
use crate::device::{Local, Owned};
use crate::relay::SendRelay;
use crate::ring::recv::RecvRing;
use crate::ring::ring_memory;
use crate::ring::send::{SLACK, SendRing};
use crate::srq::SharedQueue;
use crate::{Result, cq};

impl Queue {
    pub(super) fn create(
        cq: &Rc<cq::Shared>,
        service: Service,
        srq: Option<&Rc<SharedQueue>>,
        local: Local,
        label: u32,
    ) -> Result<Rc<Self>> {
        Self::create_with(cq, service, srq, local, label, cq.owned.device.plan().scatter_to_cqe)
    }

    pub(super) fn create_with(
        cq: &Rc<cq::Shared>,
        service: Service,
        srq: Option<&Rc<SharedQueue>>,
        local: Local,
        label: u32,
        scatter_to_cqe: bool,
    ) -> Result<Rc<Self>> {
        let device = &cq.owned.device;
        let plan = device.plan();
        let is_datagram = matches!(service, Service::Ud { .. });
        if service != Service::Dci {
            device.check_transport(if is_datagram { "ud" } else { "rc" })?;
        }
        let dc = (service == Service::Dci).then(|| device.dc_plan()).transpose()?;
        let own = is_datagram.then(|| device.recv_shape(false));
        cq.check_room(
            plan.send_blocks as usize + own.map_or(0, |own| own.entries as usize - 1),
            srq,
        )?;

        // The card expects the receive ring first, and the send ring on a block.
        let send_offset = own.map_or(0, |own| own.bytes().next_multiple_of(BB));
        let memory = ring_memory(send_offset + plan.send_blocks as usize * BB, SLACK, |len| {
            device.block(len)
        })?;
        let (mut source, receives) = match (own, srq) {
            (Some(own), _) => {
                let (log_entries, log_stride) =
                    (own.entries.ilog2() as u8, own.stride().ilog2() as u8);
                (
                    Source::Own(Rc::new(RecvRing::new(&memory, own))),
                    Receives::Own { log_entries, log_stride },
                )
            }
            (None, Some(srq)) => (Source::Shared(srq.clone()), Receives::Shared(srq.owned.object)),
            (None, None) if service == Service::Dci => {
                let srq = cq.page.empty_srq()?;
                let receives = Receives::Shared(srq.owned.object);
                (Source::Unused { _queue: srq }, receives)
            }
            (None, None) => (Source::None, Receives::None),
        };
        let spec = QpSpec {
            ring: memory.clone(),
            service,
            pd: device.pd(),
            uar: cq.page.object(),
            cq: cq.owned.object,
            log_send_blocks: plan.send_blocks.ilog2() as u8,
            receives,
            port: local.port,
            pkey_index: local.pkey_index,
            scatter_to_cqe: scatter_to_cqe && !is_datagram,
        };
        let object = device.with_room(|| device.card().create_qp(&spec))?;

        let (owned, mut relay) = (Owned::new(device, object), None);
        if cq.is_relayed() {
            relay = Some(Box::new(SendRelay::new(cq, object, service, local, &memory)?));
            source.relay_to(object, cq)?;
        }

        let (inline, sges, message) = match (service, dc) {
            (Service::Ud { .. }, _) => {
                (plan.max_ud_inline.min(local.mtu), plan.send_sges, local.mtu)
            }
            (Service::Dci, Some(dc)) => (dc.max_inline, dc.send_sges, plan.max_message),
            _ => (plan.max_inline, plan.send_sges, plan.max_message),
        };
        let queue = Rc::new(Self {
            send: SendRing::new(
                &memory,
                send_offset,
                plan.send_blocks,
                object.number,
                cq.page.register.clone(),
            )
            .with_vectors(service == Service::Dci)
            .with_relay(relay),
            recv: match &source {
                Source::None | Source::Unused { .. } => std::ptr::null(),
                Source::Shared(srq) => &raw const srq.ring,
                Source::Own(ring) => Rc::as_ptr(ring),
            },
            label,
            limits: Limits {
                inline: inline as usize,
                sges: sges as usize,
                message: message as usize,
            },
            local,
            owned,
            source,
            cq: cq.clone(),
        });
        cq.add(&queue);
        Ok(queue)
    }

    /// Takes charge of a DC target, which has no ring of its own.
    pub(super) fn of_target(
        cq: &Rc<cq::Shared>,
        srq: &Rc<SharedQueue>,
        object: Object,
        local: Local,
        label: u32,
    ) -> Rc<Self> {
        let queue = Rc::new(Self {
            send: SendRing::none(cq.page.register.clone()),
            recv: &raw const srq.ring,
            label,
            limits: Limits { inline: 0, sges: 0, message: 0 },
            local,
            owned: Owned::new(&cq.owned.device, object),
            source: Source::Shared(srq.clone()),
            cq: cq.clone(),
        });
        cq.add(&queue);
        queue
    }
}
