//! Frames over DC: one target, and a pool of initiators that all peers share.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use bellpull_provider::{DcDestination, DcInitiator, DcTarget, Device, QpAddress};

use super::bounce::{Bounce, Pool};
use super::channel::{Channel, PROBE, Queue};
use super::{COOKIE, Id, Inbox, Source};
use crate::logic::frame::HEADER;
use crate::logic::slab::NONE;
use crate::logic::turns::{Initiator, Turns};
use crate::{Error, Result};

/// The initiators that a worker starts with. It adds more, up to a limit, while peers that are dead
/// or take nothing hold them and others wait.
const FIRST_INITIATORS: usize = 8;
const MOST_INITIATORS: usize = 512;
/// An initiator that has completed nothing for this long counts as held up.
pub const HELD_UP: Duration = Duration::from_millis(20);
/// The courier gives up on its notices after this long.
const COURIER_PATIENCE: Duration = Duration::from_millis(500);

pub struct DcLink {
    pub(super) to: DcDestination,
    /// The peer's cookie.
    pub(super) cookie: u64,
    peer: u32,
    /// The seat that it had last, which another peer may have now.
    seat: u32,
}

impl DcLink {
    pub(super) fn new(peer: usize, to: DcDestination, cookie: u64) -> Self {
        Self { to, cookie, peer: peer as u32, seat: 0 }
    }
}

struct Dci {
    queue: DcInitiator,
    bounced: VecDeque<Bounce>,
    /// Its holder's target, and how many of its outstanding requests will give a completion.
    to: Option<DcDestination>,
    signalled: u32,
    /// Whether it has been idle or completed something since the last look for held-up ones.
    has_moved: bool,
    /// Why it could not be reset. It is then never used again.
    damage: Option<Error>,
}

impl Initiator for Dci {
    fn is_idle(&self) -> bool {
        self.queue.is_idle() && self.damage.is_none()
    }
}

impl Dci {
    fn new(inbox: &mut Inbox, source: Source, ack_timeout: u8) -> Result<Self> {
        let queue = inbox.place(|cq| {
            cq.dc_initiator().label(source.label()).ack_timeout(Some(ack_timeout)).build()
        })?;
        Ok(Self {
            queue,
            bounced: VecDeque::new(),
            to: None,
            signalled: 0,
            has_moved: true,
            damage: None,
        })
    }

    /// Posts one request, which `post` must signal.
    #[inline(always)]
    fn post(
        &mut self,
        to: &DcDestination,
        pool: &mut Pool,
        device: &Device,
        post: impl FnOnce(&mut Channel) -> Result<()>,
    ) -> Result<()> {
        self.has_moved |= self.queue.is_idle();
        let queue = Queue::Dc(&mut self.queue, to);
        post(&mut Channel { queue, bounced: &mut self.bounced, pool, device })?;
        self.signalled += 1;
        Ok(())
    }

    fn completed(&mut self, id: Id, pool: &mut Pool) {
        (self.signalled, self.has_moved) = (self.signalled.saturating_sub(1), true);
        if let Some(bounce) = self.bounced.pop_front_if(|_| id.is_bounced()) {
            pool.give(bounce);
        }
    }

    /// Discards its requests. After a failure, the card may still reach their memory.
    fn reset(&mut self, pool: &mut Pool) {
        if self.damage.is_none() {
            self.damage = self.queue.reset().err();
        }
        match &self.damage {
            None => self.bounced.drain(..).for_each(|bounce| pool.give(bounce)),
            Some(error) => tracing::warn!(%error, "a DC initiator is out of use"),
        }
        (self.signalled, self.has_moved) = (0, true);
    }
}

pub struct Dc {
    turns: Turns<Dci>,
    /// Carries the notices that belong to no connection, and when it was last seen to move.
    courier: Dci,
    courier_seen: Option<Instant>,
    next_look: Option<Instant>,
    target: DcTarget,
    pub(super) key: u64,
    ack_timeout: u8,
}

impl Dc {
    pub(super) fn new(inbox: &mut Inbox, key: u64, ack_timeout: u8) -> Result<Self> {
        let target = inbox
            .place_shared(|cq, srq| cq.dc_target(srq, key).label(Source::Target.label()).build())?;
        let courier = Dci::new(inbox, Source::Courier, ack_timeout)?;
        let turns = Turns::new();
        let mut dc =
            Self { turns, courier, courier_seen: None, next_look: None, target, key, ack_timeout };
        dc.add_initiators(inbox, FIRST_INITIATORS)?;
        Ok(dc)
    }

    fn add_initiators(&mut self, inbox: &mut Inbox, count: usize) -> Result<()> {
        let have = self.turns.seats.len();
        for index in have..(have + count).min(MOST_INITIATORS) {
            self.turns.add(Dci::new(inbox, Source::Initiator(index), self.ack_timeout)?);
        }
        Ok(())
    }

    pub(super) fn address(&self) -> QpAddress {
        self.target.address()
    }

    /// Sends a frame of one part, if the link still has its initiator and no one else wants one.
    #[inline(always)]
    pub fn send_small(&mut self, link: &DcLink, header: [u8; HEADER], body: &[u8]) -> bool {
        // SAFETY: a link's seat is the first, or one that it has had, and none is ever taken away.
        let seat = unsafe { self.turns.seats.get_unchecked_mut(link.seat as usize) };
        let header: [u8; COOKIE + HEADER] =
            zerocopy::transmute!(Prefixed(link.cookie.to_le_bytes(), header));
        seat.unopposed == link.peer
            && seat.initiator.queue.send_small(header, body, &link.to, Id::UNWATCHED)
    }

    /// Posts one request for the link. If it has no initiator, it joins the line for one.
    #[inline(always)]
    pub(super) fn post(
        &mut self,
        link: &mut DcLink,
        pool: &mut Pool,
        device: &Device,
        post: impl FnOnce(&mut Channel) -> Result<()>,
    ) -> Result<()> {
        let Some(at) = self.turns.take(link.peer, link.seat) else {
            return Err(Error::WOULD_BLOCK);
        };
        link.seat = at as u32;
        let dci = &mut self.turns.seats[at].initiator;
        dci.to = Some(link.to);
        dci.post(&link.to, pool, device, post)?;
        self.turns.used(at);
        Ok(())
    }

    pub(super) fn is_waiting(&self, link: &DcLink) -> bool {
        self.turns.is_waiting(link.peer)
    }

    #[inline]
    pub fn has_line(&self) -> bool {
        self.turns.waiting() > 0
    }

    /// Whether a round would do anything, without a completion to prompt it.
    pub fn can_grant(&self) -> bool {
        let is_silent = |dci: &Dci| dci.signalled == 0 && dci.damage.is_none();
        self.has_line() && self.turns.seats.iter().any(|seat| is_silent(&seat.initiator))
    }

    /// Starts a round of [`Self::grant`]. The quick sends are not signalled, so an initiator that
    /// ends in one must be asked whether it is done.
    pub(super) fn start_round(&mut self, pool: &mut Pool, device: &Device) {
        self.turns.start_round();
        for dci in self.turns.seats.iter_mut().map(|seat| &mut seat.initiator) {
            if let Some(to) = dci.to.filter(|_| dci.signalled == 0 && !dci.queue.is_idle()) {
                // SAFETY: it names no memory. If the ring is full, the provider has signalled one.
                let _ = dci.post(&to, pool, device, |channel| unsafe { channel.run(PROBE, Id(0)) });
            }
        }
    }

    /// The next peer whose turn has come.
    pub fn grant(&mut self) -> Option<usize> {
        self.turns.grant().map(|peer| peer as usize)
    }

    /// Adds initiators in the place of those that are held up, if peers are waiting.
    pub(super) fn relieve(&mut self, inbox: &mut Inbox, now: Instant) {
        if !self.has_line() || self.next_look.is_some_and(|next| now < next) {
            return;
        }
        self.next_look = now.checked_add(HELD_UP);
        let is_held_up = |dci: &mut Dci| !std::mem::take(&mut dci.has_moved) && !dci.is_idle();
        let seats = self.turns.seats.iter_mut();
        let held_up = seats.map(|seat| usize::from(is_held_up(&mut seat.initiator))).sum::<usize>();
        if self.turns.seats.len() - held_up < FIRST_INITIATORS / 2
            && let Err(error) = self.add_initiators(inbox, held_up.min(self.turns.waiting()))
        {
            tracing::debug!(%error, held_up, "no more DC initiators");
        }
    }

    fn dci(&mut self, source: Source) -> Option<(&mut Dci, Option<usize>)> {
        let Source::Initiator(index) = source else { return Some((&mut self.courier, None)) };
        let seat = self.turns.seats.get_mut(index)?;
        Some((&mut seat.initiator, (seat.holder != NONE).then_some(seat.holder as usize)))
    }

    /// A request has completed. Returns the peer whose it was.
    #[inline]
    pub(super) fn completed(&mut self, source: Source, id: Id, pool: &mut Pool) -> Option<usize> {
        let (dci, holder) = self.dci(source)?;
        dci.completed(id, pool);
        holder
    }

    /// A request has failed. The initiator is made ready again, and its peer is returned.
    pub(super) fn recover(&mut self, source: Source, pool: &mut Pool) -> Option<usize> {
        let (dci, holder) = self.dci(source)?;
        dci.reset(pool);
        holder
    }

    /// Ends a link's requests. After a failure, the memory that they name must be leaked.
    pub(super) fn close(&mut self, link: &DcLink, pool: &mut Pool) -> Result<()> {
        let Some(at) = self.turns.held_by(link.peer, link.seat) else { return Ok(()) };
        self.turns.vacate(at);
        let dci = &mut self.turns.seats[at].initiator;
        if !dci.is_idle() {
            dci.reset(pool);
        }
        dci.damage.clone().map_or(Ok(()), Err)
    }

    /// Sends a notice if there is room. A target that takes nothing stops the others only briefly.
    pub(super) fn tell(
        &mut self,
        to: &DcDestination,
        notice: &[u8],
        pool: &mut Pool,
        device: &Device,
        now: Instant,
    ) {
        let courier = &mut self.courier;
        if std::mem::take(&mut courier.has_moved) || courier.is_idle() {
            self.courier_seen = Some(now);
        } else if self
            .courier_seen
            .is_some_and(|seen| now.saturating_duration_since(seen) > COURIER_PATIENCE)
        {
            courier.reset(pool);
        }
        let _ = courier.post(to, pool, device, |channel| channel.send([notice], Id(0)));
    }
}

#[derive(zerocopy::IntoBytes)]
#[repr(C)]
struct Prefixed([u8; COOKIE], [u8; HEADER]);
