//! Setting connections up over TCP. The caller sends a greeting with its queue pair's address, the
//! host answers with its own, and the socket is closed. Nothing here blocks.

mod handshake;
mod listener;

use std::collections::VecDeque;
use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::sync::{Arc, Weak};
use std::time::Instant;

use handshake::Handshake;
pub use listener::Listener;

use crate::protocol::Protocol;
use crate::transport::rc::Inbox;
use crate::{Context, Endpoint, Error, ErrorKind, Result};

/// The most callers that a worker talks to at once. More wait in the kernel's backlog.
const MAX_CALLERS: usize = 256;

/// The parts of a worker that a set-up touches.
pub(crate) struct Parts<'a> {
    pub context: &'a Context,
    pub protocol: &'a mut Protocol,
    pub inbox: &'a mut Inbox,
}

impl Parts<'_> {
    fn watch(&self, socket: impl std::os::fd::AsFd) -> Result<()> {
        self.context
            .helper
            .as_ref()
            .map_or(Ok(()), |helper| helper.watch(socket, self.protocol.tenancy.mailbox))
    }

    fn deadline(&self, now: Instant) -> Option<Instant> {
        now.checked_add(self.context.shared.settings.connect_timeout)
    }
}

struct Listening {
    id: u64,
    /// The application's [`Listener`] owns the socket, so dropping that frees the port at once.
    socket: Weak<TcpListener>,
    unaccepted: VecDeque<Endpoint>,
}

#[derive(Default)]
pub(crate) struct Meetings {
    listeners: Vec<Listening>,
    listeners_made: u64,
    handshakes: Vec<Handshake>,
    /// A caller could not be taken, and the socket will not signal it again.
    must_retry: bool,
}

/// The addresses that a name stands for, of which there is at least one.
fn resolve(doing: &str, address: impl ToSocketAddrs) -> Result<Vec<SocketAddr>> {
    let bad = |why: &dyn std::fmt::Display| {
        Error::new(
            ErrorKind::InvalidInput,
            format!("the address to {doing} is not HOST:PORT, or names no host: {why}"),
        )
    };
    let found: Vec<_> = address.to_socket_addrs().map_err(|error| bad(&error))?.collect();
    if found.is_empty() { Err(bad(&"the list is empty")) } else { Ok(found) }
}

impl Meetings {
    pub fn listen(&mut self, parts: &Parts, address: impl ToSocketAddrs) -> Result<Listener> {
        let listener = Listener::bind(&resolve("listen on", address)?)?;
        parts.watch(&*listener.socket)?;
        self.listeners_made += 1;
        let socket = Arc::downgrade(&listener.socket);
        self.listeners.push(Listening {
            id: self.listeners_made,
            socket,
            unaccepted: VecDeque::new(),
        });
        Ok(listener)
    }

    pub fn connect(&mut self, parts: &mut Parts, address: impl ToSocketAddrs) -> Result<Endpoint> {
        let addresses = resolve("connect to", address)?;
        let deadline = parts.deadline(Instant::now());
        let endpoint = parts.protocol.add_peer(addresses[0], deadline, false)?;
        match Handshake::call(parts, endpoint, addresses.into()) {
            Ok(handshake) => self.handshakes.push(handshake),
            Err(error) => {
                parts.protocol.abort(endpoint, error.clone());
                parts.protocol.release(endpoint);
                return Err(error);
            }
        }
        Ok(endpoint)
    }

    /// Files the endpoints that have opened under their listeners.
    pub fn collect(&mut self, protocol: &mut Protocol) {
        for (id, endpoint) in std::mem::take(&mut protocol.opened) {
            if let Some(listening) = self.listeners.iter_mut().find(|listening| listening.id == id)
            {
                // A program that never accepts may still have learnt their names, and closed them.
                if listening.unaccepted.len() == listening.unaccepted.capacity() {
                    listening.unaccepted.retain(|&other| protocol.holds(other));
                }
                listening.unaccepted.push_back(endpoint);
            }
        }
    }

    pub fn accept(&mut self, protocol: &Protocol, listener: &Listener) -> Result<Option<Endpoint>> {
        let is_it =
            |listening: &&mut Listening| listening.socket.as_ptr() == Arc::as_ptr(&listener.socket);
        let Some(listening) = self.listeners.iter_mut().find(is_it) else {
            return Err(Error::new(
                ErrorKind::InvalidInput,
                format!("{listener:?} belongs to another worker"),
            ));
        };
        Ok(std::iter::from_fn(|| listening.unaccepted.pop_front())
            .find(|&endpoint| protocol.holds(endpoint)))
    }

    pub fn stop_listening(&mut self) {
        self.listeners.clear();
    }

    /// Whether [`Self::advance`] has work that no socket will announce.
    pub fn wants_ticks(&self) -> bool {
        self.must_retry || !self.handshakes.is_empty()
    }

    /// Takes new callers, and moves every set-up as far as it can go.
    pub fn advance(&mut self, parts: &mut Parts, now: Instant) {
        self.listeners.retain(|listening| listening.socket.strong_count() > 0);
        self.must_retry = false;
        let mut callers = self.handshakes.iter().filter(|handshake| handshake.is_host()).count();
        for listening in &self.listeners {
            let Some(socket) = listening.socket.upgrade() else { continue };
            loop {
                match (callers < MAX_CALLERS).then(|| socket.accept()) {
                    Some(Ok((stream, from))) => {
                        callers += 1;
                        self.handshakes.extend(Handshake::host(
                            parts,
                            listening.id,
                            stream,
                            from,
                            now,
                        ));
                        continue;
                    }
                    Some(Err(error)) if error.kind() == std::io::ErrorKind::WouldBlock => {}
                    _ => self.must_retry = true,
                }
                break;
            }
        }
        self.handshakes.retain_mut(|handshake| handshake.advance(parts, now));
    }
}
