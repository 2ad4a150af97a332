//! The lanes' timers, and taking back the lanes that have fallen idle.

use std::time::{Duration, Instant};

use super::{Lane, Ud, UdLink};
use crate::logic::slab::NONE;

/// How often the lanes' timers are looked at, and how much later for each lane that there is.
const SCAN: Duration = Duration::from_micros(250);
const SCAN_PER_LANE: Duration = Duration::from_nanos(500);
/// How long an idle lane stays with its peer.
const LINGER: Duration = Duration::from_millis(10);
/// The free lanes that keep their rings.
const WARM_LANES: usize = 256;

impl Ud {
    pub fn is_scan_due(&self, now: Instant) -> bool {
        self.next_scan.is_none_or(|next| now >= next)
    }

    /// Runs the timers, sends the acknowledgements that are owed, and takes idle lanes back.
    /// Returns the first time-out to come.
    pub fn scan(&mut self, now: Instant, links: &mut impl Links) -> Option<Instant> {
        let mut first = None;
        for n in (0..self.busy.len()).rev() {
            let at = self.busy[n] as usize;
            let lane = &mut self.lanes[at];
            if lane.to.is_some() {
                // This dates what has left; `transmit` may add to that, for the next scan.
                if lane.sender.tick(now, &mut self.random) {
                    links.timed_out(lane.peer as usize, lane.sender.is_stuck_on_last());
                }
                self.transmit(at, true);
            }
            let lane = &mut self.lanes[at];
            if lane.to.is_some() && !lane.has_rested(now) {
                let expiry = lane.sender.expiry().or((!lane.sender.is_idle()).then(|| now + SCAN));
                first = [first, expiry].into_iter().flatten().min();
                continue;
            }
            if let Some(link) = lane.to.take().and_then(|_| links.link(lane.peer as usize)) {
                (link.next, link.expected) = (lane.sender.next(), lane.receiver.expected());
                (link.lane, link.round_trip) = (NONE, lane.sender.round_trip);
                links.resent(lane.peer as usize, lane.sender.resent);
            }
            if self.lanes.len() - self.lanes.taken() > WARM_LANES {
                let lane = &mut self.lanes[at];
                *lane = Lane { is_due: lane.is_due, ..Lane::default() };
            }
            self.lanes.free(self.busy.swap_remove(n));
        }
        if self.busy.is_empty() && self.lanes.len() > 2 * WARM_LANES {
            (self.lanes, self.busy, self.due) = Default::default();
        }
        self.next_scan = now.checked_add(SCAN + SCAN_PER_LANE * self.busy.len() as u32);
        first
    }
}

impl Lane {
    fn has_rested(&mut self, now: Instant) -> bool {
        let (next, expected) = (self.sender.next(), self.receiver.expected());
        let is_idle = self.sender.is_idle() && self.receiver.is_idle() && self.works.is_empty();
        match self.quiet {
            Some((a, b, since)) if is_idle && (a, b) == (next, expected) => {
                return now.saturating_duration_since(since) >= LINGER;
            }
            _ => self.quiet = Some((next, expected, now)),
        }
        false
    }
}

/// The peers, as a scan sees them.
pub trait Links {
    fn link(&mut self, peer: usize) -> Option<&mut UdLink>;
    /// The peer has not acknowledged a packet in time. If `is_last`, that is the only one, and it
    /// has been sent many times.
    fn timed_out(&mut self, peer: usize, is_last: bool);
    /// The peer's lane is being taken back, with this count of packets that were sent again.
    fn resent(&mut self, peer: usize, count: u64);
}
