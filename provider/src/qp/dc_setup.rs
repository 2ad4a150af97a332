//! Making the two ends of DC.

use std::fmt;
use std::rc::Rc;

use bellpull_caps::plan::dc::DcPlan;
use bellpull_driver::card::{Access, DctSpec, Initiator, PathRequest, Service};

use super::{DcInitiator, Queue};
use crate::address::{LARGEST_MTU, check_mtu};
use crate::device::{Local, Peer};
use crate::{Cq, Device, ErrorKind, QpAddress, Result, Srq};

/// The receiving end of DC, made by [`Cq::dc_target`]. Any number of initiators that know its
/// address and key can send to it, and do whatever the memory keys that they hold allow.
///
/// It outlives its peers' failures. A message that its sender gave up part way ends as a failed
/// receive, and a request that breaks the rights fails only its initiator.
pub struct DcTarget {
    queue: Rc<Queue>,
}

/// Options for a [`DcTarget`].
#[derive(Debug)]
#[must_use]
pub struct DcTargetBuilder<'a> {
    cq: &'a Cq,
    srq: &'a Srq,
    key: u64,
    label: u32,
    mtu: u32,
}

/// Options for a [`DcInitiator`].
#[derive(Debug)]
#[must_use]
pub struct DcInitiatorBuilder<'a> {
    cq: &'a Cq,
    label: u32,
    mtu: u32,
    ack_timeout: Option<u8>,
}

impl Device {
    /// The version of DC that the card speaks, 1 or 2, if DC can be used here. Cards of different
    /// versions cannot talk to each other by DC. ConnectX-4 Lx and older have version 1.
    pub fn dc_version(&self) -> Option<u8> {
        self.dc_plan().ok().map(|dc| dc.version)
    }

    /// Why there is no DC, if there is none.
    #[doc(hidden)]
    pub fn check_dc(&self) -> Result<()> {
        self.dc_plan().map(drop)
    }

    pub(super) fn dc_plan(&self) -> Result<DcPlan> {
        self.check_transport("dc")?;
        self.plan().dc.ok_or_else(|| self.error(ErrorKind::Unsupported, "DC is not planned"))
    }

    /// The port's address, with no larger an MTU than `mtu`.
    fn dc_local(&self, mtu: u32) -> Result<Local> {
        let local = self.local(Peer::Unknown)?;
        check_mtu(mtu).map_err(|error| error.context(self))?;
        Ok(Local { mtu: mtu.min(local.mtu), ..local })
    }
}

/// Firmware has refused DC objects that it advertised, and inline scatter is the suspect. So a
/// refusal is followed by a try without it.
fn with_fallback<T>(dc: DcPlan, scatter: bool, make: impl Fn(bool) -> Result<T>) -> Result<T> {
    match make(scatter) {
        Err(error) if scatter && dc.fall_back && is_refusal(&error) => {
            tracing::debug!(%error, "trying DC without inline scatter");
            make(false)
        }
        result => result,
    }
}

/// Old kernels give only an errno for what the firmware refused.
fn is_refusal(error: &crate::Error) -> bool {
    !matches!(error.kind(), ErrorKind::TimedOut | ErrorKind::Exhausted)
}

impl Cq {
    /// Starts making a DC target whose receives come from `srq` and complete here. It answers only
    /// the initiators that present `key`, which travels in the clear.
    pub fn dc_target<'a>(&'a self, srq: &'a Srq, key: u64) -> DcTargetBuilder<'a> {
        DcTargetBuilder { cq: self, srq, key, label: 0, mtu: LARGEST_MTU }
    }

    /// Starts making a DC initiator that completes here.
    pub fn dc_initiator(&self) -> DcInitiatorBuilder<'_> {
        DcInitiatorBuilder { cq: self, label: 0, mtu: LARGEST_MTU, ack_timeout: None }
    }
}

impl DcTargetBuilder<'_> {
    /// A number of the caller's, which its completions carry: 0 by default.
    pub fn label(self, label: u32) -> Self {
        Self { label, ..self }
    }

    /// Lowers its MTU to 256, 512, 1024, 2048 or 4096. Its initiators must have the same.
    pub fn mtu(self, bytes: u32) -> Self {
        Self { mtu: bytes, ..self }
    }

    /// Makes it. Where there is no DC, the error's kind is `Unsupported`, and it says why.
    pub fn build(self) -> Result<DcTarget> {
        let Self { cq: Cq(cq), srq: Srq(srq), key, label, mtu } = self;
        let device = &cq.owned.device;
        let (dc, local) = (device.dc_plan()?, device.dc_local(mtu)?);
        device.check_owns(&srq.owned, "SRQ")?;
        cq.check_room(0, Some(srq))?;
        let PathRequest { traffic_class, service_level, .. } = device.path_to_self(&local);
        let object = with_fallback(dc, dc.scatter_receives, |scatter_to_cqe| {
            device.card().create_dct(&DctSpec {
                pd: device.pd(),
                cq: cq.owned.object,
                srq: srq.owned.object,
                key,
                // Rights are given and taken by memory keys.
                access: Access {
                    local_write: true,
                    remote_read: true,
                    remote_write: true,
                    remote_atomic: dc.atomics,
                },
                port: local.port,
                pkey_index: local.pkey_index,
                source: local.gid,
                mtu: local.mtu,
                traffic_class,
                service_level,
                rnr_timer: device.plan().rnr_timer,
                scatter_to_cqe,
            })
        })?;
        Ok(DcTarget { queue: Queue::of_target(cq, srq, object, local, label) })
    }
}

impl DcInitiatorBuilder<'_> {
    /// A number of the caller's, which its completions carry: 0 by default.
    pub fn label(self, label: u32) -> Self {
        Self { label, ..self }
    }

    /// Lowers its MTU to 256, 512, 1024, 2048 or 4096. Its targets must have the same.
    pub fn mtu(self, bytes: u32) -> Self {
        Self { mtu: bytes, ..self }
    }

    /// Another wait for acknowledgements than the plan's. For `bellpull`, and no part of the API.
    #[doc(hidden)]
    pub fn ack_timeout(self, ack_timeout: Option<u8>) -> Self {
        Self { ack_timeout, ..self }
    }

    /// Makes it, ready to post. Where there is no DC, the error's kind is `Unsupported`, and it
    /// says why.
    pub fn build(self) -> Result<DcInitiator> {
        let Self { cq: Cq(cq), label, mtu, ack_timeout } = self;
        let device = &cq.owned.device;
        let (plan, dc, local) = (device.plan(), device.dc_plan()?, device.dc_local(mtu)?);
        let settings = Initiator {
            mtu: local.mtu,
            service_level: device.path_to_self(&local).service_level,
            reads_out: dc.reads,
            ack_timeout: ack_timeout.unwrap_or(plan.ack_timeout),
            retries: plan.retries,
            rnr_retries: plan.rnr_retries,
        };
        let queue = with_fallback(dc, dc.scatter_results, |scatter| {
            let queue = Queue::create_with(cq, Service::Dci, None, local, label, scatter)?;
            device.card().activate_dci(queue.owned.object, &settings)?;
            queue.send.open();
            Ok(queue)
        })?;
        Ok(DcInitiator { queue, settings, plan: dc })
    }
}

impl DcTarget {
    /// What an initiator needs to send here, besides the key.
    pub fn address(&self) -> QpAddress {
        let reads = self.queue.device().dc_plan().map_or(1, |dc| dc.reads as u8);
        QpAddress::of(&self.queue.local, self.queue.qpn(), 0, reads)
    }

    /// As dropping it, but tells of a failure, after which the card may still fill receives. Those
    /// that it had taken and that were not yet polled come back as flushed.
    pub fn destroy(self) -> Result<()> {
        self.queue.destroy()
    }
}

impl fmt::Debug for DcTarget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DcTarget({})", self.address())
    }
}
