//! Setting connections up: over TCP, after which the socket is closed unless it is the transport,
//! or over the fabric from a worker's address. Nothing here blocks.

mod choice;
mod dial;
mod direct;
mod handshake;
mod listener;
mod paths;
mod sockets;

use std::collections::VecDeque;
use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::os::fd::BorrowedFd;
use std::sync::{Arc, Weak};
use std::time::Instant;

pub(crate) use choice::join;
use direct::Calls;
pub use listener::Listener;
pub(crate) use paths::Paths;
use sockets::Sockets;

use crate::protocol::{Name, Protocol};
use crate::route::Transports;
use crate::transport::Inbox;
use crate::{Address, Context, Endpoint, Error, ErrorKind, Result};

/// The number of the listener that calls over the fabric come through.
const FABRIC: u32 = 0;

/// The parts of a worker that a set-up touches, and the time.
pub(crate) struct Parts<'a> {
    pub context: &'a Context,
    pub protocol: &'a mut Protocol,
    pub inbox: &'a mut Inbox,
    pub paths: &'a mut Paths,
    pub now: Instant,
}

impl Parts<'_> {
    fn deadline(&self) -> Option<Instant> {
        self.now.checked_add(self.context.shared.settings.connect_timeout)
    }
}

struct Listening {
    id: u32,
    /// The application's [`Listener`] owns the socket, so dropping that frees the port at once.
    socket: Weak<TcpListener>,
    unaccepted: VecDeque<Endpoint>,
}

#[derive(Default)]
pub(crate) struct Meetings {
    listeners: Vec<Listening>,
    listeners_made: u32,
    /// Those that came by the worker's address.
    unaccepted: VecDeque<Endpoint>,
    sockets: Sockets,
    calls: Calls,
}

/// A listener that is known to live, or the worker's address.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Door(usize);

impl Door {
    pub const FABRIC: Self = Self(0);

    pub fn of(listener: &Listener) -> Self {
        Self(Arc::as_ptr(&listener.socket).addr())
    }
}

/// The addresses that a name stands for, of which there is at least one.
pub fn resolve(doing: &str, address: impl ToSocketAddrs) -> Result<Vec<SocketAddr>> {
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
        self.sockets.watch_listener(parts, &listener.socket)?;
        tracing::info!(address = %listener.local_addr(), "listening");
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
        // Looking a name up takes time, which is not the peer's.
        parts.now = parts.context.shared.now();
        let deadline = parts.deadline();
        let mut names = addresses.iter().map(|&address| Name::Socket(address));
        if let Some(endpoint) = names.find_map(|name| parts.protocol.take_over(name, deadline)) {
            return Ok(endpoint);
        }
        parts.wishes(Transports::ALL)?;
        let endpoint = parts.protocol.add_callee(Name::Socket(addresses[0]), deadline)?;
        self.sockets.call(parts, endpoint, addresses.into(), own_address(&self.listeners));
        Ok(endpoint)
    }

    pub fn connect_to(&mut self, parts: &mut Parts, address: &Address) -> Result<Endpoint> {
        let taken = parts.protocol.take_over(Name::Worker(address.worker), parts.deadline());
        match taken {
            None => self.calls.start(parts, address, None),
            Some(it) if parts.protocol.is_answering(it) => {
                self.calls.start(parts, address, taken).or(Ok(it))
            }
            Some(endpoint) => Ok(endpoint),
        }
    }

    /// Files the endpoints that have opened under their listeners.
    pub fn collect(&mut self, protocol: &mut Protocol) {
        for (id, endpoint) in std::mem::take(&mut protocol.opened) {
            let unaccepted = match self.listeners.iter_mut().find(|listening| listening.id == id) {
                Some(listening) => &mut listening.unaccepted,
                None if id == FABRIC => &mut self.unaccepted,
                None => continue,
            };
            // A program that never accepts may still have learnt their names, and closed them.
            if unaccepted.len() == unaccepted.capacity() {
                unaccepted.retain(|&other| protocol.is_unaccepted(other));
                unaccepted.reserve(unaccepted.len());
            }
            unaccepted.push_back(endpoint);
        }
    }

    /// The next connection through the listener, or with none, through the worker's address.
    pub fn accept(
        &mut self,
        protocol: &mut Protocol,
        listener: Option<&Listener>,
    ) -> Result<Option<Endpoint>> {
        let unaccepted = match listener {
            None => &mut self.unaccepted,
            Some(listener) => {
                let is_it =
                    |it: &&mut Listening| it.socket.as_ptr() == Arc::as_ptr(&listener.socket);
                let foreign = || {
                    Error::new(
                        ErrorKind::InvalidInput,
                        format!("{listener:?} belongs to another worker"),
                    )
                };
                &mut self.listeners.iter_mut().find(is_it).ok_or_else(foreign)?.unaccepted
            }
        };
        let found = std::iter::from_fn(|| unaccepted.pop_front())
            .find(|&endpoint| protocol.accept(endpoint));
        if unaccepted.is_empty() {
            unaccepted.shrink_to(64);
        }
        Ok(found)
    }

    /// Whether [`Self::accept`] may have a connection there.
    pub fn has_caller(&self, door: Door) -> bool {
        let listening = self.listeners.iter().find(|it| Door(it.socket.as_ptr().addr()) == door);
        !listening.map_or(&self.unaccepted, |it| &it.unaccepted).is_empty()
    }

    pub fn stop_listening(&mut self, protocol: &mut Protocol) {
        self.listeners.clear();
        protocol.post_room.pass = None;
    }

    /// Readable when [`Self::advance`] has a socket to see to.
    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.sockets.descriptor()
    }

    /// When [`Self::advance`] next has work that nothing will announce.
    pub fn next_deadline(&self, now: Instant) -> Option<Instant> {
        [self.sockets.next_deadline(now), self.calls.next_deadline()].into_iter().flatten().min()
    }

    /// Moves every set-up as far as it can go. It looks at the sockets only if told to.
    pub fn advance(&mut self, parts: &mut Parts, with_sockets: bool) {
        self.calls.advance(parts);
        for (endpoint, address) in parts.protocol.take_redials() {
            self.sockets.call(parts, endpoint, [address].into(), own_address(&self.listeners));
        }
        if with_sockets {
            self.listeners.retain(|listening| listening.socket.strong_count() > 0);
            let listeners =
                self.listeners.iter().filter_map(|it| Some((it.id, it.socket.upgrade()?)));
            self.sockets.advance(parts, listeners, own_address(&self.listeners));
        }
        parts.protocol.send_endings(parts.now);
    }
}

/// What callers say of themselves, so that a connect from the other side can find their connection.
fn own_address(listeners: &[Listening]) -> Option<SocketAddr> {
    listeners.iter().find_map(|listening| listening.socket.upgrade()?.local_addr().ok())
}
