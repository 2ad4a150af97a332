//! Finding out that a peer has died, without taking one that computes for dead.
//!
//! Sweeps go only through the peers that are *minded*: those with requests pending or packets
//! unacknowledged, and those that are watched. On RC and DC the peer's card is sent a write of no
//! bytes, and our own card gives the verdict. On UD the peer's worker and its helper thread are
//! pinged, and the verdict is a count of silent sweeps, so our own absence never condemns a peer.
//! On TCP the same count goes by what the peer's kernel acknowledges.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::peer::{Phase, owed};
use super::{Protocol, seconds};
use crate::logic::slab::NONE;
use crate::mailbox::CLOCK;
use crate::{Endpoint, ErrorKind, Result};

/// The sweeps in one peer time-out; those of silence before the peer is asked; and on UD, those
/// before it is given up.
const SWEEPS: u32 = 20;
const PATIENT: u8 = 4;
const HOPELESS: u8 = 17;

/// The card's wait for an acknowledgement, as a power of two of 4.096 µs. It waits 8 times, each
/// perhaps 4 times as long as it is told, and that must fit in half of the peer time-out.
pub(super) fn ack_timeout(peer_timeout: Duration) -> u8 {
    (peer_timeout.as_nanos() / (2 * 8 * 4 * 4096)).max(1).ilog2().clamp(8, 22) as u8
}

#[derive(Default)]
pub(super) struct Liveness {
    minded: Vec<u32>,
    last_sweep: Option<Instant>,
    /// Watched endpoints that have ended.
    ended: VecDeque<Endpoint>,
}

impl Protocol {
    /// Has the next sweep look at the peer.
    pub(super) fn mind(&mut self, at: usize) {
        let pulse = &mut self.peers[at].pulse;
        if !std::mem::replace(&mut pulse.is_minded, true) {
            pulse.silence = 0;
            self.liveness.minded.push(at as u32);
            self.tenancy.mailbox.raise(CLOCK);
        }
    }

    pub fn watch(&mut self, endpoint: Endpoint, on: bool) -> Result<()> {
        let at = self.find(endpoint)?;
        let peer = &mut self.peers[at];
        if std::mem::replace(&mut peer.pulse.is_watched, on) != on {
            if peer.phase == Phase::Ended { self.report_end(at) } else { self.mind(at) }
        }
        Ok(())
    }

    pub(super) fn expect(&mut self, at: usize) {
        self.peers[at].pulse.is_expected = true;
        self.mind(at);
    }

    pub(super) fn report_end(&mut self, at: usize) {
        if self.peers[at].pulse.is_watched {
            let mut ended = std::mem::take(&mut self.liveness.ended);
            // A program that never asks may still have closed them.
            if ended.len() == ended.capacity() {
                ended.retain(|&endpoint| self.holds(endpoint));
            }
            ended.push_back(self.peers[at].endpoint);
            self.liveness.ended = ended;
        }
    }

    pub fn has_ended(&self) -> bool {
        !self.liveness.ended.is_empty()
    }

    pub fn next_ended(&mut self) -> Option<Endpoint> {
        while let Some(endpoint) = self.liveness.ended.pop_front() {
            if self.holds(endpoint) && self.peers[endpoint.slot()].pulse.is_watched {
                return Some(endpoint);
            }
        }
        None
    }

    fn sweep_period(&self) -> Duration {
        self.settings.peer_timeout / SWEEPS
    }

    pub(super) fn next_sweep(&self, now: Instant) -> Option<Instant> {
        let last =
            (!self.liveness.minded.is_empty()).then(|| self.liveness.last_sweep.unwrap_or(now));
        last?.checked_add(self.sweep_period())
    }

    pub(super) fn sweep(&mut self, now: Instant) {
        if self.liveness.minded.is_empty() {
            return self.liveness.last_sweep = None;
        }
        let last = *self.liveness.last_sweep.get_or_insert(now);
        let elapsed = now.saturating_duration_since(last);
        let periods = elapsed.as_nanos() / self.sweep_period().as_nanos();
        if periods == 0 {
            return;
        }
        // A worker that is polled seldom catches up, but still asks several times.
        let count = periods.min(PATIENT.into()) as u8;
        let is_on_time = periods == count.into();
        self.liveness.last_sweep =
            Some(if is_on_time { last + self.sweep_period() * count.into() } else { now });
        for n in (0..self.liveness.minded.len()).rev() {
            let at = self.liveness.minded[n] as usize;
            if !self.look_at(at, count) {
                self.peers[at].pulse.is_minded = false;
                self.liveness.minded.swap_remove(n);
            }
        }
    }

    /// False if the peer need no longer be minded.
    fn look_at(&mut self, at: usize, sweeps: u8) -> bool {
        let longest = self.sweep_period() * HOPELESS.into();
        let peer = &mut self.peers[at];
        let is_awaited = peer.ops != NONE || peer.wants_confirmation || peer.confirming.is_some();
        let is_resending =
            peer.link.as_ref().is_some_and(|link| self.outbox.has_unacknowledged(link));
        let is_watched = peer.pulse.is_watched || peer.pulse.is_expected;
        match peer.phase {
            Phase::Open if is_awaited || is_resending || is_watched => {}
            Phase::Ended if is_resending => {}
            Phase::Open | Phase::Ended => return false,
            // Its own deadline sees to it.
            _ => return true,
        }
        if peer.stream().is_some() && self.has_stream_pulse(at, self.sweep_period() * sweeps.into())
        {
            self.peers[at].pulse.silence = 0;
            return true;
        }
        let peer = &mut self.peers[at];
        peer.pulse.silence = peer.pulse.silence.saturating_add(sweeps);
        match peer.pulse.silence {
            ..PATIENT => {}
            HOPELESS.. if peer.is_carried() && !peer.is_on_ud() => {
                let text = format_args!(
                    "the peer's host has acknowledged nothing over TCP for {}. It has died or is cut off",
                    seconds(longest)
                );
                let error = peer.error(ErrorKind::Unreachable, text);
                self.fail(at, error);
            }
            HOPELESS.. if peer.is_on_ud() => {
                let timeout = seconds(longest);
                let text = format_args!(
                    "the peer has not answered over UD from {} for {timeout}. It has died or is cut off, or it has \
                     no helper thread and makes no progress",
                    self.outbox.device,
                );
                let error = peer.error(ErrorKind::Unreachable, text);
                self.fail(at, error);
            }
            _ if peer.is_on_ud() => self.owe(at, owed::PING),
            _ if peer.is_carried() => {}
            _ if peer.pulse.is_probing || peer.farewell.sent => {}
            // A DC target answers for connections that its worker has dropped, so that is asked too.
            // Its reply can be lost. But each ping uses up a receive of a worker that may not be
            // polling, so the gaps between them double.
            _ if peer.is_on_dc() => {
                let probes = peer.pulse.unanswered;
                peer.pulse.unanswered = probes.wrapping_add(1);
                let ping = if probes == 0 || probes.is_power_of_two() { owed::PING } else { 0 };
                self.owe(at, owed::PROBE | ping)
            }
            _ => self.owe(at, owed::PROBE),
        }
        true
    }
}

#[test]
fn the_cards_retries_fit_in_half_of_the_peer_time_out() {
    assert_eq!([1, 10, 60].map(|time| ack_timeout(Duration::from_secs(time))), [11, 15, 17]);
    assert_eq!([Duration::ZERO, Duration::MAX].map(ack_timeout), [8, 22]);
}
