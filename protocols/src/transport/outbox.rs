//! Sending to a peer, by whichever transport its link has.

use std::collections::VecDeque;
use std::time::Instant;

use bellpull_provider::RcQp;

use super::bounce::{Bounce, Pool};
use super::channel::{Channel, PROBE, Queue};
use super::dc::{Dc, DcLink};
use super::keys::Keys;
use super::setup::{Remote, Setup};
use super::stream::{Pipe, Stream, Streams};
use super::{Id, Inbox, Job, Source, Ud, UdLink, Work};
use crate::card::Card;
use crate::logic::frame::{Frame, HEADER};
use crate::{Error, ErrorKind, Result};

/// The queue pair to one peer.
pub struct RcLink {
    pub qp: RcQp,
    /// Oldest first, as they complete.
    pub(super) bounced: VecDeque<Bounce>,
    /// Why the card stopped it, if it said.
    pub stop_cause: Option<&'static str>,
}

impl RcLink {
    /// Sends a frame of one part, if it fits one block and the ring has room at hand.
    #[inline(always)]
    pub fn send_small(&mut self, header: [u8; HEADER], body: &[u8]) -> bool {
        self.qp.send_small(header, body, Id::UNWATCHED)
    }
}

/// The way to one peer.
#[repr(u8)]
pub enum Link {
    Rc(RcLink),
    Dc(DcLink),
    Ud(UdLink),
    Stream(Box<Stream>),
}

impl Link {
    /// Takes the peer's cookie, which an answer to a call brings.
    pub fn set_cookie(&mut self, cookie: u64) {
        match self {
            Self::Rc(_) | Self::Stream(_) => {}
            Self::Dc(link) => link.cookie = cookie,
            Self::Ud(link) => link.set_cookie(cookie),
        }
    }

    /// The way to the peer for a notice, which outlasts the link.
    pub fn remote(&self) -> Option<Remote> {
        match self {
            Self::Rc(_) | Self::Stream(_) => None,
            Self::Dc(link) => Some(Remote::Dc(link.to)),
            Self::Ud(link) => Some(Remote::Ud(link.to)),
        }
    }

    /// On a transport that cannot reach the peer's memory: the longest frame that is one packet.
    pub fn packet_room(&self) -> Option<usize> {
        if let Self::Ud(link) = self { Some(link.room as usize) } else { None }
    }
}

/// What all of a worker's links send with. DC and UD are made when a link first needs them.
pub struct Outbox {
    pub dc: Option<Box<Dc>>,
    pub ud: Option<Box<Ud>>,
    pub streams: Streams,
    pub keys: Keys,
    // After the queues that send from it.
    pub(super) pool: Pool,
    pub(super) setup: Setup,
    pub device: Card,
    /// Why the card could not be used for the latest connection, if another transport had to be.
    pub port_trouble: Option<Error>,
}

#[cold]
pub(super) fn gone() -> Error {
    Error::new(ErrorKind::Closed, "its queues are gone")
}

impl Outbox {
    /// Posts one request on RC or DC.
    #[inline(always)]
    fn post(
        &mut self,
        link: &mut Link,
        post: impl FnOnce(&mut Channel) -> Result<()>,
    ) -> Result<()> {
        let (pool, device) = (&mut self.pool, self.device.get()?);
        match (link, &mut self.dc) {
            (Link::Rc(RcLink { qp, bounced, .. }), _) => {
                post(&mut Channel { queue: Queue::Rc(qp), bounced, pool, device })
            }
            (Link::Dc(link), Some(dc)) => dc.post(link, pool, device, post),
            _ => Err(gone()),
        }
    }

    /// Sends a frame, which is copied before this returns.
    #[inline]
    pub fn send(&mut self, link: &mut Link, frame: &Frame, work: Option<Work>) -> Result<()> {
        let (header, [first, second]) = frame.encode();
        let id = Id::of(work);
        match link {
            Link::Rc(_) => self.post(link, |channel| channel.send([&header, first, second], id)),
            Link::Dc(DcLink { cookie, .. }) => {
                let cookie = cookie.to_le_bytes();
                self.post(link, |channel| channel.send([&cookie, &header, first, second], id))
            }
            Link::Ud(link) => {
                self.ud.as_mut().ok_or_else(gone)?.send(link, [&header, first, second], work)
            }
            Link::Stream(stream) => self.streams.send(stream, frame, work),
        }
    }

    /// The packets that the link has sent again, where that is known.
    pub fn retransmits(&self, link: &Link) -> u64 {
        match (link, &self.ud) {
            (Link::Ud(link), Some(ud)) => ud.resent(link),
            (Link::Stream(stream), _) => match &stream.pipe {
                Pipe::Tcp(tcp) => tcp.retransmits().into(),
                Pipe::Shm(_) => 0,
            },
            _ => 0,
        }
    }

    /// Posts a one-sided request, on RC or DC.
    ///
    /// # Safety
    /// See [`Job`].
    #[inline]
    pub unsafe fn run(&mut self, link: &mut Link, job: Job, work: Option<Work>) -> Result<()> {
        // SAFETY: the caller's promise.
        self.post(link, |channel| unsafe { channel.run(job, Id::of(work)) })
    }

    /// Asks the peer's card for a sign of life, on RC or DC.
    pub fn probe(&mut self, link: &mut Link) -> Result<()> {
        // SAFETY: it names no memory.
        unsafe { self.run(link, PROBE, Some(Work::Probe)) }
    }

    /// Sends a notice to the peer's worker, or on UD to another queue pair of its context.
    pub fn notify(&mut self, link: &mut Link, notice: &[u8], qpn: Option<u32>) -> Result<()> {
        let Link::Ud(UdLink { to, .. }) = link else {
            return self.post(link, |channel| channel.send([notice], Id(0)));
        };
        self.ud.as_mut().ok_or_else(gone)?.tell(&qpn.map_or(*to, |qpn| to.with_qpn(qpn)), notice)
    }

    /// Sends a notice to a worker that has no link, if there is room.
    pub fn tell(&mut self, to: &Remote, notice: &[u8], now: Instant) {
        let Some(device) = self.device.any() else { return };
        match (to, &mut self.dc, &mut self.ud) {
            (Remote::Dc(to), Some(dc), _) => dc.tell(to, notice, &mut self.pool, device, now),
            (Remote::Ud(to), _, Some(ud)) => _ = ud.tell(to, notice),
            _ => {}
        }
    }

    /// Whether a link that takes no frame now waits for something that will be announced: a DC
    /// initiator, an acknowledgement on UD, or room in a stream.
    pub fn will_announce(&self, link: &Link) -> bool {
        match (link, &self.dc, &self.ud) {
            (Link::Dc(link), Some(dc), _) => dc.is_waiting(link),
            (Link::Ud(link), _, Some(ud)) => ud.is_full(link),
            (Link::Stream(_), ..) => true,
            _ => false,
        }
    }

    /// Whether we are resending to the peer, which no card will put an end to.
    pub fn has_unacknowledged(&self, link: &Link) -> bool {
        matches!((link, &self.ud), (Link::Ud(link), Some(ud)) if ud.has_unacknowledged(link))
    }

    /// A request of an RC link's has completed.
    #[inline]
    pub fn completed_on(&mut self, link: &mut RcLink, id: Id) {
        if let Some(bounce) = link.bounced.pop_front_if(|_| id.is_bounced()) {
            self.pool.give(bounce);
        }
    }

    /// A request of a DC or UD queue's has completed. Returns the peer that may be waiting for it.
    #[inline]
    pub fn completed(&mut self, source: Source, id: Id) -> Option<usize> {
        if source == Source::Datagrams {
            self.ud.as_mut()?.completed();
            return None;
        }
        self.dc.as_mut()?.completed(source, id, &mut self.pool)
    }

    /// Makes a DC initiator that failed ready again. Returns the peer that had it.
    pub fn recover(&mut self, source: Source) -> Option<usize> {
        self.dc.as_mut()?.recover(source, &mut self.pool)
    }

    /// Starts a round of grants of DC initiators.
    pub fn start_round(&mut self) {
        if let Some((dc, device)) = self.dc.as_mut().zip(self.device.any()) {
            dc.start_round(&mut self.pool, device);
        }
    }

    /// The upkeep that takes firmware commands.
    pub fn maintain(&mut self, inbox: &mut Inbox, now: Instant) {
        if let Some(dc) = &mut self.dc {
            dc.relieve(inbox, now);
            if std::mem::take(&mut self.setup.wants_binder) {
                self.keys.prepare_binder(inbox);
            }
        }
    }

    /// Destroys the binder, which [`Self::maintain`] replaces. Returns its unfinished requests.
    pub fn stop_binder(&mut self) -> VecDeque<Work> {
        self.setup.wants_binder = true;
        self.keys.stop_binder()
    }

    /// Ends a link. After a failure, the memory of its requests must be leaked.
    pub fn close(&mut self, link: Link, is_agreed: bool) -> Result<()> {
        match (link, &mut self.dc, &mut self.ud) {
            (Link::Rc(link), ..) => {
                link.qp.destroy()?;
                link.bounced.into_iter().for_each(|bounce| self.pool.give(bounce));
            }
            // A forked child has neither the rings nor any right to the card.
            (Link::Dc(link), Some(dc), _) if self.device.get()?.is_ours() => {
                dc.close(&link, &mut self.pool)?
            }
            (Link::Ud(link), _, Some(ud)) => ud.close(&link, is_agreed),
            (Link::Stream(stream), ..) => self.streams.remove(stream)?,
            _ => {}
        }
        Ok(())
    }
}
