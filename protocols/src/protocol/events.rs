//! What the transport and the card report.

use bellpull_provider::internal::Event;

use super::peer::Phase;
use super::{Body, Protocol};
use crate::logic::frame::{Envelope, Frame};
use crate::transport::{Sink, Work};
use crate::{Error, ErrorKind};

impl Sink for Protocol {
    #[inline(always)]
    fn frame(&mut self, at: usize, bytes: &[u8]) {
        let result = match Frame::decode_tagged(bytes) {
            Some((tag, data)) if self.peers[at].is_listening() => {
                self.on_message(at, Envelope::Tagged(tag), Body::Here(data))
            }
            _ => self.on_other(at, bytes),
        };
        if let Err(what) = result {
            self.violation(at, what);
        }
    }

    #[inline]
    fn bounced(&mut self, at: usize) {
        if let Some(link) = &mut self.peers[at].link {
            self.outbox.bounced(link);
        }
    }

    #[inline(never)]
    fn done(&mut self, at: usize, work: Work) {
        match work {
            Work::Fetch(slot) => return self.on_fetched(at, slot),
            Work::Revoke(slot) => self.on_revoked(at, slot),
            Work::Ready => self.on_proven(at),
            Work::Close => self.on_close_acknowledged(at),
            Work::Confirm => {
                let peer = &mut self.peers[at];
                peer.confirmed = peer.confirming.take().unwrap_or(peer.confirmed);
            }
        }
        self.pump(at);
    }

    #[cold]
    fn failed(&mut self, at: usize, error: Error) {
        let peer = &self.peers[at];
        let error = match (error.kind(), peer.phase) {
            // The first thing that we hear is a flush, so the fault was in what the peer asked.
            (ErrorKind::Cancelled, _) => {
                let cause =
                    peer.stop_cause.unwrap_or("the peer asked for something that it may not");
                peer.error(
                    ErrorKind::Device,
                    format_args!("{} stopped the queue pair: {cause}", self.outbox.device),
                )
            }
            (_, Phase::Proving { .. }) => error.context(self.never_answered(at)),
            _ => error.context(format_args!("{peer} on {}", self.outbox.device)),
        };
        self.fail(at, error);
    }

    #[cold]
    fn broken(&mut self, error: Error) {
        for at in 0..self.peers.len() {
            if self.peers[at].is_used() {
                self.fail(at, error.clone());
            }
        }
        self.breakdown.get_or_insert(error);
        self.end_receives_if_broken();
        self.tenancy.mailbox.raise(crate::mailbox::CLOCK);
    }
}

impl Protocol {
    /// Any frame but a whole tagged message on an open connection.
    #[inline(never)]
    fn on_other(&mut self, at: usize, bytes: &[u8]) -> Result<(), &'static str> {
        let frame = Frame::decode(bytes)?;
        match (self.peers[at].phase, frame) {
            (Phase::Awaiting { .. }, Frame::Ready) => {
                self.on_proven(at);
                self.pump(at);
                return Ok(());
            }
            // The peer sends only after our first frame, whose acknowledgement may have been lost.
            (Phase::Proving { sent: true }, _) => {
                self.on_proven(at);
                self.pump(at);
            }
            (Phase::Open | Phase::Ended, _) => {}
            _ => return Err("a frame before the connection was ready"),
        }
        let peer = &mut self.peers[at];
        match frame {
            Frame::Ready => return Err("a second opening frame"),
            Frame::Close { arrived } => self.on_close_heard(at, arrived),
            _ if !peer.is_listening() => {}
            Frame::Eager(envelope, data) => self.on_message(at, envelope, Body::Here(data))?,
            Frame::Offer(envelope, offer) => self.on_message(at, envelope, Body::Offered(offer))?,
            Frame::Answer { token, taken } => self.on_answer(at, token, taken)?,
            Frame::Credit { limit } => {
                peer.allowance.raise(limit);
                self.pump(at);
            }
        }
        Ok(())
    }

    #[cold]
    fn violation(&mut self, at: usize, what: &str) {
        let error = self.peers[at].error(ErrorKind::Protocol, format_args!("the peer sent {what}"));
        self.fail(at, error);
    }

    /// Posting a receive does not ask whether the card has failed, so every tick does.
    pub(super) fn end_receives_if_broken(&mut self) {
        let Some(error) = self.breakdown.clone() else { return };
        for slot in 0..self.ops.len() as u32 {
            if self.ops[slot as usize].stage == super::Stage::Posted {
                self.posted.remove(&mut self.ops, slot);
                self.fail_op(slot, error.clone());
            }
        }
    }

    /// The error that ended the card, if one has.
    pub fn check_card(&self) -> crate::Result<()> {
        self.breakdown.clone().map_or(Ok(()), Err)
    }

    pub fn on_card_event(&mut self, event: Event) {
        match event {
            Event::CardFailed(error) => self.broken(error),
            // The number may have been reused since, so the queue pair itself is asked: if it has
            // stopped, the request is flushed.
            Event::QpFailed { qpn, cause } => self.question(Some(qpn), cause),
            Event::CqFailed { .. } => self.question(None, "a completion queue failed"),
            Event::SrqFailed { .. } => self.question(None, "a shared receive queue failed"),
            _ => {}
        }
    }

    fn question(&mut self, qpn: Option<u32>, cause: &'static str) {
        for at in 0..self.peers.len() {
            let peer = &mut self.peers[at];
            if peer
                .link
                .as_ref()
                .is_some_and(|link| qpn.is_none_or(|qpn| qpn == link.qp.address().qpn))
            {
                (peer.stop_cause, peer.wants_confirmation) = (Some(cause), true);
                self.pump(at);
            }
        }
    }
}
