//! Opening and closing connections.

use std::net::ToSocketAddrs;
use std::time::{Duration, Instant};

use super::Worker;
use crate::protocol::seconds;
use crate::{Endpoint, Error, ErrorKind, Listener, Result, State};

/// How long a dropped worker stays to see its answers to closing peers acknowledged.
const LAST_WORDS: Duration = Duration::from_millis(20);

impl Worker {
    /// Takes connections on a TCP address, which is all that a peer needs to know. Only the
    /// set-up goes over TCP. Anyone who can reach the address can connect.
    ///
    /// Connections open while the worker makes progress, and their messages are matched from then
    /// on, whether or not [`accept`](Self::accept) has been called.
    pub fn listen(&mut self, address: impl ToSocketAddrs) -> Result<Listener> {
        let (meetings, parts) = self.parts();
        meetings.listen(&parts, address)
    }

    /// Waits for the next connection through a listener of this worker's.
    pub fn accept(&mut self, listener: &Listener, timeout: Duration) -> Result<Endpoint> {
        self.block(timeout, |worker| worker.try_accept(listener).transpose()).unwrap_or_else(|| {
            let text =
                format!("no one connected to {} in {}", listener.local_addr(), seconds(timeout));
            Err(Error::new(ErrorKind::TimedOut, text))
        })
    }

    /// The next connection that has opened through the listener, if any has. It makes no progress.
    pub fn try_accept(&mut self, listener: &Listener) -> Result<Option<Endpoint>> {
        match self.meetings.accept(&self.protocol, listener)? {
            None => self.protocol.check_card().map(|()| None),
            endpoint => Ok(endpoint),
        }
    }

    /// Connects to a listener, and returns once packets have passed both ways on the fabric, or
    /// after the connect time-out. A host name is looked up first, which that does not cover.
    pub fn connect(&mut self, address: impl ToSocketAddrs) -> Result<Endpoint> {
        let endpoint = self.start_connect(address)?;
        let state = self.block_to_end(|worker| {
            Some(worker.state(endpoint)).filter(|state| *state != Ok(State::Connecting))
        });
        state.map(|_| endpoint).inspect_err(|_| _ = self.protocol.release(endpoint))
    }

    /// Starts to connect, and returns at once. Sends may follow, and wait their turn.
    pub fn start_connect(&mut self, address: impl ToSocketAddrs) -> Result<Endpoint> {
        let (meetings, mut parts) = self.parts();
        meetings.connect(&mut parts, address)
    }

    /// How far a connection has come, or the error that ended it. A peer that has died is noticed
    /// when something is sent to it.
    pub fn state(&self, endpoint: Endpoint) -> Result<State> {
        self.protocol.state(endpoint)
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
        self.protocol.start_close(endpoint, Instant::now())
    }

    pub(super) fn close_all(&mut self) {
        self.meetings.stop_listening();
        let mut endpoints = self.protocol.endpoints();
        endpoints.retain(|&endpoint| {
            self.protocol.is_worth_closing(endpoint) && self.start_close(endpoint).is_ok()
        });
        self.block_to_end(|worker| {
            endpoints.retain(|&endpoint| worker.protocol.release(endpoint).is_none());
            endpoints.is_empty().then_some(())
        });
        self.block(LAST_WORDS, |worker| (!worker.protocol.owes_farewell()).then_some(()));
    }
}
