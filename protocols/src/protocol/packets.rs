//! From UD's packets to frames, and the time that UD needs.

use std::time::Instant;

use zerocopy::FromBytes;

use super::Protocol;
use super::peer::{Peer, Phase};
use crate::Transport;
use crate::logic::reliable::{Arrived, Header};
use crate::transport::{Link, Links, Sink, Ud, UdLink};

impl Protocol {
    /// The link with this cookie. Any frame or completion may end it, so it is looked up after each.
    #[inline(always)]
    fn ud_link(&mut self, cookie: u64) -> Option<(&mut Ud, &mut UdLink)> {
        let peer = self.peers.get_mut(crate::Endpoint(cookie).slot())?;
        match (&mut peer.link, &mut self.outbox.ud) {
            (Some(Link::Ud(link)), Some(ud))
                if peer.cookie == cookie && peer.phase != Phase::Greeting =>
            {
                peer.pulse.silence = 0;
                Some((ud, link))
            }
            _ => None,
        }
    }

    /// `None` if it fits no connection, or has ended its own.
    #[inline]
    pub(super) fn on_packet(&mut self, bytes: &[u8]) -> Option<()> {
        let (header, body) = Header::read_from_prefix(bytes).ok()?;
        let cookie = header.cookie.get();
        if cookie == 0 {
            self.on_notice(bytes);
            return None;
        }
        let at = crate::Endpoint(cookie).slot();
        let (ud, link) = self.ud_link(cookie)?;
        ud.on_ack(link, &header, body);
        // Before the work that it acknowledges, which may end the link and so must find it counted.
        let mut arrived = ud.accept(link, &header, body);
        while let Some(work) = self.ud_link(cookie).and_then(|(ud, link)| ud.done(link)) {
            self.done(at, work);
        }
        loop {
            self.ud_link(cookie)?;
            match arrived {
                Arrived::Whole => self.frame(at, body),
                Arrived::Joined(frame) => {
                    self.frame(at, &frame);
                    self.outbox.ud.as_mut()?.recycle(frame);
                }
                Arrived::Overlong => self.violation(at, "a frame that is too long"),
                Arrived::Nothing => {}
            }
            let (ud, link) = self.ud_link(cookie)?;
            let Some(next) = ud.catch_up(link) else { break };
            arrived = next;
        }
        if self.peers[at].has_waiting() {
            self.pump(at);
        }
        self.ud_link(cookie).map(|(ud, link)| ud.answer(link))
    }

    /// Runs UD's timers if they are due, or if told to `insist`. Returns the first time-out to come.
    pub fn scan(&mut self, now: Instant, insist: bool) -> Option<Instant> {
        self.check_datagrams();
        let ud =
            self.outbox.ud.as_mut().filter(|ud| ud.is_busy() && (insist || ud.is_scan_due(now)))?;
        let mut links =
            Peers { peers: &mut self.peers, unminded: Vec::new(), delivered: Vec::new() };
        let first = ud.scan(now, &mut links);
        let Peers { unminded, delivered, .. } = links;
        unminded.into_iter().for_each(|at| self.mind(at));
        delivered.into_iter().for_each(|at| self.set_deadline(at, Some(now)));
        first
    }

    /// Ends UD's connections if its queue pair has stopped. The next one gets a new queue pair.
    pub(super) fn check_datagrams(&mut self) {
        if let Some(error) = self.outbox.ud.as_mut().and_then(|ud| ud.failure.take()) {
            self.drop_transport(Transport::Ud, &error);
        }
    }
}

struct Peers<'a> {
    peers: &'a mut [Peer],
    /// Those that are late with an acknowledgement, and that no sweep would give up on.
    unminded: Vec<usize>,
    /// Those that have acknowledged everything but our closing frame, and need be waited for no longer.
    delivered: Vec<usize>,
}

impl Links for Peers<'_> {
    fn link(&mut self, at: usize) -> Option<&mut UdLink> {
        if let Some(Link::Ud(link)) = &mut self.peers[at].link { Some(link) } else { None }
    }

    fn resent(&mut self, at: usize, count: u64) {
        if count > 0 {
            self.peers[at].tally().counts.retransmits += count;
        }
    }

    fn timed_out(&mut self, at: usize, is_last: bool) {
        let peer = &mut self.peers[at];
        if is_last && peer.phase == Phase::Open && peer.farewell.sent {
            peer.farewell.is_covered = true;
            self.delivered.push(at);
        }
        self.unminded.extend(Some(at).filter(|&at| !self.peers[at].pulse.is_minded));
    }
}
