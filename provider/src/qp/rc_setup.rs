//! Making an RC queue pair, and connecting it.

use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;

use bellpull_driver::card::{Access, Connection, Path, PathRequest, Service};

use super::{Queue, RcQp};
use crate::address::NUMBER_LIMIT;
use crate::device::Peer;
use crate::{Cq, ErrorKind, QpAddress, Result, Srq};

/// Options for an [`RcQp`].
#[derive(Debug)]
#[must_use]
pub struct RcQpBuilder<'a> {
    cq: &'a Cq,
    srq: Option<&'a Srq>,
    label: u32,
    peer: Peer,
    psn: Option<u32>,
}

impl Cq {
    /// Starts making an RC queue pair that completes here.
    pub fn rc_qp(&self) -> RcQpBuilder<'_> {
        RcQpBuilder { cq: self, srq: None, label: 0, peer: Peer::Unknown, psn: None }
    }
}

impl<'a> RcQpBuilder<'a> {
    /// Where its receives come from. Without one, the peer can only write, read and use atomics.
    pub fn srq(self, srq: &'a Srq) -> Self {
        Self { srq: Some(srq), ..self }
    }

    /// A number of the caller's, which its completions carry: 0 by default.
    pub fn label(self, label: u32) -> Self {
        Self { label, ..self }
    }

    /// The peer's address, if it is known already, so that the GID and partition key suit it.
    pub fn peer(self, peer: &QpAddress) -> Self {
        Self { peer: Peer::Known(*peer), ..self }
    }

    /// An address of the peer's host, so that a GID of the same subnet is taken if there is one.
    pub fn near(self, host: IpAddr) -> Self {
        Self { peer: Peer::Near(host), ..self }
    }

    /// The first sequence number that it sends, of which 24 bits count. By default it is random,
    /// so that late packets of an earlier connection do not fit.
    pub fn psn(self, psn: u32) -> Self {
        Self { psn: Some(psn), ..self }
    }

    /// Makes it. It can post once it is [connected](RcQp::connect).
    pub fn build(self) -> Result<RcQp> {
        let device = &self.cq.0.owned.device;
        let srq = self.srq.map(|srq| &srq.0);
        srq.iter().try_for_each(|srq| device.check_owns(&srq.owned, "SRQ"))?;
        // Rights are given and taken by keys, so the queue pair itself allows everything.
        let remote_atomic = device.plan().atomics;
        let access =
            Access { local_write: true, remote_read: true, remote_write: true, remote_atomic };
        let queue = Queue::create(
            &self.cq.0,
            Service::Rc { access },
            srq,
            device.local(self.peer)?,
            self.label,
        )?;
        let psn = self.psn.unwrap_or_else(|| RandomState::new().hash_one(()) as u32);
        Ok(RcQp { queue, psn: psn % NUMBER_LIMIT })
    }
}

impl RcQp {
    /// What the peer needs to connect to this queue pair.
    pub fn address(&self) -> QpAddress {
        let reads = self.queue.device().plan().reads_in as u8;
        QpAddress::of(&self.queue.local, self.queue.qpn(), self.psn, reads)
    }

    /// Connects this end. The peer must connect its own before either sends. Finding the peer's
    /// MAC can block for a second.
    pub fn connect(&mut self, peer: &QpAddress) -> Result<()> {
        let path = self.queue.device().resolve_path(&self.path_request(peer)?)?;
        self.connect_by(peer, path, None)
    }
}

/// For `bellpull`, and no part of the API.
#[doc(hidden)]
impl RcQp {
    pub fn path_request(&self, peer: &QpAddress) -> Result<PathRequest> {
        self.queue.path_request(peer)
    }

    pub fn connect_by(
        &mut self,
        peer: &QpAddress,
        path: Path,
        ack_timeout: Option<u8>,
    ) -> Result<()> {
        let queue = &self.queue;
        if queue.send.is_open() {
            let text = format_args!("QP {:#x} is already connected", queue.qpn());
            return Err(queue.device().error(ErrorKind::InvalidInput, text));
        }
        let plan = queue.device().plan();
        let connection = Connection {
            path,
            mtu: queue.local.mtu.min(peer.mtu),
            remote_qpn: peer.qpn,
            send_psn: self.psn,
            recv_psn: peer.psn,
            reads_out: plan.reads_out.min(1 << peer.reads.max(1).ilog2()),
            reads_in: plan.reads_in,
            ack_timeout: ack_timeout.unwrap_or(plan.ack_timeout),
            retries: plan.retries,
            rnr_retries: plan.rnr_retries,
            rnr_timer: plan.rnr_timer,
        };
        queue.device().card().connect_qp(queue.owned.object, &connection)?;
        queue.send.relay().into_iter().for_each(|relay| relay.set_path_mtu(connection.mtu));
        queue.send.open();
        Ok(())
    }
}

impl Queue {
    pub(super) fn path_request(&self, peer: &QpAddress) -> Result<PathRequest> {
        self.device().path_to(&self.local, peer)
    }
}
