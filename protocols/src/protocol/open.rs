//! An endpoint's way from nothing to open. The sockets are elsewhere; this is what they lead to.

use std::net::SocketAddr;
use std::time::Instant;

use bellpull_provider::QpAddress;
use bellpull_provider::internal::{Path, PathRequest};

use super::Protocol;
use super::peer::{Peer, Phase};
use crate::logic::credits::Window;
use crate::logic::frame::{HEADER, MAX_ACTIVE_HEADER};
use crate::logic::greeting::{Greeting, Terms};
use crate::transport::rc::{Inbox, Towards};
use crate::{Endpoint, Error, ErrorKind, Result, State};

impl Protocol {
    /// A new endpoint, which must be open by `deadline`. If the peer called, no one has its name
    /// until then, so a failure frees it.
    pub fn add_peer(
        &mut self,
        socket: SocketAddr,
        deadline: Option<Instant>,
        peer_called: bool,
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
        let endpoint = Endpoint::new(slot);
        let window = Window::new(self.settings.receive_window as u64);
        // The slot may still be listed as stalled.
        let stalled = self.peers[slot as usize].stalled;
        self.peers[slot as usize] =
            Peer { endpoint, socket, window, stalled, released: peer_called, ..Peer::default() };
        self.set_deadline(endpoint.slot(), deadline);
        Ok(endpoint)
    }

    /// Whether the endpoint still waits for the talk over TCP.
    pub fn is_greeting(&self, endpoint: Endpoint) -> bool {
        self.knows(endpoint) && self.peers[endpoint.slot()].phase == Phase::Greeting
    }

    /// Makes the endpoint's queue pair, and returns what the other side must be told.
    pub fn open_link(
        &mut self,
        endpoint: Endpoint,
        socket: SocketAddr,
        inbox: &mut Inbox,
        towards: Towards,
    ) -> Result<Greeting> {
        let peer = &mut self.peers[endpoint.slot()];
        peer.socket = socket;
        let link = peer.link.insert(inbox.open(endpoint.slot(), towards)?);
        let terms = Terms {
            window: (self.settings.receive_window as u64).into(),
            max_frame: (inbox.max_frame() as u32).into(),
            max_request: (self.outbox.device.max_message() as u32).into(),
        };
        Ok(Greeting::Rc { terms, address: link.qp.address().to_bytes() })
    }

    /// Takes the other side's terms, and returns the path to look for.
    pub fn agree(
        &mut self,
        endpoint: Endpoint,
        inbox: &Inbox,
        terms: Terms,
        remote: QpAddress,
    ) -> Result<PathRequest> {
        let peer = &mut self.peers[endpoint.slot()];
        peer.allowance.raise(terms.window.get());
        peer.max_eager =
            inbox.max_frame().min(terms.max_frame.get() as usize) - HEADER - MAX_ACTIVE_HEADER;
        peer.max_read = self.outbox.device.max_message().min(terms.max_request.get() as usize);
        peer.remote = Some(remote);
        peer.link()?.qp.path_request(&remote)
    }

    /// Connects the queue pair. `listener` is the one that the peer called, if it called.
    pub fn connect_link(
        &mut self,
        endpoint: Endpoint,
        remote: &QpAddress,
        path: Path,
        listener: Option<u64>,
    ) -> Result<()> {
        let peer = &mut self.peers[endpoint.slot()];
        peer.link()?.qp.connect_by(remote, path)?;
        peer.phase = listener
            .map_or(Phase::Proving { sent: false }, |listener| Phase::Awaiting { listener });
        self.pump(endpoint.slot());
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
        match peer.phase {
            Phase::Awaiting { listener } => {
                peer.released = false;
                self.opened.push((listener, peer.endpoint));
                self.tenancy.mailbox.raise(crate::mailbox::NOTES);
            }
            Phase::Proving { .. } => {}
            _ => return,
        }
        tracing::debug!(%peer, endpoint = ?peer.endpoint, "open");
        peer.phase = Phase::Open;
        if !peer.farewell.wanted {
            peer.deadline = None;
        }
    }

    /// What to say when a connection's first frame got no answer.
    pub(super) fn never_answered(&self, at: usize) -> String {
        let peer = &self.peers[at];
        match (&peer.link, peer.remote) {
            (Some(link), Some(remote)) => format!(
                "{peer}: the peer answered over TCP, but never over RC from {} ({}) to {remote}",
                self.outbox.device,
                link.qp.address(),
            ),
            _ => format!("{peer}: the peer never answered over TCP"),
        }
    }

    pub fn state(&self, endpoint: Endpoint) -> Result<State> {
        let peer = &self.peers[self.find(endpoint)?];
        match peer.phase {
            _ if peer.farewell.wanted && !peer.is_over() => Ok(State::Closing),
            Phase::Ended => peer.failure.clone().map_or(Ok(State::Closed), Err),
            Phase::Open => Ok(State::Open),
            _ => Ok(State::Connecting),
        }
    }

    /// The most data that `try_send` takes, once the endpoint is open.
    pub fn max_eager(&self, endpoint: Endpoint) -> Result<usize> {
        let peer = &self.peers[self.find(endpoint)?];
        Ok(if peer.remote.is_some() { peer.max_eager } else { crate::logic::frame::MAX_EAGER })
    }
}
