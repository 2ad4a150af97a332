//! Joining a queue pair of libibverbs to its rings, and parting them.

use std::rc::Rc;

use bellpull_driver::card::Object;

use super::{Queue, Source};
use crate::relay::{ReceiveRelay, SendRelay};
use crate::ring::recv::RecvRing;
use crate::{Result, cq};

impl Source {
    /// Leads its receives to a queue pair that has just been made.
    pub(super) fn relay_to(&mut self, qp: Object, cq: &cq::Shared) -> Result<()> {
        let device = &cq.owned.device;
        let call = device.verbs()?.receive_call(qp)?;
        let ring: &RecvRing = match self {
            Self::Own(ring) => {
                let relay = ReceiveRelay::new(device, device.recv_shape(false), Some(call));
                Rc::get_mut(ring).into_iter().zip([relay]).for_each(|(ring, it)| ring.relay_by(it));
                ring
            }
            Self::Shared(srq) => {
                let join = |relay: &ReceiveRelay| {
                    relay.lending(|lender, requests| lender.join(qp.number, call, requests))
                };
                srq.ring.relay().and_then(join).transpose().map_err(|it| it.context(device))?;
                &srq.ring
            }
            Self::None | Self::Unused { .. } => return Ok(()),
        };
        if cq.is_fetched_by_hand() {
            ring.relay().into_iter().for_each(ReceiveRelay::allow_batches);
        }
        Ok(())
    }
}

impl Queue {
    /// Destroys the card's object. Some providers throw away the completions that it has left, with
    /// those of shared receives, and others leave them to be taken for the next user of its number.
    pub(super) fn destroy_relayed(&self) -> Result<()> {
        self.send.relay().into_iter().for_each(SendRelay::abandon);
        self.cq.drain();
        let relay = self.srq().and_then(|srq| srq.ring.relay());
        relay.and_then(|it| it.lending(|lender, _| lender.stop(self.qpn())));
        self.owned.destroy()?;
        self.cq.drain();
        self.cq.unmute_sends(self.qpn());
        relay.and_then(|it| it.lending(|lender, requests| lender.leave(self.qpn(), requests)));
        Ok(())
    }
}
