//! Opening, watching and closing connections.

use std::net::ToSocketAddrs;

use super::{AsyncWorker, Want};
use crate::meeting::{Door, resolve};
use crate::{Address, Endpoint, Listener, Result, Route, State, Worker};

/// Has the endpoint closed in the background, if its future is dropped.
struct Unfinished<'a>(&'a AsyncWorker, Endpoint);

impl Drop for Unfinished<'_> {
    fn drop(&mut self) {
        self.0.shared.call(|state| {
            if state.worker.start_close(self.1).is_ok() {
                state.closing.push(self.1);
            }
        });
    }
}

impl AsyncWorker {
    fn call<T>(&self, call: impl FnOnce(&mut Worker) -> T) -> T {
        self.shared.call(|state| call(&mut state.worker))
    }

    /// As [`Worker::listen`].
    pub fn listen(&self, address: impl ToSocketAddrs) -> Result<Listener> {
        let addresses = resolve("listen on", address)?;
        self.call(|worker| worker.listen(&addresses[..]))
    }

    /// Waits for the next connection through a listener of this worker's.
    pub async fn accept(&self, listener: &Listener) -> Result<Endpoint> {
        let want = Want::Caller(Door::of(listener));
        self.until(|worker| worker.try_accept(listener).transpose().ok_or(want)).await
    }

    /// As [`Worker::connect`]. Looking a host name up blocks the thread, so give a socket address
    /// where that matters. Dropping the future closes the connection.
    pub async fn connect(&self, address: impl ToSocketAddrs) -> Result<Endpoint> {
        let addresses = resolve("connect to", address)?;
        self.finish_connect(self.call(|worker| worker.start_connect(&addresses[..]))?).await
    }

    /// As [`Worker::address`].
    pub fn address(&self) -> Result<Address> {
        self.call(Worker::address)
    }

    /// As [`accept`](Self::accept), for connections to this worker's [address](Self::address).
    pub async fn accept_direct(&self) -> Result<Endpoint> {
        let want = Want::Caller(Door::FABRIC);
        self.until(|worker| worker.try_accept_direct().transpose().ok_or(want)).await
    }

    /// As [`connect`](Self::connect), to a worker's [address](Self::address).
    pub async fn connect_direct(&self, address: &Address) -> Result<Endpoint> {
        self.finish_connect(self.call(|worker| worker.start_connect_direct(address))?).await
    }

    async fn finish_connect(&self, endpoint: Endpoint) -> Result<Endpoint> {
        let unfinished = Unfinished(self, endpoint);
        self.until(|worker| match worker.state(endpoint) {
            Ok(State::Connecting) => Err(Want::Open(endpoint)),
            state => Ok(state),
        })
        .await?;
        std::mem::forget(unfinished);
        Ok(endpoint)
    }

    /// As [`Worker::state`].
    pub fn state(&self, endpoint: Endpoint) -> Result<State> {
        self.shared.look(|worker| worker.state(endpoint))
    }

    /// As [`Worker::route`].
    pub fn route(&self, endpoint: Endpoint) -> Result<Route> {
        self.shared.look(|worker| worker.route(endpoint))
    }

    /// As [`Worker::max_try_send`].
    pub fn max_try_send(&self, endpoint: Endpoint) -> Result<usize> {
        self.shared.look(|worker| worker.max_try_send(endpoint))
    }

    /// As [`Worker::watch`].
    pub fn watch(&self, endpoint: Endpoint, on: bool) -> Result<()> {
        self.call(|worker| worker.watch(endpoint, on))
    }

    /// Waits until a watched endpoint has failed or been closed by its peer. Each comes once.
    pub async fn next_ended(&self) -> Endpoint {
        self.until(|worker| worker.next_ended().ok_or(Want::Ending)).await
    }

    /// As [`Worker::close`]. If the future is dropped, the close goes on.
    pub async fn close(&self, endpoint: Endpoint) -> Result<()> {
        self.call(|worker| worker.start_close(endpoint))?;
        let unfinished = Unfinished(self, endpoint);
        let outcome = self
            .until(|worker| match worker.protocol.holds(endpoint) {
                true => worker.protocol.release(endpoint).ok_or(Want::Over(endpoint)),
                // Another task has closed it meanwhile.
                false => Ok(Err(crate::protocol::unknown(endpoint))),
            })
            .await;
        std::mem::forget(unfinished);
        outcome
    }
}
