//! Frames over one UD queue pair, made reliable in software.
//!
//! An idle peer is its link alone. One with traffic also has a lane, which has the packets in
//! flight and the timers, and goes back to a pool soon after the traffic ends.

mod scan;

use std::collections::VecDeque;
use std::time::Instant;

use bellpull_provider::{Device, UdDestination, UdQp};
use zerocopy::IntoBytes;

pub use scan::Links;

use super::bounce::Pool;
use super::datagrams::Datagrams;
use super::{Id, Work};
use crate::logic::frame::HEADER;
use crate::logic::random::Random;
use crate::logic::reliable::{
    ACK, Arrived, Header, Receiver, RoundTrip, SMALL, Sender, first_sequence,
};
use crate::logic::slab::{NONE, Slab};
use crate::logic::spares::Spares;
use crate::{Error, ErrorKind, Result};

/// The most bytes of early packets that a worker holds, and of spare copies.
const HELD_BYTES: usize = 16 << 20;

pub struct UdLink {
    pub(super) to: UdDestination,
    /// The peer's cookie.
    cookie: u64,
    lane: u32,
    peer: u32,
    /// The most bytes of a frame in one packet.
    pub(super) room: u32,
    /// The state of the connection while it has no lane.
    next: u32,
    expected: u32,
    round_trip: RoundTrip,
}

impl UdLink {
    pub(super) fn new(peer: usize, to: UdDestination, mtu: u32, own_cookie: u64) -> Self {
        Self {
            to,
            cookie: 0,
            lane: NONE,
            peer: peer as u32,
            room: mtu - size_of::<Header>() as u32,
            next: 0,
            expected: first_sequence(own_cookie),
            round_trip: RoundTrip::default(),
        }
    }

    pub(super) fn set_cookie(&mut self, cookie: u64) {
        (self.cookie, self.next) = (cookie, first_sequence(cookie));
    }
}

#[derive(Default)]
struct Lane {
    sender: Sender,
    receiver: Receiver,
    /// The destination and the peer's cookie, until the link is closed.
    to: Option<(UdDestination, u64)>,
    peer: u32,
    /// What waits for the acknowledgement of which packet.
    works: VecDeque<(u32, Work)>,
    is_due: bool,
    /// Both sequence numbers at the last scan, and since when they have stood.
    quiet: Option<(u32, u32, Instant)>,
}

#[derive(IntoBytes)]
#[repr(C)]
struct Headers(Header, [u8; HEADER]);

const _: () = assert!(UdQp::SMALL - size_of::<Header>() <= SMALL);

pub struct Ud {
    pub(super) datagrams: Datagrams,
    lanes: Slab<Lane>,
    /// The lanes in use, and those of them that have something to send at the end of a poll.
    busy: Vec<u32>,
    due: VecDeque<u32>,
    spares: Spares<Vec<u8>>,
    budget: usize,
    next_scan: Option<Instant>,
    random: Random,
    /// What has stopped the queue pair. The worker then ends its links, and replaces it.
    pub failure: Option<Error>,
    pool: Pool,
    device: Device,
}

impl Ud {
    pub(super) fn new(device: &Device, qp: UdQp, random: Random) -> Result<Self> {
        Ok(Self {
            datagrams: Datagrams::new(device, qp)?,
            lanes: Slab::default(),
            busy: Vec::new(),
            due: VecDeque::new(),
            spares: Spares::new(HELD_BYTES),
            budget: HELD_BYTES,
            next_scan: None,
            random,
            failure: None,
            pool: Pool::new(device)?,
            device: device.clone(),
        })
    }

    /// Sends a frame of one part, if it is small and nothing stands in its way.
    #[inline(always)]
    pub fn send_small(&mut self, link: &UdLink, header: [u8; HEADER], body: &[u8]) -> bool {
        let Some(lane) = self.lanes.get_mut(link.lane as usize) else { return false };
        let Some(sequence) = lane.sender.quick() else { return false };
        let headers =
            Headers(Header::new(link.cookie, sequence, lane.receiver.expected(), 0), header);
        self.datagrams.qp.send_small(
            headers,
            body,
            &link.to,
            Id::UNWATCHED,
            #[inline(always)]
            || {
                lane.receiver.told_in_passing();
                // SAFETY: `quick` gave a number, and the queue pair takes nothing longer.
                unsafe { lane.sender.keep_quick(header, body) };
            },
        )
    }

    fn lane_of(&mut self, link: &mut UdLink) -> usize {
        if link.lane == NONE {
            link.lane = self.lanes.take();
            let lane = &mut self.lanes[link.lane as usize];
            lane.sender.start(link.next, link.round_trip);
            lane.receiver.start(link.expected);
            (lane.to, lane.peer, lane.quiet) = (Some((link.to, link.cookie)), link.peer, None);
            self.busy.push(link.lane);
        }
        link.lane as usize
    }

    /// Whether the link must wait for an acknowledgement before it takes another frame.
    pub(super) fn is_full(&self, link: &UdLink) -> bool {
        self.lanes.get(link.lane as usize).is_some_and(|lane| !lane.sender.has_room())
    }

    pub(super) fn has_unacknowledged(&self, link: &UdLink) -> bool {
        self.lanes.get(link.lane as usize).is_some_and(|lane| !lane.sender.is_idle())
    }

    /// The packets that the link has sent again, since [`Links::resent`] last told of them.
    pub(super) fn resent(&self, link: &UdLink) -> u64 {
        self.lanes.get(link.lane as usize).map_or(0, |lane| lane.sender.resent)
    }

    /// Takes a frame, and sends as much of it as it can now.
    pub(super) fn send(
        &mut self,
        link: &mut UdLink,
        parts: [&[u8]; 3],
        work: Option<Work>,
    ) -> Result<()> {
        let at = self.lane_of(link);
        let lane = &mut self.lanes[at];
        if !lane.sender.has_room() {
            return Err(Error::WOULD_BLOCK);
        }
        let last = lane.sender.push(parts, link.room as usize, work.is_some(), &mut self.spares);
        lane.works.extend(work.map(|work| (last, work)));
        self.transmit(at, false);
        Ok(())
    }

    /// Sends a notice, which may be lost.
    pub(super) fn tell(&mut self, to: &UdDestination, notice: &[u8]) -> Result<()> {
        self.datagrams.send([notice], to, &mut self.pool, &self.device)
    }

    /// See [`Datagrams::received`].
    #[inline]
    pub unsafe fn received<'a>(&self, id: u64, len: usize) -> &'a [u8] {
        // SAFETY: the caller's promise.
        unsafe { self.datagrams.received(id, len) }
    }

    #[inline]
    pub fn repost(&mut self, id: u64) -> Result<()> {
        self.datagrams.repost(id)
    }

    pub(super) fn completed(&mut self) {
        self.datagrams.completed(&mut self.pool);
    }

    /// Sends what the window allows, and an acknowledgement that is due, or with `flush` owed.
    fn transmit(&mut self, at: usize, flush: bool) {
        let Lane { sender, receiver, to: Some((to, cookie)), is_due, .. } = &mut self.lanes[at]
        else {
            return;
        };
        let mut send = |header: Header, body: &[u8]| {
            self.datagrams.send([header.as_bytes(), body], to, &mut self.pool, &self.device)
        };
        let mut result = sender.transmit(|sequence, flags, body| {
            send(Header::new(*cookie, sequence, receiver.expected(), flags), body)
                .map(|()| receiver.told(false))
        });
        if receiver.must_ack() || (flush && receiver.owes_ack()) {
            let header = Header::new(*cookie, 0, receiver.expected(), ACK);
            result = result
                .and(send(header, &receiver.held().to_le_bytes()).map(|()| receiver.told(true)));
        }
        match result {
            Err(error) if error.kind() != ErrorKind::WouldBlock => self.failure = Some(error),
            Err(_) if !std::mem::replace(is_due, true) => self.due.push_back(at as u32),
            _ => {}
        }
    }

    /// Takes the acknowledgement that a packet carries.
    #[inline]
    pub fn on_ack(&mut self, link: &UdLink, header: &Header, body: &[u8]) {
        if let Some(lane) = self.lanes.get_mut(link.lane as usize) {
            lane.sender.on_ack(header.ack.get(), header.held(body), &mut self.spares);
        }
    }

    /// The next work that has been acknowledged.
    #[inline]
    pub fn done(&mut self, link: &UdLink) -> Option<Work> {
        let Lane { works, sender, .. } = self.lanes.get_mut(link.lane as usize)?;
        works.pop_front_if(|(sequence, _)| sender.is_acked(*sequence)).map(|(_, work)| work)
    }

    /// Takes the data that a packet carries.
    #[inline]
    pub fn accept(&mut self, link: &mut UdLink, header: &Header, body: &[u8]) -> Arrived {
        if header.flags.get() & ACK != 0 {
            return Arrived::Nothing;
        }
        let (at, sequence) = (self.lane_of(link), header.sequence.get());
        self.lanes[at].receiver.accept(
            sequence,
            header.flags.get(),
            body,
            &mut self.budget,
            &mut self.spares,
        )
    }

    /// Takes the next packet, if it came early.
    #[inline]
    pub fn catch_up(&mut self, link: &UdLink) -> Option<Arrived> {
        self.lanes
            .get_mut(link.lane as usize)?
            .receiver
            .catch_up(&mut self.budget, &mut self.spares)
    }

    pub fn recycle(&mut self, frame: Vec<u8>) {
        self.spares.recycle(frame);
    }

    /// Sends what a packet that has been dealt with calls for.
    #[inline]
    pub fn answer(&mut self, link: &UdLink) {
        if link.lane == NONE {
            return;
        }
        self.transmit(link.lane as usize, false);
        let lane = &mut self.lanes[link.lane as usize];
        if lane.receiver.should_ack() && !std::mem::replace(&mut lane.is_due, true) {
            self.due.push_back(link.lane);
        }
    }

    /// Ends a link. If it `is_agreed`, what arrived is acknowledged first.
    pub(super) fn close(&mut self, link: &UdLink, is_agreed: bool) {
        if link.lane == NONE {
            return;
        }
        self.lanes[link.lane as usize].sender.clear(&mut self.spares);
        if is_agreed {
            self.transmit(link.lane as usize, true);
        }
        let lane = &mut self.lanes[link.lane as usize];
        lane.receiver.clear(&mut self.budget);
        lane.works.clear();
        lane.to = None;
    }

    /// Whether any lane is in use, so that [`Self::scan`] needs the time.
    #[inline]
    pub fn is_busy(&self) -> bool {
        !self.busy.is_empty()
    }

    /// Sends for the lanes that found the send ring full, or that should acknowledge.
    pub fn send_due(&mut self) {
        while let Some(at) = self.due.pop_front() {
            self.lanes[at as usize].is_due = false;
            self.transmit(at as usize, true);
            if self.lanes[at as usize].is_due {
                break;
            }
        }
    }
}
