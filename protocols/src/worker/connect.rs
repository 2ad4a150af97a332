//! Opening, watching and closing connections.

use std::net::ToSocketAddrs;
use std::time::Duration;

use super::Worker;
use crate::protocol::seconds;
use crate::{Address, Endpoint, Error, ErrorKind, Listener, Result, Route, State};

/// How long a dropped worker stays to see its answers to closing peers acknowledged.
const LAST_WORDS: Duration = Duration::from_millis(20);

impl Worker {
    /// Takes connections on a TCP address, and on no other. That is all that a peer needs to know,
    /// and only the set-up goes over TCP, unless that is the transport. Anyone who can reach the
    /// address can connect, unless the context has a [secret](crate::ContextBuilder::secret).
    ///
    /// Connections open while the worker makes progress, and their messages are matched from then
    /// on, whether or not [`accept`](Self::accept) has been called.
    pub fn listen(&mut self, address: impl ToSocketAddrs) -> Result<Listener> {
        let (meetings, parts) = self.parts();
        meetings.listen(&parts, address)
    }

    /// Waits for the next connection through a listener of this worker's.
    pub fn accept(&mut self, listener: &Listener, timeout: Duration) -> Result<Endpoint> {
        self.block(timeout, |worker| worker.try_accept(listener).transpose())
            .unwrap_or_else(|| Err(no_one_connected(listener.local_addr(), timeout)))
    }

    /// The next connection that has opened through the listener, if any has. It makes no progress.
    pub fn try_accept(&mut self, listener: &Listener) -> Result<Option<Endpoint>> {
        self.next_accepted(Some(listener))
    }

    fn next_accepted(&mut self, listener: Option<&Listener>) -> Result<Option<Endpoint>> {
        match self.meetings.accept(&mut self.protocol, listener)? {
            None => self.protocol.check_card().map(|()| None),
            endpoint => Ok(endpoint),
        }
    }

    /// Connects to a listener, and returns once packets have passed both ways on its transport, or
    /// after the connect time-out. A host name is looked up first, which that does not cover.
    ///
    /// If that listener's worker has connected to this one too, or is doing so, and this one has
    /// not accepted it, the two calls give the same connection. A worker is known by the first of
    /// its listeners.
    pub fn connect(&mut self, address: impl ToSocketAddrs) -> Result<Endpoint> {
        let endpoint = self.start_connect(address)?;
        self.finish_connect(endpoint)
    }

    /// Starts to connect, and returns at once. Sends may follow, and wait their turn.
    pub fn start_connect(&mut self, address: impl ToSocketAddrs) -> Result<Endpoint> {
        let (meetings, mut parts) = self.parts();
        meetings.connect(&mut parts, address)
    }

    fn finish_connect(&mut self, endpoint: Endpoint) -> Result<Endpoint> {
        let state = self.block_to_end(|worker| {
            Some(worker.state(endpoint)).filter(|state| *state != Ok(State::Connecting))
        });
        state.map(|_| endpoint).inspect_err(|_| _ = self.protocol.release(endpoint))
    }

    /// What a peer needs to connect by DC or UD, with no socket. From the first call on, the worker
    /// takes connections from whoever has it, as a listener does.
    pub fn address(&mut self) -> Result<Address> {
        let reaches = self.parts().1.reaches()?;
        let protocol = &mut self.protocol;
        let pass = *protocol.post_room.pass.get_or_insert_with(|| protocol.random.next());
        Ok(Address { worker: protocol.id, pass, reaches })
    }

    /// As [`connect`](Self::connect), to a worker's [address](Self::address): on DC if both sides
    /// have it, and else on UD.
    pub fn connect_direct(&mut self, address: &Address) -> Result<Endpoint> {
        let endpoint = self.start_connect_direct(address)?;
        self.finish_connect(endpoint)
    }

    /// As [`start_connect`](Self::start_connect), to a worker's [address](Self::address).
    pub fn start_connect_direct(&mut self, address: &Address) -> Result<Endpoint> {
        let (meetings, mut parts) = self.parts();
        meetings.connect_to(&mut parts, address)
    }

    /// As [`accept`](Self::accept), for connections to this worker's [address](Self::address).
    pub fn accept_direct(&mut self, timeout: Duration) -> Result<Endpoint> {
        self.block(timeout, |worker| worker.try_accept_direct().transpose())
            .unwrap_or_else(|| Err(no_one_connected("the worker's address", timeout)))
    }

    /// As [`try_accept`](Self::try_accept), for connections to this worker's [address](Self::address).
    pub fn try_accept_direct(&mut self) -> Result<Option<Endpoint>> {
        self.next_accepted(None)
    }

    /// Starts a connection to a worker at hand, with no socket. Neither may have a helper. Returns
    /// this side's endpoint and the host's. For simulations, and no part of the API.
    #[doc(hidden)]
    pub fn join(&mut self, host: &mut Self) -> Result<(Endpoint, Endpoint)> {
        crate::meeting::join(&mut self.parts().1, &mut host.parts().1)
    }

    /// How far a connection has come, or the error that ended it. A peer that has died is noticed
    /// if a request is waiting on it, if something is sent to it, or if it is [watched](Self::watch).
    pub fn state(&self, endpoint: Endpoint) -> Result<State> {
        self.protocol.state(endpoint)
    }

    /// The connection's transport, and why it has that one. It fails with `WouldBlock` until the
    /// two sides have chosen.
    pub fn route(&self, endpoint: Endpoint) -> Result<Route> {
        self.protocol.route(endpoint)
    }

    /// Starts or stops probing a peer even when no request is waiting on it, so that its death is
    /// noticed within the [peer time-out](crate::ContextBuilder::peer_timeout). A receive from any
    /// source waits on no peer, so a server that only takes those should watch its clients.
    pub fn watch(&mut self, endpoint: Endpoint, on: bool) -> Result<()> {
        self.protocol.watch(endpoint, on)
    }

    /// The next watched endpoint that has failed or been closed by its peer, if any has. Each comes
    /// once. [`state`](Self::state) tells how it ended. It makes no progress.
    pub fn next_ended(&mut self) -> Option<Endpoint> {
        self.protocol.next_ended()
    }

    /// Delivers what was sent, closes the connection and frees the endpoint, within the close
    /// time-out. An error means that some message may not have arrived. Either way, every request
    /// on the endpoint has ended, and its messages that no one had received are dropped.
    ///
    /// An endpoint that failed, or that the peer closed, is also freed by this call.
    pub fn close(&mut self, endpoint: Endpoint) -> Result<()> {
        self.start_close(endpoint)?;
        let outcome = self.block_to_end(|worker| worker.protocol.release(endpoint));
        // On the model, this is what sends the answer to a peer that closed first.
        self.progress();
        outcome
    }

    /// Starts to close, and returns at once. When the state is no longer `Closing`,
    /// [`close`](Self::close) does not wait.
    pub fn start_close(&mut self, endpoint: Endpoint) -> Result<()> {
        self.protocol.start_close(endpoint, self.context.shared.now())
    }

    pub(super) fn close_all(&mut self) {
        self.meetings.stop_listening(&mut self.protocol);
        let mut endpoints = self.protocol.endpoints();
        endpoints.retain(|&endpoint| {
            self.protocol.is_worth_closing(endpoint) && self.start_close(endpoint).is_ok()
        });
        self.block_to_end(|worker| {
            let protocol = &mut worker.protocol;
            while endpoints
                .pop_if(|it| protocol.release(*it).is_some() || !protocol.holds(*it))
                .is_some()
            {}
            endpoints.is_empty().then_some(())
        });
        let mut endpoints = self.protocol.linked();
        self.progress();
        self.block(LAST_WORDS, |worker| {
            while endpoints.pop_if(|it| !worker.protocol.owes_farewell(*it)).is_some() {}
            endpoints.is_empty().then_some(())
        });
    }
}

fn no_one_connected(to: impl std::fmt::Display, timeout: Duration) -> Error {
    Error::new(ErrorKind::TimedOut, format!("no one connected to {to} in {}", seconds(timeout)))
}
