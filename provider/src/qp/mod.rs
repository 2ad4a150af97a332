//! Queue pairs: what RC, DC and UD have in common.

mod create;
mod dc;
mod dc_setup;
mod post;
mod rc;
mod rc_setup;
mod relayed;
mod request;
mod ud;
mod umr;

use std::rc::Rc;

use bellpull_driver::card::ObjectKind;

pub use dc::{DcDestination, DcInitiator};
pub use dc_setup::{DcInitiatorBuilder, DcTarget, DcTargetBuilder};
pub use post::Post;
pub use rc::RcQp;
pub use rc_setup::RcQpBuilder;
pub use ud::{UdDestination, UdQp, UdQpBuilder};

use crate::device::{Local, Owned};
use crate::ring::recv::RecvRing;
use crate::ring::send::SendRing;
use crate::srq::SharedQueue;
use crate::{Device, Result, cq};

/// Where a queue pair's receives come from.
enum Source {
    None,
    Shared(Rc<SharedQueue>),
    Own(Rc<RecvRing>),
    /// The empty queue that a DC initiator names, and never uses.
    Unused {
        _queue: Rc<SharedQueue>,
    },
}

/// How large a request may be.
struct Limits {
    inline: usize,
    sges: usize,
    message: usize,
}

/// A queue pair, as its handle and its CQ both see it.
pub(crate) struct Queue {
    pub send: SendRing,
    /// Null, or the ring that `source` keeps alive.
    recv: *const RecvRing,
    pub label: u32,
    limits: Limits,
    local: Local,
    // Before the objects that it depends on, so that it is destroyed first.
    owned: Owned,
    source: Source,
    cq: Rc<cq::Shared>,
}

impl Queue {
    fn device(&self) -> &Device {
        &self.owned.device
    }

    pub fn qpn(&self) -> u32 {
        self.owned.object.number
    }

    #[inline(always)]
    pub fn recv(&self) -> Option<&RecvRing> {
        // SAFETY: `source` keeps the ring alive, at that address.
        unsafe { self.recv.as_ref() }
    }

    pub fn srq(&self) -> Option<&Rc<SharedQueue>> {
        if let Source::Shared(srq) = &self.source { Some(srq) } else { None }
    }

    /// The completion entries that its own rings can fill.
    pub fn own_entries(&self) -> usize {
        if self.is_target() {
            return 0;
        }
        self.send.depth() + if let Source::Own(ring) = &self.source { ring.capacity() } else { 0 }
    }

    fn is_target(&self) -> bool {
        self.owned.object.kind == ObjectKind::Dct
    }

    fn fail(&self) -> Result<()> {
        self.send.ring();
        self.device().card().fail_qp(self.owned.object)
    }

    /// Destroys the card's object, once.
    fn destroy(&self) -> Result<()> {
        // A shared receive that a long message is filling comes back only by a flush. A DC
        // target is drained as it is destroyed.
        if self.srq().is_some() && !self.is_target() && self.owned.is_live() {
            let _ = self.device().card().fail_qp(self.owned.object);
        }
        if self.cq.is_relayed() && self.owned.is_live() {
            return self.destroy_relayed();
        }
        self.owned.destroy()
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        if !self.device().is_ours() {
            return;
        }
        if let Err(error) = self.destroy() {
            tracing::warn!(%error, qpn = self.qpn(), "queue pair left on the card");
        }
        self.cq.remove(self);
    }
}
