//! Calling again on the next kind of path, when the one that was chosen proves dead.

use std::net::SocketAddr;
use std::time::Instant;

use super::Protocol;
use super::peer::{Phase, Role};
use crate::mailbox::SOCKETS;
use crate::route::Transports;
use crate::{Endpoint, Error};

/// A card has this share of the connect time-out to prove its path, if another could follow.
const TRIAL: u32 = 3;

/// What is remembered of a call that has changed its path, or may have to.
#[derive(Default)]
pub struct Detour {
    /// The connect's own deadline, while an earlier one stands in for it.
    deadline: Option<Option<Instant>>,
    /// What is left to try, and the cookie by which the host knows the last attempt.
    pub left: Option<Transports>,
    pub last_cookie: u64,
    /// What was wrong with each path so far.
    pub failures: Vec<(Transports, Error)>,
}

impl Protocol {
    /// The greetings of our call are over, and the card must now prove its path.
    pub fn start_trial(&mut self, endpoint: Endpoint, now: Instant) {
        let at = endpoint.slot();
        if self.can_detour(at) && self.peers[at].stream().is_none() {
            let own = self.deadlines.clear(at);
            self.detours.entry(endpoint).or_default().deadline = Some(own);
            self.deadlines.set(at, own);
            self.set_deadline(at, now.checked_add(self.settings.connect_timeout / TRIAL));
        }
    }

    fn can_detour(&self, at: usize) -> bool {
        let peer = &self.peers[at];
        matches!(peer.phase, Phase::Greeting | Phase::Proving { .. })
            && !peer.farewell.wanted
            && !peer.released
            && peer.decision.is_some_and(|it| !it.fallbacks.is_empty())
    }

    /// Turns a call that has failed into a new one, if there is another path to try.
    pub(super) fn detour(&mut self, at: usize, error: &Error) -> bool {
        let peer = &self.peers[at];
        let (Some(decision), Some(socket), true) =
            (peer.decision, peer.socket, self.can_detour(at))
        else {
            return false;
        };
        tracing::warn!(endpoint = ?peer.endpoint, %peer, %error, "trying another transport");
        let (endpoint, last_cookie) = (peer.endpoint, peer.cookie);
        let detour = self.detours.entry(endpoint).or_default();
        detour.failures.push((decision.transport.path(), error.clone()));
        (detour.left, detour.last_cookie) = (Some(decision.fallbacks), last_cookie);
        if let Some(own) = detour.deadline.take() {
            self.deadlines.clear(at);
            self.set_deadline(at, own);
        }
        self.peers[at].tally().counts.fallbacks += 1;
        self.greet_anew(at, Role::Calling);
        (self.peers[at].decision, self.peers[at].reach) = (None, zerocopy::FromZeros::new_zeroed());
        self.redials.push((endpoint, socket));
        self.tenancy.mailbox.raise(SOCKETS);
        true
    }

    /// Takes a connection that has carried nothing back to the start of its greetings.
    pub(super) fn greet_anew(&mut self, at: usize, role: Role) {
        self.forget(at);
        self.count_link(at);
        let _ = self.peers[at].link.take().map(|link| self.outbox.close(link, false));
        let cookie = self.new_cookie(at);
        self.rename(at, |peer| {
            (peer.phase, peer.role, peer.cookie, peer.owed) = (Phase::Greeting, role, cookie, 0);
            (peer.allowance, peer.confirming, peer.pulse.is_probing) = Default::default();
        });
    }

    pub fn detour_of(&self, endpoint: Endpoint) -> Option<&Detour> {
        self.detours.get(&endpoint)
    }

    /// The calls that must be made again.
    pub fn take_redials(&mut self) -> Vec<(Endpoint, SocketAddr)> {
        std::mem::take(&mut self.redials)
    }

    /// Adds to the error that ends a call what had gone wrong before.
    pub(super) fn with_detours(&self, at: usize, error: Error) -> Error {
        let peer = &self.peers[at];
        let is_opening = matches!(peer.phase, Phase::Greeting | Phase::Proving { .. });
        let failures = self
            .detour_of(peer.endpoint)
            .filter(|_| is_opening)
            .into_iter()
            .flat_map(|it| &it.failures);
        failures
            .fold(error, |error, (_, earlier)| error.hint(format_args!("Before that: {earlier}")))
    }
}
