//! An endpoint's way from nothing to open. The greetings are elsewhere; this is what they lead to.

use std::time::Instant;

use bellpull_provider::internal::{Path, PathRequest};

use super::peer::{Peer, Phase, Role, owed};
use super::route::DC_DIFFERS;
use super::{Decision, Name, Protocol};
use crate::endpoint::MOST;
use crate::logic::contact::{Contact, Reach};
use crate::logic::credits::Window;
use crate::logic::frame::{HEADER, MAX_ACTIVE_HEADER, Place};
use crate::route::FEW_PEERS;
use crate::transport::{Inbox, Link, Towards};
use crate::{Endpoint, Error, ErrorKind, Result, State, Transport};

impl Protocol {
    /// Whether the worker has, or expects, too many peers to give each a queue pair.
    /// `coming` more are not counted yet.
    pub fn is_crowded(&self, coming: usize) -> bool {
        self.settings.expected_peers.max(self.peers.taken() + coming) > FEW_PEERS
    }

    /// A new endpoint, which must be open by `deadline`. If the peer called, no one has its name
    /// until then, so a failure frees it.
    pub(super) fn add_peer(
        &mut self,
        role: Role,
        deadline: Option<Instant>,
        name: impl FnOnce(&mut Peer),
    ) -> Result<Endpoint> {
        self.check_card()?;
        let limit = self.settings.max_endpoints;
        if self.peers.taken() >= limit {
            let text = format!(
                "the worker has its limit of {limit} endpoints: close some, or raise max_endpoints"
            );
            return Err(Error::new(ErrorKind::Exhausted, text));
        }
        let slot = self.peers.take();
        let (endpoint, window) =
            (Endpoint::new(slot), Window::new(self.settings.receive_window as u64));
        let cookie = self.new_cookie(endpoint.slot());
        self.rename(endpoint.slot(), |peer| {
            (peer.endpoint, peer.cookie, peer.window) = (endpoint, cookie, window);
            (peer.phase, peer.role, peer.released) = (Phase::Greeting, role, role != Role::Calling);
            name(peer);
        });
        self.set_deadline(endpoint.slot(), deadline);
        Ok(endpoint)
    }

    pub(super) fn new_cookie(&mut self, at: usize) -> u64 {
        (self.random.next() | MOST as u64) & !(MOST as u64 - 1) | at as u64
    }

    /// A new endpoint for a call of ours.
    pub fn add_callee(&mut self, name: Name, deadline: Option<Instant>) -> Result<Endpoint> {
        let endpoint = self.add_peer(Role::Calling, deadline, |peer| name.give(peer))?;
        tracing::debug!(?endpoint, peer = %self.peers[endpoint.slot()], "connecting");
        Ok(endpoint)
    }

    /// Takes note of another name of a peer that we are calling.
    pub fn name_callee(&mut self, endpoint: Endpoint, name: Name) {
        self.rename(endpoint.slot(), |peer| name.give(peer));
    }

    /// Whether the endpoint still waits for the greetings.
    pub fn is_greeting(&self, endpoint: Endpoint) -> bool {
        self.knows(endpoint) && self.peers[endpoint.slot()].phase == Phase::Greeting
    }

    /// Whether it does, and our own call is what will open it.
    pub fn is_calling(&self, endpoint: Endpoint) -> bool {
        self.is_greeting(endpoint) && self.peers[endpoint.slot()].role == Role::Calling
    }

    /// Gives the endpoint its transport, and on RC its queue pair.
    pub fn decide(
        &mut self,
        endpoint: Endpoint,
        decision: Decision,
        inbox: &mut Inbox,
        towards: Towards,
    ) -> Result<()> {
        let peer = &mut self.peers[endpoint.slot()];
        peer.decision = Some(decision);
        if decision.transport == Transport::Rc {
            peer.link = Some(self.outbox.open_rc(endpoint.slot(), inbox, towards)?);
        }
        Ok(())
    }

    /// What the other side must be told.
    pub fn contact(&self, endpoint: Endpoint) -> Result<Contact> {
        let peer = &self.peers[endpoint.slot()];
        Ok(Contact {
            worker: self.id,
            cookie: peer.cookie.into(),
            terms: self.outbox.terms(peer.transport()?, &self.settings),
            reach: self.outbox.reach_of(peer.transport()?, peer.link.as_ref())?,
        })
    }

    /// Takes note of the way to the peer, and returns the path to look for.
    pub fn aim(&mut self, endpoint: Endpoint, reach: &Reach) -> Result<PathRequest> {
        let peer = &mut self.peers[endpoint.slot()];
        let (transport, queue) = (reach.transport()?, reach.queue()?);
        if transport != peer.transport()? {
            return Err(Error::new(
                ErrorKind::Protocol,
                "a greeting for another transport than was chosen",
            ));
        }
        peer.reach = *reach;
        let request = self.outbox.path_request(peer.link.as_ref(), &queue)?;
        if transport == Transport::Dc && !self.outbox.dc_agrees(reach.dc_version, queue.mtu) {
            return Err(Error::new(ErrorKind::Unsupported, DC_DIFFERS));
        }
        Ok(request)
    }

    /// Connects our end, by the path that [`Self::aim`] asked for.
    pub fn connect_link(&mut self, endpoint: Endpoint, path: Path) -> Result<()> {
        let Peer { link, cookie, reach, .. } = &mut self.peers[endpoint.slot()];
        self.outbox.connect(link, endpoint.slot(), *cookie, reach, path)
    }

    /// Sends a call over the fabric, on a link that is connected. `pass` is from the peer's address.
    pub fn call(&mut self, endpoint: Endpoint, pass: u64) {
        self.peers[endpoint.slot()].their_cookie = pass;
        self.owe(endpoint.slot(), owed::GREETING);
    }

    /// Takes the other side's terms, on a link that is connected. That ends the greetings.
    pub fn agree(&mut self, endpoint: Endpoint, contact: &Contact) -> Result<()> {
        let (at, theirs) = (endpoint.slot(), contact.terms);
        let ours = self.outbox.terms(self.peers[at].transport()?, &self.settings);
        self.remember(at, contact);
        let peer = &mut self.peers[at];
        let max_frame = ours.max_frame.min(theirs.max_frame).get();
        peer.window.expect_frames(max_frame as usize - HEADER);
        let link = peer.link()?;
        link.set_cookie(contact.cookie.get());
        let is_stream = matches!(link, Link::Stream(_));
        peer.max_move = match link.packet_room().or(is_stream.then_some(max_frame as usize)) {
            Some(room) if is_stream => (room - HEADER - MAX_ACTIVE_HEADER) as u32,
            Some(room) => (room - HEADER - size_of::<Place>()) as u32,
            None => ours.max_request.min(theirs.max_request).get(),
        };
        peer.max_eager = max_frame - (HEADER + MAX_ACTIVE_HEADER) as u32;
        peer.allowance.raise(theirs.window.get());
        if peer.role == Role::Calling {
            (peer.phase, peer.owed) = (Phase::Proving { sent: false }, 0);
            self.settle(at);
        } else {
            peer.phase = Phase::Awaiting;
            peer.owed =
                if peer.decision.is_some_and(|it| it.is_direct) { owed::GREETING } else { 0 };
        }
        self.pump(at);
        Ok(())
    }

    /// Ends an endpoint whose set-up failed.
    pub fn abort(&mut self, endpoint: Endpoint, error: Error) {
        if self.knows(endpoint) {
            self.fail(endpoint.slot(), error);
        }
    }

    /// Packets have passed both ways.
    pub(super) fn on_proven(&mut self, at: usize) {
        let peer = &mut self.peers[at];
        if !matches!(peer.phase, Phase::Awaiting | Phase::Proving { .. })
            && !std::mem::take(&mut peer.is_reproving)
        {
            return;
        }
        peer.count_opening();
        if peer.phase != Phase::Ended {
            (peer.phase, self.has_news) = (Phase::Open, true);
            if !peer.farewell.wanted {
                self.deadlines.clear(at);
            }
        }
        if let Role::Called(listener) = peer.role {
            self.opened.push((listener, peer.endpoint));
            self.rename(at, |peer| peer.released = false);
            self.tenancy.mailbox.raise(crate::mailbox::NOTES);
        }
        let (peer, endpoint) = (&self.peers[at], self.peers[at].endpoint);
        let route = || self.route(endpoint).map_or_else(|it| it.to_string(), |it| it.to_string());
        tracing::info!(?endpoint, %peer, route = %route(), "open");
    }

    /// What to say when a connection's first packets got no answer.
    pub(super) fn never_answered(&self, at: usize) -> String {
        let peer = &self.peers[at];
        let Some((decision, remote)) = peer.decision.zip(peer.reach.queue().ok()) else {
            return format!("{peer}: the peer never answered over TCP");
        };
        let ours = self.outbox.reach_of(decision.transport, peer.link.as_ref());
        let ours =
            ours.and_then(|reach| reach.queue()).map_or(String::new(), |ours| format!(" ({ours})"));
        let how =
            if decision.is_direct { "never answered" } else { "answered over TCP, but never" };
        let (transport, device) = (decision.transport.title(), &self.outbox.device);
        format!("{peer}: the peer {how} over {transport} from {device}{ours} to {remote}")
    }

    pub fn state(&self, endpoint: Endpoint) -> Result<State> {
        let peer = &self.peers[self.find(endpoint)?];
        match peer.phase {
            _ if peer.farewell.wanted && !peer.is_over() => Ok(State::Closing),
            Phase::Ended => peer.failure.clone().map_or(Ok(State::Closed), Err),
            Phase::Open if !peer.is_reproving => Ok(State::Open),
            _ => Ok(State::Connecting),
        }
    }

    /// The most data that `try_send` takes, once the endpoint is open.
    pub fn max_eager(&self, endpoint: Endpoint) -> Result<usize> {
        Ok(self.peers[self.find(endpoint)?].max_eager as usize)
    }
}

impl Name {
    fn give(self, peer: &mut Peer) {
        match self {
            Self::Socket(socket) => peer.socket = Some(socket),
            Self::Worker(worker) => peer.worker = worker,
        }
    }
}

impl Peer {
    pub(super) fn transport(&self) -> Result<Transport> {
        self.decision.map(|decision| decision.transport).ok_or(Error::WOULD_BLOCK)
    }

    pub(super) fn is_on_dc(&self) -> bool {
        matches!(self.link, Some(Link::Dc(_)))
    }
}
